#include "common/json.h"

#include <inttypes.h>
#include <math.h>

#include "common/process.h"
#include "json/writer.h"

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
  json_link(object, member);
  return member;
}

json *json_append(json *array, const json *value) { return json_set(array, NULL, value); }

json *json_from_text(const char *text, size_t size, size_t *line) {
  return json_parse(text, size, allocate(json_parse_size(text, size), 1), line);
}

json *json_from_report(stoker_bytes *report) {
  json *value = json_from_text(stoker_bytes_data(report), stoker_bytes_size(report), NULL);
  stoker_bytes_release(report);
  if (!value) fail(STOKER_INTERNAL_ERROR, "Please report this as a bug.", "the library's report is not JSON");
  return value;
}

void json_write(FILE *stream, const json *value) {
  json_writer to = json_to_stream(stream, JSON_INDENTED);
  json_write_value(&to, NULL, value);
  fputc('\n', stream);
}
