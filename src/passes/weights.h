// Arithmetic on constants that may be as large as a model's weights, where the reference evaluator would be slow.
#pragma once

#include "stage/view.h"

// Whether strides can express the constant `x` in the dense elements of its root (see view.h), and which.
bool weights_view(module *module, value *x, view *found);

// A new constant with the same elements as the constant `x`.
value *weights_evaluate(graph *g, value *x);
// A new constant: the constants `parts`, concatenated.
value *weights_join(graph *g, value *const *parts, int count, int axis);
// A new constant: the FP32 `weights` times `factors`, which has one element or one for each position along `axis`.
// NULL if a factor is not finite.
value *weights_scale(graph *g, value *weights, value *factors, int axis);
// The largest finite magnitude in a float constant. FP8 codes are taken to span their type.
double weights_magnitude(module *module, value *x);

// Whether an FP32 constant has no infinity and no NaN.
bool weights_are_finite(module *module, value *x);

typedef struct quantizing {
  stoker_type type;  // INT8 or FLOAT8_E4M3FN
  int filter_axis;   // the first, with channels second; or else the last, with channels before it
  int64_t groups;
  const float *channel_factors;  // what the weights of each input channel are multiplied by first
} quantizing;

// New constants: codes about 0 for a layer's finite FP32 weights, and a list of scales, one for each filter.
value *weights_quantize(graph *g, value *weights, quantizing how, value **scales);

// Between passes: frees the computed elements of the constants that have left the graph.
void weights_free_unused(module *module);
