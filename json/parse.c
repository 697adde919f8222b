#include <string.h>

#include "json/unicode.h"
#include "json/value.h"

enum { MOST_DEPTH = 256 };

typedef struct parser {
  const char *cursor, *end;
  json *free_values;
  char *free_text;
} parser;

// Every value but the first follows one of these.
static size_t most_values(const char *text, size_t size) {
  size_t count = 1;
  for (size_t i = 0; i < size; i++) count += text[i] == ',' || text[i] == '[' || text[i] == '{';
  return count;
}

// No text grows by being read, and its zero takes the place of the quote or the separator after it.
size_t json_parse_size(const char *text, size_t size) { return most_values(text, size) * sizeof(json) + size + 1; }

// Takes the next character if it is among `choices`, and returns it; otherwise 0.
static char take_one_of(parser *from, const char *choices) {
  if (from->cursor == from->end || !*from->cursor || !strchr(choices, *from->cursor)) return 0;
  return *from->cursor++;
}

static bool take_all_of(parser *from, const char *choices) {
  const char *start = from->cursor;
  while (take_one_of(from, choices)) continue;
  return from->cursor != start;
}

static bool take_word(parser *from, const char *word) {
  const size_t length = strlen(word);
  if ((size_t)(from->end - from->cursor) < length || memcmp(from->cursor, word, length) != 0) return false;
  from->cursor += length;
  return true;
}

static void skip_space(parser *from) { take_all_of(from, " \t\r\n"); }

static bool take_token(parser *from, const char *token) {
  skip_space(from);
  return take_word(from, token);
}

// ---- Strings ----

// The four digits after \u, or -1.
static int32_t take_code_unit(parser *from) {
  int32_t unit = 0;
  for (int i = 0; i < 4; i++) {
    const char digit = take_one_of(from, "0123456789abcdefABCDEF");
    if (!digit) return -1;
    unit = unit << 4 | (digit <= '9' ? digit - '0' : (digit | 0x20) - 'a' + 10);
  }
  return unit;
}

// What follows a backslash, or -1.
static int32_t take_escape(parser *from) {
  static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
  const char letter = take_one_of(from, letters);
  if (letter) return meanings[strchr(letters, letter) - letters];
  const int32_t unit = take_word(from, "u") ? take_code_unit(from) : -1;
  if (!is_surrogate(unit)) return unit ? unit : REPLACEMENT_CHARACTER;
  parser ahead = *from;
  const int32_t low = unit < 0xDC00 && take_word(&ahead, "\\u") ? take_code_unit(&ahead) : -1;
  if (!is_surrogate(low) || low < 0xDC00) return REPLACEMENT_CHARACTER;
  *from = ahead;
  return 0x10000 + ((unit & 0x3FF) << 10 | (low & 0x3FF));
}

static char *put_utf8(char *end, int32_t character) {
  int more = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
  *end++ = (char)(more ? 0xFF80 >> more | character >> 6 * more : character);
  while (more--) *end++ = (char)(0x80 | (character >> 6 * more & 0x3F));
  return end;
}

// From after the opening quote.
static const char *take_string(parser *from) {
  const char *text = from->free_text;
  while (!take_word(from, "\"")) {
    if (from->cursor == from->end || (unsigned char)*from->cursor < ' ') return NULL;
    if (!take_word(from, "\\")) {
      *from->free_text++ = *from->cursor++;
      continue;
    }
    const int32_t character = take_escape(from);
    if (character < 0) return NULL;
    from->free_text = put_utf8(from->free_text, character);
  }
  *from->free_text++ = 0;
  return text;
}

// ---- Values ----

static bool take_magnitude(parser *from) {
  static const char digits[] = "0123456789";
  if (take_word(from, "Infinity") || take_word(from, "NaN")) return true;
  if (!take_all_of(from, digits) || (take_word(from, ".") && !take_all_of(from, digits))) return false;
  if (!take_one_of(from, "eE")) return true;
  take_one_of(from, "+-");
  return take_all_of(from, digits);
}

static const char *take_number(parser *from) {
  const char *start = from->cursor;
  take_word(from, "-");
  if (!take_magnitude(from)) return NULL;
  const size_t length = (size_t)(from->cursor - start);
  char *text = memcpy(from->free_text, start, length);
  text[length] = 0;
  from->free_text += length + 1;
  return text;
}

static json *take_value(parser *from, int depth);

static bool take_items(parser *from, json *container, int depth) {
  const bool has_keys = container->kind == JSON_OBJECT;
  while (!take_token(from, has_keys ? "}" : "]")) {
    if (depth == MOST_DEPTH || (container->count && !take_token(from, ","))) return false;
    const char *key = has_keys && take_token(from, "\"") ? take_string(from) : NULL;
    if (has_keys && !(key && take_token(from, ":"))) return false;
    json *item = take_value(from, depth + 1);
    if (!item) return false;
    item->key = key;
    json_link(container, item);
  }
  return true;
}

static json *take_value(parser *from, int depth) {
  json *value = from->free_values++;
  skip_space(from);
  const char opener = take_one_of(from, "{[\"");
  if (opener == '"') {
    *value = (json){JSON_STRING, .text = take_string(from)};
  } else if (opener) {
    *value = (json){opener == '{' ? JSON_OBJECT : JSON_ARRAY, .text = ""};
    if (!take_items(from, value, depth)) return NULL;
  } else if (take_word(from, "null")) {
    *value = (json){JSON_NULL, .text = ""};
  } else if (take_word(from, "true")) {
    *value = (json){JSON_BOOLEAN, .text = "true"};
  } else if (take_word(from, "false")) {
    *value = (json){JSON_BOOLEAN, .text = "false"};
  } else {
    *value = (json){JSON_NUMBER, .text = take_number(from)};
  }
  return value->text ? value : NULL;
}

json *json_parse(const char *text, size_t size, void *memory, size_t *line) {
  parser from = {text, text + size, memory, (char *)memory + most_values(text, size) * sizeof(json)};
  json *value = take_value(&from, 0);
  if (value) skip_space(&from);
  if (value && from.cursor == from.end) return value;
  if (line) {
    *line = 1;
    while (text < from.cursor) *line += *text++ == '\n';
  }
  return NULL;
}
