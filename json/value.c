#include "json/value.h"

#include <stdlib.h>
#include <string.h>

static const json missing = {.text = ""};

const json *json_get(const json *object, const char *key) {
  JSON_EACH(member, object) {
    if (member->key && !strcmp(member->key, key)) return member;
  }
  return &missing;
}

const json *json_item(const json *array, size_t index) {
  JSON_EACH(item, array) {
    if (!index--) return item;
  }
  return &missing;
}

const char *json_get_text(const json *object, const char *key) { return json_get(object, key)->text; }
bool json_get_boolean(const json *object, const char *key) { return json_is(json_get(object, key), "true"); }
double json_get_number(const json *object, const char *key) { return strtod(json_get_text(object, key), NULL); }
int64_t json_as_integer(const json *value) { return strtoll(value->text, NULL, 10); }
bool json_is(const json *value, const char *text) { return !strcmp(value->text, text); }

void json_link(json *container, json *item) {
  *(container->last ? &container->last->next : &container->first) = item;
  container->last = item;
  container->count++;
}
