// Writes JSON. `key` is the member's name within an object, and NULL elsewhere.
#pragma once

#include "base/text.h"

// Start from (json){.out.arena = arena}.
typedef struct json {
  text out;
  bool after_value;
} json;

void json_begin_object(json *to, const char *key);
void json_end_object(json *to);
void json_begin_array(json *to, const char *key);
void json_end_array(json *to);

// NULL gives null. Bytes that are not UTF-8 become U+FFFD.
void json_string(json *to, const char *key, const char *value);
void json_integer(json *to, const char *key, int64_t value);
void json_integers(json *to, const char *key, const int64_t *values, int count);
// What is not finite gives null.
void json_number(json *to, const char *key, double value);
void json_bool(json *to, const char *key, bool value);
