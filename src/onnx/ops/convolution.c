// Convolutions.
#include "onnx/importer.h"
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
  const window taps = {
      1, {require_size(c, dim_of(weights, 2))}, {1}, {positive_attribute(c, "dilation", 1)}, {ir_dim(g, 0)}};
  const shape state = shape_with(shape_of(x), 2, dim_times(ir_dim(g, taps.size[0] - 1), taps.dilation[0]));
  value *joined = ir_concat(g, (value *[]){ir_broadcast(g, past ? past : number_like(g, x, 0), state), x}, 2, 2);
  set_output(c, 1, ir_slice_axis(g, joined, 2, dim_of(x, 2), state.dims[2]));
  value *y = scale_and_shift(g, ir_conv(g, joined, weights, &taps, SHAPE(dim_of(x, 2)), channels, false), 1, NULL,
                             optional_input(c, 2));
  return CHOICE(c, "activation", "none", "silu", "swish") ? ir_unary(g, FN_SILU, y) : y;
}

// The blocks that may cover each pixel along one axis, as [candidates, pixels].
typedef struct cover {
  value *tap, *place, *exists;
} cover;

// The candidates are the nearby places, or the taps where those are fewer.
static cover find_cover(graph *g, const geometry *over, int axis, dim pixels) {
  const window *taps = &over->window;
  const int64_t stride = taps->stride[axis], dilation = taps->dilation[axis];
  const dim places = over->space.dims[axis], size = ir_dim(g, taps->size[axis]);
  const dim nearby = dim_min(ir_dim(g, (taps->size[axis] - 1) * dilation / stride + 1), places);
  value *pixel = add(g, ir_iota(g, pixels), ir_dim_value(g, taps->before[axis])), *tap, *place;
  if (nearby->high <= taps->size[axis]) {
    value *last = clamp_index(g, ir_binary_number(g, FN_DIV, pixel, (double)stride), places);
    place = subtract(g, last, positions(g, STOKER_INT64, nearby, 0, 2));
    tap = ir_binary_number(g, FN_DIV, subtract(g, pixel, times(g, place, (double)stride)), (double)dilation);
  } else {
    tap = positions(g, STOKER_INT64, size, 0, 2);
    place = ir_binary_number(g, FN_DIV, subtract(g, pixel, times(g, tap, (double)dilation)), (double)stride);
  }
  value *meets = equal(g, add(g, times(g, place, (double)stride), times(g, tap, (double)dilation)), pixel);
  return (cover){tap, place, both(g, meets, both(g, is_within(g, tap, size), is_within(g, place, places)))};
}

// [candidates, pixels] of one axis, among the candidates' axes and then the pixels' of all.
static value *among_axes(graph *g, value *x, int axis, int rank) {
  shape to = SCALAR_SHAPE;
  for (int i = 0; i < 2 * rank; i++) to = shape_append(to, i % rank == axis ? dim_of(x, i / rank) : ir_dim(g, 1));
  return ir_reshape(g, x, to);
}

// Each pixel sums what lies over it, so no two sums meet.
static value *gather_columns(graph *g, value *x, const geometry *over, shape image, dim tap_count) {
  const dim places = dim_of(x, 2);
  shape result = SHAPE(dim_of(x, 0), dim_div(dim_of(x, 1), tap_count));
  value *source = NULL, *exists = NULL;
  dim tap_pitch = places, place_pitch = ir_dim(g, 1);
  for (int i = image.rank - 1; i >= 0; i--) {
    const cover along = find_cover(g, over, i, image.dims[i]);
    value *offset = add(g, multiply(g, along.tap, ir_dim_value(g, tap_pitch)),
                        multiply(g, along.place, ir_dim_value(g, place_pitch)));
    offset = among_axes(g, or_zero(g, along.exists, offset), i, image.rank);
    source = source ? add(g, source, offset) : offset;
    exists = exists ? both(g, exists, among_axes(g, along.exists, i, image.rank))
                    : among_axes(g, along.exists, i, image.rank);
    tap_pitch = dim_times(tap_pitch, over->window.size[i]), place_pitch = dim_mul(place_pitch, over->space.dims[i]);
    result = shape_insert(result, 2, image.dims[i]);
  }
  source = merge_axes(g, merge_axes(g, source, 0, image.rank), 1, 1 + image.rank);
  value *columns = ir_reshape(g, x, SHAPE(result.dims[0], result.dims[1], dim_mul(tap_count, places)));
  value *parts = or_zero(g, ir_reshape(g, exists, shape_of(source)), ir_take(g, columns, 2, source));
  return ir_reshape(g, ir_reduce(g, COMBINE_SUM, parts, AXIS(2)), result);
}

