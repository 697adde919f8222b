// The JSON reader and writer, against each other.
#include <stdlib.h>
#include <string.h>

#include "harness.h"
#include "json/writer.h"

static void put_at_end(void *sink, const char *bytes, size_t size) { strncat(sink, bytes, size); }

// The text as the writer spells it, or "line N". The reader gets no more memory than it asks for, and no final zero.
static const char *rewritten(const char *text, json_layout layout) {
  static char result[256];
  const size_t size = strlen(text);
  char *exact = memcpy(malloc(size + !size), text, size);  // NOLINT(bugprone-not-null-terminated-result)
  void *memory = malloc(json_parse_size(exact, size));
  size_t line;
  const json *value = json_parse(exact, size, memory, &line);
  free(exact);
  *result = 0;
  if (value)
    json_write_value(&(json_writer){put_at_end, result, .layout = layout}, NULL, value);
  else
    snprintf(result, sizeof result, "line %d", (int)line);
  free(memory);
  return result;
}

static void values_survive(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {" [ 1 ,-2.5e+3,\r\n true,false , null,[],{} ] ", "[1,-2.5e+3,true,false,null,[],{}]"},
      {"18446744073709551615", "18446744073709551615"},
      {"{\"a\\\"\":\"\\\\\\/\\n<\"}", "{\"a\\\"\":\"\\\\/\\u000a\\u003c\"}"},
      {"\"\\u00e9\\u20AC\\ud83d\\ude00\"", "\"\xC3\xA9\xE2\x82\xAC\xF0\x9F\x98\x80\""},
      {"\"\\ud83d\\u0041\xFF\"", "\"\xEF\xBF\xBD\x41\\ufffd\""},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
    assert_string_equal(rewritten(cases[i][0], JSON_COMPACT), cases[i][1]);
  assert_string_equal(rewritten("{\"a\":[1,2],\"b\":[[3]]}", JSON_INDENTED),
                      "{\n  \"a\": [1, 2],\n  \"b\": [\n    [3]\n  ]\n}");
}

static void mistakes_are_located(void **state) {
  (void)state;
  static const char *const wrong[] = {"",   "[",  "[1,]", "[1 2]", "{1:2}", "{\"a\"}",   "\"a",     "\"\\",
                                      "1.", "1e", "-",    "nul",   "[]x",   "\"\\u12\"", "\"\\x\"", "\"a\nb\""};
  for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++)
    assert_string_equal(rewritten(wrong[i], JSON_COMPACT), "line 1");
  assert_string_equal(rewritten("[\n1,\n'a']", JSON_COMPACT), "line 3");
  static char deep[1 << 20];
  memset(deep, '[', sizeof deep - 1);
  assert_string_equal(rewritten(deep, JSON_COMPACT), "line 1");
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(values_survive), cmocka_unit_test(mistakes_are_located)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
