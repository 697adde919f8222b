#include "base/json.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

// The length of the well-formed UTF-8 character at `cursor`, or 0.
static int character_length(const unsigned char *cursor) {
  static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
  if (*cursor < 0x80) return 1;
  const int length = *cursor >= 0xF8 ? 0 : *cursor >= 0xF0 ? 4 : *cursor >= 0xE0 ? 3 : *cursor >= 0xC0 ? 2 : 0;
  uint32_t code = *cursor & (0x7Fu >> length);
  for (int i = 1; i < length; i++) {
    if ((cursor[i] & 0xC0) != 0x80) return 0;
    code = code << 6 | (cursor[i] & 0x3F);
  }
  return code < least[length] || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000) ? 0 : length;
}

static bool needs_escape(unsigned char byte) { return byte < ' ' || byte == '"' || byte == '\\' || byte == 0x7F; }

static void add_quoted(text *out, const char *value) {
  text_add(out, "\"");
  for (const unsigned char *cursor = (const unsigned char *)value; *cursor; cursor++) {
    const unsigned char *plain = cursor;
    while (!needs_escape(*cursor) && character_length(cursor)) cursor += character_length(cursor);
    text_add(out, "%.*s", (int)(cursor - plain), (const char *)plain);
    if (!*cursor) break;
    text_add(out, "\\u%04x", needs_escape(*cursor) ? *cursor : 0xFFFDu);
  }
  text_add(out, "\"");
}

static text *begin_value(json *to, const char *key) {
  if (to->after_value) text_add(&to->out, ",");
  to->after_value = true;
  if (key) {
    add_quoted(&to->out, key);
    text_add(&to->out, ":");
  }
  return &to->out;
}

static void begin(json *to, const char *key, char bracket) {
  text_add(begin_value(to, key), "%c", bracket);
  to->after_value = false;
}

static void end(json *to, char bracket) {
  text_add(&to->out, "%c", bracket);
  to->after_value = true;
}

void json_begin_object(json *to, const char *key) { begin(to, key, '{'); }
void json_end_object(json *to) { end(to, '}'); }
void json_begin_array(json *to, const char *key) { begin(to, key, '['); }
void json_end_array(json *to) { end(to, ']'); }

void json_string(json *to, const char *key, const char *value) {
  if (value)
    add_quoted(begin_value(to, key), value);
  else
    text_add(begin_value(to, key), "null");
}

void json_integer(json *to, const char *key, int64_t value) { text_add(begin_value(to, key), "%" PRId64, value); }

void json_integers(json *to, const char *key, const int64_t *values, int count) {
  json_begin_array(to, key);
  for (int i = 0; i < count; i++) json_integer(to, NULL, values[i]);
  json_end_array(to);
}

void json_number(json *to, const char *key, double value) {
  if (!isfinite(value)) {
    json_string(to, key, NULL);
    return;
  }
  const size_t start = begin_value(to, key)->length;
  text_add(&to->out, "%.12g", value);
  char *comma = strchr(to->out.chars + start, ',');  // the host program's locale may have put it there
  if (comma) *comma = '.';
}

void json_bool(json *to, const char *key, bool value) { text_add(begin_value(to, key), value ? "true" : "false"); }
