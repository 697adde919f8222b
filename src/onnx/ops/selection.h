// Choosing elements by their values.
#pragma once

#include "onnx/formula.h"

// The INT64 positions of the true elements of a list, in order. Their number is read from the device.
value *true_positions(call *c, value *mask);
// x's elements at `order`, which gives a position along `axis` for each element of the result.
static inline value *in_order(graph *g, value *x, int axis, value *order) {
  return ir_gather(g, x, AXIS(axis), &order);
}
