// INT8 codes with a fixed scale for each column of what a matmul reads, or for each channel of an image. The weights
// take the scales over, so they cost no kernel.
#pragma once

#include "passes/passes.h"

// Along its axis, (code - zero) * scales[i] stands for the tensor.
typedef struct code_fit {
  float *scales;
  int count;
  stoker_type type;
  double zero;
} code_fit;

// Each takes a clip with peaks and the least value that the codes must hold. The scales are NULL where one scale about
// 0 does as well.
code_fit fit_columns(arena *arena, const tensor_range *clip, double lowest);
code_fit fit_channels(arena *arena, const tensor_range *clip, double lowest, double headroom);

value *encode_fitted(graph *g, value *x, int axis, const code_fit *fit);
// The codes of an image times a gate, by way of the image's own, so that it need not be stored as floats.
value *encode_gated(graph *g, value *image, const code_fit *of_image, value *gate, const code_fit *of_product);
