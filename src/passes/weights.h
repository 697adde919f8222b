// Constants that may be as large as a model's weights. The new ones are recipes, and take no memory.
#pragma once

#include "stage/view.h"

// Whether strides can express the constant `x` in the dense elements of its root (see view.h), and which.
bool weights_view(module *module, value *x, view *found);

// A new OP_CONSTANT with the same elements as the constant `x`. Like all that follow, it refers to no node, so `x` may
// stand later in the graph.
value *weights_evaluate(graph *g, value *x);
// The constants `parts`, concatenated.
value *weights_join(graph *g, value *const *parts, int count, int axis);
// The FP32 `weights` times `factors`, which has one element or one for each position along `axis`. NULL if a factor is
// not finite.
value *weights_scale(graph *g, value *weights, value *factors, int axis);

// The largest finite magnitude in a float constant. FP8 codes are taken to span their type.
double weights_magnitude(module *module, value *x);
// Whether a float constant has no infinity and no NaN.
bool weights_are_finite(module *module, value *x);
