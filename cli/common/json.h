// JSON trees: the library's reports are read into them, and the commands' own are built as them.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "stoker.h"

typedef enum json_kind { JSON_NULL, JSON_BOOLEAN, JSON_NUMBER, JSON_STRING, JSON_ARRAY, JSON_OBJECT } json_kind;

typedef struct json {
  json_kind kind;
  const char *key;   // inside an object
  const char *text;  // a string's value, or how another scalar is spelled; "" for null and for containers
  size_t count;
  struct json *first, *last, *next;
} json;

#define JSON_EACH(item, container) for (const json *item = (container)->first; item; item = item->next)

// Reads one of the library's reports, and releases it.
json *json_from_report(stoker_bytes *report);

// A member that is missing reads as null, as "" and as 0.
const json *json_get(const json *object, const char *key);
const char *json_get_text(const json *object, const char *key);
double json_get_number(const json *object, const char *key);
bool json_get_boolean(const json *object, const char *key);

json *json_object(void);
json *json_array(void);
// NULL gives null.
json *json_string(const char *text);
json *json_integer(int64_t value);
// Infinities and NaN give null.
json *json_number(double value);
// These add a shallow copy of `value`, and return it so that a container can be filled further.
json *json_append(json *array, const json *value);
json *json_set(json *object, const char *key, const json *value);

// Controls and '<' are escaped, so the text is safe on a terminal and inside an HTML script element.
void json_write(FILE *stream, const json *value);
