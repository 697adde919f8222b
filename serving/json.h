// Reads the JSON that Triton wrote, in place and with no allocation. It trusts the text to be well formed.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

// The text of one value. One that is missing has no `start`, and reads as empty and as 0.
typedef struct json {
  const char *start, *end;
} json;

// The items of an array, or an object's keys and values in turn.
json json_first(json container);
json json_next(json container, json item);
#define JSON_EACH_ITEM(item, array) for (json item = json_first(array); item.start; item = json_next(array, item))
#define JSON_EACH_KEY(key, object) \
  for (json key = json_first(object); key.start; key = json_next(object, json_next(object, key)))

json json_get(json object, const char *key);
bool json_is(json string, const char *text);
// Takes a number in quotes too, which is how protobuf writes the wide ones.
int64_t json_integer(json value);
// The caller frees the text. NULL if memory ran out.
char *json_text(json string);

// For printing a value as it was written.
#define JSON_FORMAT "%.*s"
#define JSON_ARGUMENTS(value) (int)((value).end - (value).start), (value).start ? (value).start : ""

void json_write_string(FILE *stream, const char *text);
