// Convolutions.
#include "onnx/ops/window.h"

static value *conv(call *c) {
  return scale_and_shift(c->g, convolve(c, input(c, 0), input(c, 1)), 1, NULL, optional_input(c, 2));
}

static value *conv_transpose(call *c) {
  graph *g = c->g;
  value *x = input(c, 0), *weights = input(c, 1);
  const shape kernel = spatial_shape(weights);
  const geometry over = read_transposed_geometry(c, spatial_shape(x), &kernel);
  const int64_t groups = positive_attribute(c, "group", 1);
  // ONNX lists the weights by input channel, and the IR by filter.
  weights = merge_axes(g, ir_move_axis(g, split_axis(g, weights, 0, ir_dim(g, groups)), 2, 1), 0, 2);
  return scale_and_shift(g, ir_conv(g, x, weights, &over.window, over.space, groups, true), 1, NULL,
                         optional_input(c, 2));
}

static const operator_entry entries[] = {
    {"Conv", conv, 0},
    {"ConvTranspose", conv_transpose, 0},
};
OPERATOR_FAMILY(convolution, "", entries);
