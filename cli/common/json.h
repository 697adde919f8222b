// JSON trees: the library's reports are read into them, and the commands' own are built as them.
#pragma once

#include <stdio.h>

#include "json/value.h"
#include "stoker.h"

// As json_parse.
json *json_from_text(const char *text, size_t size, size_t *line);
// Reads one of the library's reports, and releases it.
json *json_from_report(stoker_bytes *report);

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

// Indented, and with a newline at the end.
void json_write(FILE *stream, const json *value);
