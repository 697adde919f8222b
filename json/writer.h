// The one JSON writer. `key` is the member's name within an object, and NULL elsewhere.
#pragma once

#include <stdio.h>

#include "json/value.h"

typedef enum json_layout { JSON_COMPACT, JSON_SPACED, JSON_INDENTED } json_layout;

// The fields after `layout` start at zero.
typedef struct json_writer {
  void (*put)(void *sink, const char *bytes, size_t size);
  void *sink;
  json_layout layout;
  int depth;
  bool after_value;
} json_writer;

json_writer json_to_stream(FILE *stream, json_layout layout);

void json_begin_object(json_writer *to, const char *key);
void json_end_object(json_writer *to);
void json_begin_array(json_writer *to, const char *key);
void json_end_array(json_writer *to);

// NULL gives null. Bytes that are not UTF-8 become U+FFFD. Controls and '<' are escaped, so the text is safe on a
// terminal and inside an HTML script element.
void json_write_string(json_writer *to, const char *key, const char *value);
void json_write_integer(json_writer *to, const char *key, int64_t value);
void json_write_integers(json_writer *to, const char *key, const int64_t *values, int count);
// What is not finite gives null.
void json_write_number(json_writer *to, const char *key, double value);
void json_write_bool(json_writer *to, const char *key, bool value);
void json_write_value(json_writer *to, const char *key, const json *value);
