// Reading a tensor between its elements.
#pragma once

#include "onnx/formula.h"

// The elements that a coordinate draws on along one axis. Indices and weights have the tensor's rank.
typedef struct taps {
  int count;  // 0 leaves the axis alone
  value *index[4];
  value *weight[4];  // NULL stands for 1
  value *inside[4];  // where it is false, the element counts as 0, whatever it is; NULL stands for true
} taps;

// For a float coordinate. The indices are floats too, and may lie outside the axis.
taps nearest_taps(graph *g, value *coordinate);
taps linear_taps(graph *g, value *coordinate);
taps cubic_taps(graph *g, value *coordinate, double a);
// Keys' cubic filter at a distance that is not negative.
value *cubic_weight(graph *g, value *distance, double a);

// What lies outside an axis: zeros, its edge, or its mirror image about the centres or the edges of the end elements.
typedef enum outside { OUTSIDE_ZEROS, OUTSIDE_EDGE, OUTSIDE_MIRROR_AT_CENTRES, OUTSIDE_MIRROR_AT_EDGES } outside;
// The same taps with INT64 indices within the axis.
taps confine_taps(graph *g, taps subject, dim length, outside outside);

// Combines with `fn` the weighted elements at each choice of one tap for each axis. At most three axes may have taps.
value *blend_taps(graph *g, value *x, const taps *per_axis, function fn);
