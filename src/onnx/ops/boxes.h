// Boxes, whose last axis holds two pairs of coordinates, and choosing the best of them.
#pragma once

#include <math.h>

#include "onnx/ops/selection.h"

static inline value *pair(graph *g, value *boxes, int which) {
  const int last = rank_of(boxes) - 1;
  ir_require_equal(g, dim_of(boxes, last), ir_dim(g, 4), "the number of coordinates of a box");
  return ir_slice_axis(g, boxes, last, ir_dim(g, 2 * which), ir_dim(g, 2));
}

static inline value *join(graph *g, value *first, value *second) {
  return ir_concat(g, (value *[]){first, second}, 2, rank_of(first) - 1);
}

static inline value *low_corner_first(graph *g, value *boxes) {
  value *one = pair(g, boxes, 0), *other = pair(g, boxes, 1);
  return join(g, minimum(g, one, other), maximum(g, one, other));
}

static inline value *corners_around(graph *g, value *centre, value *size) {
  value *half = times(g, size, 0.5);
  return join(g, subtract(g, centre, half), add(g, centre, half));
}

// Boxes given as a shift of an anchor's centre and the logarithm of a change in its size.
static inline value *corners_from_anchor(graph *g, value *deltas, value *centre, value *size) {
  return corners_around(g, add(g, multiply(g, pair(g, deltas, 0), size), centre),
                        multiply(g, ir_unary(g, FN_EXP, pair(g, deltas, 1)), size));
}

static inline value *or_lowest(graph *g, value *keep, value *x) {
  return ir_select(g, keep, x, number_like(g, x, -INFINITY));
}

// Empty slots hold zeros.
typedef struct detections {
  value *count;           // INT32 [B,1]
  value *filled;          // bool [B,K]
  value *boxes;           // [B,K,4]
  value *scores, *class;  // [B,K]; the class is INT64
} detections;

// Adds zeros along axis 1, up to that many.
value *pad_slots(graph *g, value *x, dim slots);
// The best of the boxes [B,n,4] that are kept. Equal scores stay in order.
detections fill_slots(graph *g, value *kept, value *boxes, value *scores, value *class, int64_t slot_count);
