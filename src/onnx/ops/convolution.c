// Convolutions.
#include "onnx/ops/window.h"

static value *conv(call *c) {
  return scale_and_shift(c->g, convolve(c, input(c, 0), input(c, 1)), 1, NULL, optional_input(c, 2));
}

// The padding of a transposed convolution is cut from its result.
static void cut_padding(call *c, geometry *over, int index) {
  const dim_list pads = dims_operand(c, "pads", index, 0, INT32_MAX);
  const int rank = over->window.rank;
  if (pads.count && pads.count != 2 * rank)
    fail_invalid_model("there are %d pads, but must be %d", pads.count, 2 * rank);
  for (int i = 0; pads.count && i < rank; i++) {
    over->window.before[i] = dim_add(over->window.before[i], pads.items[i]);
    over->space.dims[i] = dim_sub(over->space.dims[i], dim_add(pads.items[i], pads.items[rank + i]));
  }
}

enum { PADS_AS_ATTRIBUTE, PADS_AS_INPUT };

static value *conv_transpose(call *c) {
  graph *g = c->g;
  value *x = input(c, 0), *weights = input(c, 1), *bias = optional_input(c, c->variant == PADS_AS_INPUT ? 3 : 2);
  const shape kernel = spatial_shape(weights);
  geometry over = read_transposed_geometry(c, spatial_shape(x), &kernel);
  if (c->variant == PADS_AS_INPUT && optional_input(c, 2)) cut_padding(c, &over, 2);
  const int64_t groups = positive_attribute(c, "group", 1);
  // ONNX lists the weights by input channel, and the IR by filter.
  weights = merge_axes(g, ir_move_axis(g, split_axis(g, weights, 0, ir_dim(g, groups)), 2, 1), 0, 2);
  return scale_and_shift(g, ir_conv(g, x, weights, &over.window, over.space, groups, true), 1, NULL, bias);
}

// A depthwise convolution over a sequence, with the last positions of the previous call in front of it.
static value *causal_conv_with_state(call *c) {
  graph *g = c->g;
  value *x = input(c, 0), *weights = input(c, 1), *past = optional_input(c, 3);
  ir_require_rank(x, 3, "the input");
  ir_require_rank(weights, 3, "the tensor of weights");
  const int64_t channels = require_size(c, dim_of(weights, 0));
  const window taps = {1, {require_size(c, dim_of(weights, 2))}, {1}, {1}, {ir_dim(g, 0)}};
  const shape state = shape_with(shape_of(x), 2, ir_dim(g, taps.size[0] - 1));
  value *joined = ir_concat(g, (value *[]){ir_broadcast(g, past ? past : number_like(g, x, 0), state), x}, 2, 2);
  set_output(c, 1, ir_slice_axis(g, joined, 2, dim_of(x, 2), state.dims[2]));
  value *y = scale_and_shift(g, ir_conv(g, joined, weights, &taps, SHAPE(dim_of(x, 2)), channels, false), 1, NULL,
                             optional_input(c, 2));
  return CHOICE(c, "activation", "none", "silu", "swish") ? ir_unary(g, FN_SILU, y) : y;
}

// Adds each element of each block into its place in the padded image, and then cuts the padding off.
static value *columns_to_image(call *c) {
  graph *g = c->g;
  value *x = input(c, 0);
  ir_require_rank(x, 3, "the input");
  const shape image = shape_operand(c, "image_shape", 1), block = shape_operand(c, "block_shape", 2);
  const geometry over = read_geometry(c, image, &block);
  const dim tap_count = shape_count(g->module->dims, &block), places = shape_count(g->module->dims, &over.space);
  const dim channels = dim_div(dim_of(x, 1), tap_count);
  ir_require_equal(g, dim_of(x, 2), places, "the number of blocks");

  value *tap = positions(g, STOKER_INT64, tap_count, 0, 2), *place = ir_iota(g, places),
        *target = number_like(g, tap, 0);
  shape padded = SHAPE(dim_of(x, 0), channels);
  dim pitch = ir_dim(g, 1);
  for (int i = image.rank - 1; i >= 0; i--) {
    value *size = ir_dim_value(g, block.dims[i]), *count = ir_dim_value(g, over.space.dims[i]);
    value *along = add(g, times(g, ir_binary(g, FN_MOD, tap, size), (double)over.window.dilation[i]),
                       times(g, ir_binary(g, FN_MOD, place, count), (double)over.window.stride[i]));
    target = add(g, target, multiply(g, along, ir_dim_value(g, pitch)));
    tap = divide(g, tap, size);
    place = divide(g, place, count);
    padded = shape_insert(padded, 2, dim_add(image.dims[i], dim_add(over.window.before[i], over.after[i])));
    pitch = dim_mul(pitch, padded.dims[2]);
  }
  value *zeros = ir_full(g, element_of(x), SHAPE(dim_of(x, 0), channels, pitch), 0);
  value *updates = ir_reshape(g, x, SHAPE(dim_of(x, 0), channels, dim_mul(tap_count, places)));
  value *y = ir_reshape(g, ir_scatter(g, COMBINE_SUM, zeros, 2, ir_along(g, target, 2, 3), updates), padded);
  for (int i = 0; i < image.rank; i++) y = ir_slice_axis(g, y, 2 + i, over.window.before[i], image.dims[i]);
  return y;
}

static const operator_entry entries[] = {
    {"CausalConvWithState", causal_conv_with_state, 0},
    {"Col2Im", columns_to_image, 0},
    {"Conv", conv, 0},
    {"ConvTranspose", conv_transpose, PADS_AS_ATTRIBUTE},
};
OPERATOR_FAMILY(convolution, "", entries);

static const operator_entry microsoft_entries[] = {{"ConvTransposeWithDynamicPads", conv_transpose, PADS_AS_INPUT}};
OPERATOR_FAMILY(microsoft_convolution, "com.microsoft", microsoft_entries);
