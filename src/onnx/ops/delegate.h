// Gathers, one by one, the attributes with which a node is lowered as a standard operator: see compose.h.
#pragma once

#include "onnx/lower.h"

typedef struct delegate {
  const call *from;
  const char *op_type;
  attribute_list settings;
} delegate;

static inline delegate delegate_to(const call *c, const char *op_type) { return (delegate){c, op_type, {0}}; }
// Passing integers under one name makes a list.
void pass_integer(delegate *to, const char *name, int64_t number);
void pass_float(delegate *to, const char *name, double number);
void pass_string(delegate *to, const char *name, const char *string);

// Gives the first output. An input may be NULL.
value *lower_delegate(delegate *to, value **inputs, int count);
#define LOWER_DELEGATE(to, ...) lower_delegate(to, (value *[]){__VA_ARGS__}, COUNT_OF(((value *[]){__VA_ARGS__})))
