#include "json.h"

#include <stdlib.h>
#include <string.h>

static bool is_separator(char c) { return c == ',' || c == ':' || (unsigned char)c <= ' '; }
static bool is_closer(char c) { return c == ']' || c == '}'; }

static const char *skip_string(const char *cursor) {
  for (cursor++; *cursor != '"'; cursor++) cursor += *cursor == '\\';
  return cursor + 1;
}

static json value_after(const char *cursor, json container) {
  while (cursor < container.end && is_separator(*cursor)) cursor++;
  if (cursor >= container.end || is_closer(*cursor)) return (json){0};
  const char *start = cursor;
  for (int depth = 0; cursor < container.end && (depth || !(is_separator(*cursor) || is_closer(*cursor)));) {
    depth += (*cursor == '[' || *cursor == '{') - is_closer(*cursor);
    cursor = *cursor == '"' ? skip_string(cursor) : cursor + 1;
  }
  return (json){start, cursor};
}

json json_first(json container) { return container.start ? value_after(container.start + 1, container) : container; }
json json_next(json container, json item) { return item.start ? value_after(item.end, container) : item; }

json json_get(json object, const char *key) {
  JSON_EACH_KEY (candidate, object)
    if (json_is(candidate, key)) return json_next(object, candidate);
  return (json){0};
}

// Triton leaves UTF-8 as it is, and uses \u for control characters only.
static char take_character(const char **cursor) {
  const char plain = *(*cursor)++;
  if (plain != '\\') return plain;
  static const char LETTERS[] = "bfnrt", CONTROLS[] = "\b\f\n\r\t";
  const char escaped = *(*cursor)++, *letter = strchr(LETTERS, escaped);
  if (letter) return CONTROLS[letter - LETTERS];
  if (escaped != 'u') return escaped;
  *cursor += 4;
  return (char)strtol((const char[]){(*cursor)[-2], (*cursor)[-1], 0}, NULL, 16);
}

bool json_is(json string, const char *text) {
  if (string.start)
    for (const char *cursor = string.start + 1; cursor < string.end - 1; text++)
      if (!*text || take_character(&cursor) != *text) return false;
  return !*text;
}

int64_t json_integer(json value) { return value.start ? strtoll(value.start + (*value.start == '"'), NULL, 10) : 0; }

char *json_text(json string) {
  char *text = calloc((size_t)(string.end - string.start) + 1, 1), *to = text;
  if (text && string.start)
    for (const char *cursor = string.start + 1; cursor < string.end - 1;) *to++ = take_character(&cursor);
  return text;
}

void json_write_string(FILE *stream, const char *text) {
  fputc('"', stream);
  for (const unsigned char *c = (const unsigned char *)text; *c; c++)
    fprintf(stream, *c < ' ' || *c == '"' || *c == '\\' ? "\\u%04x" : "%c", *c);
  fputc('"', stream);
}
