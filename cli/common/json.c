#include "common/json.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/process.h"
#include "common/text.h"

static json *make(json_kind kind, const char *text) {
  json *value = NEW(json);
  *value = (json){.kind = kind, .text = text};
  return value;
}

json *json_object(void) { return make(JSON_OBJECT, ""); }
json *json_array(void) { return make(JSON_ARRAY, ""); }
json *json_string(const char *text) { return text ? make(JSON_STRING, format("%s", text)) : make(JSON_NULL, ""); }
json *json_integer(int64_t value) { return make(JSON_NUMBER, format("%" PRId64, value)); }

json *json_number(double value) {
  if (!isfinite(value)) return make(JSON_NULL, "");
  return make(JSON_NUMBER, format("%.*g", value == trunc(value) ? 17 : 9, value));
}

json *json_set(json *object, const char *key, const json *value) {
  json *member = NEW(json);
  *member = *value;
  member->key = key;
  member->next = NULL;
  *(object->last ? &object->last->next : &object->first) = member;
  object->count++;
  return object->last = member;
}

json *json_append(json *array, const json *value) { return json_set(array, NULL, value); }

const json *json_get(const json *object, const char *key) {
  static const json missing = {.text = ""};
  JSON_EACH(member, object) {
    if (member->key && !strcmp(member->key, key)) return member;
  }
  return &missing;
}

const char *json_get_text(const json *object, const char *key) { return json_get(object, key)->text; }
double json_get_number(const json *object, const char *key) { return strtod(json_get_text(object, key), NULL); }
bool json_get_boolean(const json *object, const char *key) { return !strcmp(json_get_text(object, key), "true"); }

// ---- Reading ----

static void require(bool well_formed) {
  if (!well_formed) fail(STOKER_INTERNAL_ERROR, "Please report this as a bug.", "the library's report is not JSON");
}

static bool take(const char **cursor, char expected) {
  *cursor += strspn(*cursor, " \t\r\n");
  if (**cursor != expected) return false;
  ++*cursor;
  return true;
}

static char *put_utf8(char *end, unsigned long character) {
  int more = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
  *end++ = (char)(more ? 0xFF80 >> more | character >> 6 * more : character);
  while (more--) *end++ = (char)(0x80 | (character >> 6 * more & 0x3F));
  return end;
}

static unsigned long read_code_unit(const char **cursor) {
  require(!strncmp(*cursor, "\\u", 2) && strspn(*cursor + 2, "0123456789abcdefABCDEF") >= 4);
  *cursor += 6;
  return strtoul(format("%.4s", *cursor - 4), NULL, 16);
}

static const char *read_string(const char **cursor) {
  require(take(cursor, '"'));
  const char *position = *cursor, *close = position;
  for (; *close != '"'; close += *close == '\\' ? 2 : 1) require(close[0] && close[1]);
  char *text = allocate((size_t)(close - position) + 1, 1), *end = text;
  while (position < close) {
    if (*position != '\\') {
      *end++ = *position++;
    } else if (position[1] == 'u') {
      unsigned long unit = read_code_unit(&position);
      if (unit >> 10 == 0xD800 >> 10) unit = 0x10000 + ((unit & 0x3FF) << 10 | (read_code_unit(&position) & 0x3FF));
      end = put_utf8(end, unit);
    } else {
      const char *letters = "bfnrt", *letter = strchr(letters, position[1]);
      *end++ = *(letter ? &"\b\f\n\r\t"[letter - letters] : &position[1]);
      position += 2;
    }
  }
  *cursor = close + 1;
  return text;
}

static json *read_value(const char **cursor) {
  bool is_object = take(cursor, '{');
  if (is_object || take(cursor, '[')) {
    json *container = is_object ? json_object() : json_array();
    while (!take(cursor, is_object ? '}' : ']')) {
      require(!container->count || take(cursor, ','));
      const char *key = is_object ? read_string(cursor) : NULL;
      require(!is_object || take(cursor, ':'));
      json_set(container, key, read_value(cursor));
    }
    return container;
  }
  if (**cursor == '"') return make(JSON_STRING, read_string(cursor));
  size_t length = strcspn(*cursor, ",]} \t\r\n");
  require(length);
  const char *word = memcpy(allocate(length + 1, 1), *cursor, length);
  *cursor += length;
  if (!strcmp(word, "null")) return make(JSON_NULL, "");
  return make(strchr("tf", *word) ? JSON_BOOLEAN : JSON_NUMBER, word);
}

json *json_from_report(stoker_bytes *report) {
  const char *cursor = stoker_bytes_data(report);
  json *value = read_value(&cursor);
  stoker_bytes_release(report);
  return value;
}

// ---- Writing ----

static void write_string(FILE *stream, const char *text) {
  fputc('"', stream);
  while (*text) {
    const char *start = text;
    int32_t character = next_character(&text);
    if (is_control(character) || character == '<') {
      fprintf(stream, "\\u%04x", character == NOT_UTF8 ? 0xFFFD : (unsigned)character);
    } else {
      if (character == '"' || character == '\\') fputc('\\', stream);
      fwrite(start, 1, (size_t)(text - start), stream);
    }
  }
  fputc('"', stream);
}

static int depth_of(const json *value) {
  int deepest = 0;
  JSON_EACH(item, value) {
    int depth = depth_of(item) + 1;
    if (depth > deepest) deepest = depth;
  }
  return deepest;
}

static void write_value(FILE *stream, const json *value, int indent) {
  if (value->kind == JSON_STRING) {
    write_string(stream, value->text);
  } else if (value->kind != JSON_ARRAY && value->kind != JSON_OBJECT) {
    fputs(value->kind == JSON_NULL ? "null" : value->text, stream);
  } else {
    bool one_line = depth_of(value) <= (indent ? 1 : 0);
    fputc(value->kind == JSON_ARRAY ? '[' : '{', stream);
    JSON_EACH(item, value) {
      if (!one_line) fprintf(stream, "\n%*s", indent + 2, "");
      if (value->kind == JSON_OBJECT) {
        write_string(stream, item->key);
        fputs(": ", stream);
      }
      write_value(stream, item, indent + 2);
      if (item->next) fputs(one_line ? ", " : ",", stream);
    }
    if (!one_line) fprintf(stream, "\n%*s", indent, "");
    fputc(value->kind == JSON_ARRAY ? ']' : '}', stream);
  }
}

void json_write(FILE *stream, const json *value) {
  write_value(stream, value, 0);
  fputc('\n', stream);
}
