#include "json/writer.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "json/unicode.h"

enum { LONGEST_SCALAR = 32 };

static void put_in_stream(void *stream, const char *bytes, size_t size) { fwrite(bytes, 1, size, stream); }

json_writer json_to_stream(FILE *stream, json_layout layout) {
  return (json_writer){put_in_stream, stream, .layout = layout};
}

static void put(json_writer *to, const char *text) { to->put(to->sink, text, strlen(text)); }

static void put_quoted(json_writer *to, const char *text) {
  put(to, "\"");
  const char *unwritten = text;
  while (*text) {
    const char *start = text;
    const int32_t character = next_character(&text);
    const bool is_syntax = character == '"' || character == '\\';
    if (!is_syntax && !is_control(character) && character != '<') continue;
    char escape[LONGEST_SCALAR] = {'\\', *start};
    if (!is_syntax)
      snprintf(escape, sizeof escape, "\\u%04x", character == NOT_UTF8 ? REPLACEMENT_CHARACTER : character);
    to->put(to->sink, unwritten, (size_t)(start - unwritten));
    put(to, escape);
    unwritten = text;
  }
  put(to, unwritten);
  put(to, "\"");
}

static void break_line(json_writer *to) {
  put(to, "\n");
  for (int i = 0; i < to->depth; i++) put(to, "  ");
}

static void begin_value(json_writer *to, const char *key) {
  if (to->after_value) put(to, to->layout == JSON_SPACED ? ", " : ",");
  if (to->layout == JSON_INDENTED && to->depth) break_line(to);
  to->after_value = true;
  if (!key) return;
  put_quoted(to, key);
  put(to, to->layout == JSON_COMPACT ? ":" : ": ");
}

static void write_word(json_writer *to, const char *key, const char *word) {
  begin_value(to, key);
  put(to, word);
}

static void begin(json_writer *to, const char *key, const char *bracket) {
  write_word(to, key, bracket);
  to->depth++;
  to->after_value = false;
}

static void end(json_writer *to, const char *bracket) {
  to->depth--;
  if (to->layout == JSON_INDENTED && to->after_value) break_line(to);
  put(to, bracket);
  to->after_value = true;
}

void json_begin_object(json_writer *to, const char *key) { begin(to, key, "{"); }
void json_end_object(json_writer *to) { end(to, "}"); }
void json_begin_array(json_writer *to, const char *key) { begin(to, key, "["); }
void json_end_array(json_writer *to) { end(to, "]"); }

void json_write_string(json_writer *to, const char *key, const char *value) {
  write_word(to, key, value ? "" : "null");
  if (value) put_quoted(to, value);
}

void json_write_integer(json_writer *to, const char *key, int64_t value) {
  char digits[LONGEST_SCALAR];
  snprintf(digits, sizeof digits, "%" PRId64, value);
  write_word(to, key, digits);
}

void json_write_integers(json_writer *to, const char *key, const int64_t *values, int count) {
  json_begin_array(to, key);
  for (int i = 0; i < count; i++) json_write_integer(to, NULL, values[i]);
  json_end_array(to);
}

void json_write_number(json_writer *to, const char *key, double value) {
  char digits[LONGEST_SCALAR];
  snprintf(digits, sizeof digits, "%.12g", value);
  char *comma = strchr(digits, ',');  // the host program's locale may have put it there
  if (comma) *comma = '.';
  write_word(to, key, isfinite(value) ? digits : "null");
}

void json_write_bool(json_writer *to, const char *key, bool value) { write_word(to, key, value ? "true" : "false"); }

static bool is_flat(const json *container) {
  JSON_EACH(item, container) {
    if (item->count) return false;
  }
  return true;
}

void json_write_value(json_writer *to, const char *key, const json *value) {
  if (value->kind == JSON_STRING) {
    json_write_string(to, key, value->text);
  } else if (value->kind != JSON_ARRAY && value->kind != JSON_OBJECT) {
    write_word(to, key, value->kind == JSON_NULL ? "null" : value->text);
  } else {
    const json_layout outer = to->layout;
    begin(to, key, value->kind == JSON_ARRAY ? "[" : "{");
    if (outer == JSON_INDENTED && to->depth > 1 && is_flat(value)) to->layout = JSON_SPACED;
    JSON_EACH(item, value) json_write_value(to, item->key, item);
    end(to, value->kind == JSON_ARRAY ? "]" : "}");
    to->layout = outer;
  }
}
