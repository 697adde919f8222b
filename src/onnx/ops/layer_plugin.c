// TensorRT's stock plugins, but for those of detectors (detection.c, stock_*.c).
#include "onnx/ops/delegate.h"
#include "onnx/ops/stock.h"
#include "onnx/ops/taps.h"

static value *instance_normalization(call *c) {
  graph *g = c->g;
  value *x = input_of_rank(c, 0, 3);
  x = ir_norm(g, x, axis_range(2, rank_of(x)), float_attribute(c, "epsilon", 0), true);
  x = scale_and_shift(g, x, 1, tensor_operand(c, "scales", 1), tensor_operand(c, "bias", 2));
  if (integer_attribute(c, "relu", 0) <= 0) return x;
  return ir_select(g, is_negative(g, x), times(g, x, float_attribute(c, "alpha", 0)), x);
}

static value *resize_nearest(call *c) {
  graph *g = c->g;
  value *x = input(c, 0), *indices[4] = {0};
  ir_require_rank(x, 4, "the input");
  const double scale = float_attribute(c, "scale", 0);
  if (!(scale > 0 && scale <= INT32_MAX)) fail_invalid_model("attribute 'scale' must be given, and be positive");
  for (int axis = 2; axis < 4; axis++) {
    const dim from = dim_of(x, axis);
    if (scale == (double)(int64_t)scale) {
      x = repeat_elements(g, x, axis, ir_dim(g, (int64_t)scale));
      continue;
    }
    value *size = times(g, ir_cast(g, ir_dim_value(g, from), STOKER_FLOAT32), scale);
    const dim to = *ir_read_dims(g, ir_cast(g, size, STOKER_INT64), 0, DIM_LARGEST_SIZE);
    indices[axis] = clamp_index(g, ir_binary_number(g, FN_DIV, positions(g, STOKER_FLOAT32, to, axis, 4), scale), from);
  }
  return gather_axes(g, x, indices);
}

// Samples lie along [image, query, head, level, point, channel].
enum { SAMPLE_RANK = 6, LEVEL_AXIS = 3, POINT_AXIS = 4 };

// Each level has its own size, so the taps are confined here.
static taps level_taps(graph *g, value *location, value *size) {
  value *length = ir_cast(g, size, element_of(location));
  taps near = linear_taps(g, plus(g, multiply(g, location, length), -0.5));
  for (int i = 0; i < near.count; i++) {
    value *inside = both(g, at_most(g, number_like(g, length, 0), near.index[i]), less(g, near.index[i], length));
    near.weight[i] = or_zero(g, inside, near.weight[i]);
    near.index[i] = ir_cast(g, or_zero(g, inside, near.index[i]), STOKER_INT64);
  }
  return near;
}

static value *deformable_attention(call *c) {
  graph *g = c->g;
  value *values = input(c, 0), *sizes = ir_cast(g, input(c, 1), STOKER_INT64), *locations = widen(g, input(c, 3));
  ir_require_rank(values, 4, "the tensor of values");
  ir_require_rank(sizes, 2, "the tensor of level sizes");
  ir_require_rank(locations, SAMPLE_RANK, "the tensor of locations");
  ir_require_rank(input(c, 4), SAMPLE_RANK - 1, "the tensor of weights");
  value *height = ir_along(g, pick(g, sizes, 1, 0), LEVEL_AXIS, SAMPLE_RANK);
  value *width = ir_along(g, pick(g, sizes, 1, 1), LEVEL_AXIS, SAMPLE_RANK);
  value *start = ir_along(g, ir_cast(g, input(c, 2), STOKER_INT64), LEVEL_AXIS, SAMPLE_RANK);
  const taps columns = level_taps(g, pick(g, locations, 5, 0), width),
             rows = level_taps(g, pick(g, locations, 5, 1), height);
  value *attention = ir_unsqueeze(g, ir_cast(g, input(c, 4), element_of(locations)), 5);

  taps per_axis[SAMPLE_RANK] = {[POINT_AXIS].count = 4};
  for (int i = 0; i < 4; i++) {
    per_axis[POINT_AXIS].index[i] = add(g, add(g, start, multiply(g, rows.index[i / 2], width)), columns.index[i % 2]);
    per_axis[POINT_AXIS].weight[i] = multiply(g, attention, multiply(g, rows.weight[i / 2], columns.weight[i % 2]));
  }
  value *table = ir_unsqueeze(g, ir_unsqueeze(g, ir_move_axis(g, values, 1, 2), 2), 1);
  const axis_set summed = AXIS(LEVEL_AXIS) | AXIS(POINT_AXIS);
  value *sum = ir_reduce(g, COMBINE_SUM, blend_taps(g, table, per_axis, FN_ADD), summed);
  return ir_cast(g, squeeze_axes(g, sum, summed), element_of(values));
}

