// Lowering an operator in terms of ONNX's standard ones.
#pragma once

#include "onnx/lower.h"

// Lowers `op_type`, as the newest opset defines it, and returns its outputs. Inputs may be NULL where left out.
value **standard_outputs(const call *c, const char *op_type, attribute_list settings, value *const *inputs,
                         int input_count, int output_count);
#define STANDARD(c, op_type, settings, ...) \
  standard_outputs(c, op_type, settings, (value *[]){__VA_ARGS__}, COUNT_OF(((value *[]){__VA_ARGS__})), 1)[0]
// Lowers a node of another domain as ONNX's operator of the same name.
lowering as_standard;

#define NO_SETTINGS ((attribute_list){0})
// A longer list, in which the new attribute hides any other of its name.
attribute_list with_integer(const call *c, attribute_list settings, const char *name, int64_t number);
attribute_list with_float(const call *c, attribute_list settings, const char *name, double number);

// An activation function that an attribute names. It takes its alpha and its beta, if it has them, off the fronts of
// the two lists, which may be one list.
typedef struct number_queue {
  const float *next;
  int count;
} number_queue;
typedef struct activation {
  const char *name;
  int parameter_count;
  double alpha, beta;
} activation;
number_queue floats_queue(const call *c, const char *name);
activation take_activation(const char *name, number_queue *alphas, number_queue *betas);
value *apply_activation(const call *c, graph *g, activation function, value *x);
