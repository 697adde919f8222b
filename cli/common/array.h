// Dense row-major tensors in host memory, and their shapes.
#pragma once

#include "common/flags.h"
#include "common/json.h"
#include "stoker.h"

typedef struct shape {
  int rank;
  const int64_t *dims;
} shape;

typedef struct array {
  stoker_type type;
  shape shape;
  size_t count;
  void *data;
} array;

// Accepts 1x3x8, 1X3X8, 1,3,8, any of these in brackets, and "scalar".
shape parse_shape(const flag *flag, const char *text);
const char *describe_shape(shape shape);
json *shape_as_json(shape shape);
// From an array of numbers.
shape shape_from_json(const json *dims);
shape copy_shape(shape original);
// Gives SIZE_MAX if the product overflows.
size_t element_count(shape shape);

// Accepts the library's names, and fp32, fp16, bf16 and fp64.
stoker_type parse_type(const flag *flag, const char *text);
bool is_integer_type(stoker_type type);
// Float types of 16 bits and more; narrower ones pass through the commands as opaque bytes.
bool is_wide_float_type(stoker_type type);
bool is_opaque_type(stoker_type type);

// Zeroed.
array new_array(stoker_type type, shape shape);
size_t array_bytes(array array);
stoker_tensor array_as_tensor(array array);
// Elements of a type that is not opaque. Storing rounds to nearest; an integer type must be able to hold the value.
double get_element(array array, size_t index);
void set_element(array array, size_t index, double value);
// Exact for integers of any size.
json *element_as_json(array array, size_t index);
// Converts between float types, or between integer types. Returns false, where a value does not fit or the kinds
// differ.
bool convert_array(array *array, stoker_type type);

// Floats from -1 to 1, the same on every run. Integers are all 1, which suits a token, a mask and a divisor alike.
array made_up_array(stoker_type type, shape shape);