static value *group_normalization(call *c) {
  delegate to = delegate_to(c, "GroupNormalization");
  pass_integer(&to, "num_groups", positive_attribute(c, "num_groups", 1));
  pass_float(&to, "epsilon", float_attribute(c, "eps", 1e-5));
  value *x = input(c, 0), *scale = ir_cast(c->g, input(c, 1), element_of(x)),
        *bias = ir_cast(c->g, input(c, 2), element_of(x));
  return LOWER_DELEGATE(&to, x, ir_along(c->g, scale, 0, 1), ir_along(c->g, bias, 0, 1));
}

// One number serves both axes.
static void pass_for_both_axes(delegate *to, call *c, const char *name, const char *new_name, int count) {
  const integer_list given = integers_attribute(c, name);
  if (given.count > 2) fail_invalid_model("attribute '%s' must have 2 entries", name);
  for (int i = 0; i < count && given.count; i++) pass_integer(to, new_name, given.items[i % given.count]);
}

static value *modulated_deform_conv(call *c) {
  delegate to = delegate_to(c, "DeformConv");
  pass_for_both_axes(&to, c, "stride", "strides", 2);
  pass_for_both_axes(&to, c, "dilation", "dilations", 2);
  pass_for_both_axes(&to, c, "padding", "pads", 4);
  pass_integer(&to, "group", positive_attribute(c, "group", 1));
  pass_integer(&to, "offset_group", positive_attribute(c, "deformable_group", 1));
  return LOWER_DELEGATE(&to, input(c, 0), input(c, 3), input(c, 1), optional_input(c, 4), input(c, 2));
}

static value *flatten_concat(call *c) {
  graph *g = c->g;
  const int64_t axis = integer_attribute(c, "axis", 1);
  if (axis < 1 || axis > 3) fail_invalid_model("attribute 'axis' must be from 1 to 3");
  value_list rows = {0};
  for (int i = 0; i < MAX(c->inputs.count, 1); i++) PUSH(g->module->arena, rows, by_image(g, input_of_rank(c, i, 2)));
  value *joined = ir_concat(g, rows.items, rows.count, 1);
  const dim one = ir_dim(g, 1);
  return ir_reshape(g, joined, shape_with(SHAPE(dim_of(joined, 0), one, one, one), (int)axis, dim_of(joined, 1)));
}

static value *batch_tile(call *c) {
  value *x = input_of_rank(c, 1, 1);
  return ir_broadcast(c->g, x, shape_with(shape_of(x), 0, dim_of(input_of_rank(c, 0, 1), 0)));
}

static value *image_input(call *c) {
  ir_require_rank(input(c, 0), 4, "the input");
  return input(c, 0);
}