// Adds each block to its place, which reads every element once and in order.
static value *scatter_columns(graph *g, value *x, const geometry *over, shape image, dim tap_count) {
  const dim places = dim_of(x, 2), channels = dim_div(dim_of(x, 1), tap_count);
  value *tap = positions(g, STOKER_INT64, tap_count, 0, 2), *place = ir_iota(g, places),
        *target = number_like(g, tap, 0);
  shape padded = SHAPE(dim_of(x, 0), channels);
  dim pitch = ir_dim(g, 1);
  for (int i = image.rank - 1; i >= 0; i--) {
    value *size = ir_dim_value(g, ir_dim(g, over->window.size[i])), *count = ir_dim_value(g, over->space.dims[i]);
    value *along = add(g, times(g, ir_binary(g, FN_MOD, tap, size), (double)over->window.dilation[i]),
                       times(g, ir_binary(g, FN_MOD, place, count), (double)over->window.stride[i]));
    target = add(g, target, multiply(g, along, ir_dim_value(g, pitch)));
    tap = divide(g, tap, size);
    place = divide(g, place, count);
    padded = shape_insert(padded, 2, dim_add(image.dims[i], dim_add(over->window.before[i], over->after[i])));
    pitch = dim_mul(pitch, padded.dims[2]);
  }
  value *zeros = ir_full(g, element_of(x), SHAPE(dim_of(x, 0), channels, pitch), 0);
  value *updates = ir_reshape(g, x, SHAPE(dim_of(x, 0), channels, dim_mul(tap_count, places)));
  value *y = ir_reshape(g, ir_scatter(g, COMBINE_SUM, zeros, 2, ir_along(g, target, 2, 3), updates), padded);
  for (int i = 0; i < image.rank; i++) y = ir_slice_axis(g, y, 2 + i, over->window.before[i], image.dims[i]);
  return y;
}

static value *columns_to_image(call *c) {
  graph *g = c->g;
  value *x = input(c, 0);
  ir_require_rank(x, 3, "the input");
  const shape image = shape_operand(c, "image_shape", 1), block = shape_operand(c, "block_shape", 2);
  const geometry over = read_geometry(c, image, &block);
  const dim tap_count = shape_count(g->module->dims, &block), places = shape_count(g->module->dims, &over.space);
  ir_require_equal(g, dim_of(x, 2), places, "the number of blocks");
  if (!image.rank) fail_invalid_model("'image_shape' is empty");
  return (c->importer->request->is_for_cpu ? scatter_columns : gather_columns)(g, x, &over, image, tap_count);
}

static const operator_entry entries[] = {
    {"CausalConvWithState", causal_conv_with_state, 0},
    {"Col2Im", columns_to_image, 0},
    {"Conv", conv, 0},
    {"ConvTranspose", conv_transpose, PADS_AS_ATTRIBUTE},
};
OPERATOR_FAMILY(convolution, "", entries);

static const operator_entry microsoft_entries[] = {
    {"CausalConvWithState", causal_conv_with_state, 0},
    {"ConvTransposeWithDynamicPads", conv_transpose, PADS_AS_INPUT},
};
OPERATOR_FAMILY(microsoft_convolution, "com.microsoft", microsoft_entries);
