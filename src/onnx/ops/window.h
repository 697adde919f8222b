// The attributes that convolutions and pools share.
#pragma once

#include "onnx/formula.h"

typedef struct geometry {
  window window;
  dim after[MAX_WINDOW_RANK];  // padding
  shape space;                 // of the result
  bool may_overhang;           // the last window may reach beyond the padding
} geometry;

// Reads the attributes of a window that slides over an image of spatial shape `space`. Its sizes are `kernel` if that
// is given, and else the attribute "kernel_shape".
geometry read_geometry(call *c, shape space, const shape *kernel);
// The same for a transposed convolution, in which `space` grows.
geometry read_transposed_geometry(call *c, shape space, const shape *kernel);
// The axes of x after the first two.
shape spatial_shape(const value *x);
// The convolution that a node's attributes describe, with no bias.
value *convolve(call *c, value *x, value *weights);