// Two more channels hold each pixel's row and column, from -1 to 1.
static value *add_coordinates(call *c) {
  graph *g = c->g;
  value *x = image_input(c), *parts[3] = {x};
  for (int axis = 2; axis < 4; axis++) {
    value *last = ir_cast(g, ir_dim_value(g, dim_plus(dim_of(x, axis), -1)), STOKER_FLOAT32);
    value *place = divide(g, times(g, positions(g, STOKER_FLOAT32, dim_of(x, axis), axis, 4), 2), last);
    parts[axis - 1] =
        ir_broadcast(g, ir_cast(g, plus(g, place, -1), element_of(x)), shape_with(shape_of(x), 1, ir_dim(g, 1)));
  }
  return ir_concat(g, parts, 3, 1);
}

// Darknet's, which reads its input as if that had fewer channels and more pixels.
static value *reorg(call *c) {
  graph *g = c->g;
  value *x = image_input(c);
  const int64_t stride = positive_attribute(c, "stride", 0);
  const dim step = ir_dim(g, stride), block = dim_mul(step, step);
  const dim batch = dim_of(x, 0), channels = dim_of(x, 1), height = dim_of(x, 2), width = dim_of(x, 3);
  delegate to = delegate_to(c, "SpaceToDepth");
  pass_integer(&to, "blocksize", stride);
  x = ir_reshape(g, x, SHAPE(batch, dim_div(channels, block), dim_mul(height, step), dim_mul(width, step)));
  return ir_reshape(g, LOWER_DELEGATE(&to, x),
                    SHAPE(batch, dim_mul(channels, block), dim_div(height, step), dim_div(width, step)));
}

// SSD's, by the L2 norm of each pixel or of each image. It has one weight, or one for each channel.
static value *normalize(call *c) {
  graph *g = c->g;
  value *x = widen(g, image_input(c)), *weights = ir_cast(g, tensor_operand(c, "weights", 1), element_of(x));
  const axis_set axes = integer_attribute(c, "acrossSpatial", 0) ? axis_range(1, 4) : AXIS(1);
  value *squares = plus(g, ir_reduce(g, COMBINE_SUM, multiply(g, x, x), axes), float_attribute(c, "eps", 0));
  x = multiply(g, divide(g, x, ir_unary(g, FN_SQRT, squares)), ir_along(g, weights, 1, 4));
  return ir_cast(g, x, element_of(input(c, 0)));
}

static value *clip(call *c) {
  value *x = ir_binary_number(c->g, FN_MAX, input(c, 0), float_attribute(c, "clipMin", 0));
  return ir_binary_number(c->g, FN_MIN, x, float_attribute(c, "clipMax", 0));
}

static value *leaky_relu(call *c) {
  delegate to = delegate_to(c, "LeakyRelu");
  pass_float(&to, "alpha", float_attribute(c, "negSlope", 0));
  return LOWER_DELEGATE(&to, input(c, 0));
}

// The boxes of Mask R-CNN's detections, without their classes and scores.
static value *special_slice(call *c) {
  ir_require_rank(input(c, 0), 3, "the tensor of detections");
  ir_require_equal(c->g, dim_of(input(c, 0), 2), ir_dim(c->g, 6), "the length of a detection");
  return ir_slice_axis(c->g, input(c, 0), 2, ir_dim(c->g, 0), ir_dim(c->g, 4));
}

static const operator_entry entries[] = {
    {"BatchTilePlugin_TRT", batch_tile, 0},
    {"Clip_TRT", clip, 0},
    {"CoordConvAC", add_coordinates, 0},
    {"FlattenConcat_TRT", flatten_concat, 0},
    {"GroupNormalizationPlugin", group_normalization, 0},
    {"ModulatedDeformConv2d", modulated_deform_conv, 0},
    {"InstanceNormalization_TRT", instance_normalization, 0},
    {"MultiscaleDeformableAttnPlugin_TRT", deformable_attention, 0},
    {"LReLU_TRT", leaky_relu, 0},
    {"Normalize_TRT", normalize, 0},
    {"Reorg_TRT", reorg, 0},
    {"ResizeNearest_TRT", resize_nearest, 0},
    {"SpecialSlice_TRT", special_slice, 0},
};
OPERATOR_FAMILY(layer_plugin, ANY_DOMAIN, entries);
