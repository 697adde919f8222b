// Normalizations, softmax among them.
#include "onnx/formula.h"

static double epsilon(call *c) { return float_attribute(c, "epsilon", 1e-5f); }

static value *variance_over(graph *g, value *x, value *mean, axis_set axes) {
  return mean_over(g, square(g, subtract(g, x, mean)), axes);
}

// Before opset 13, the axes from `axis` on count as one.
static value *rows_of(call *c, int *axis) {
  value *x = input(c, 0);
  *axis = axis_attribute(c, c->opset < 13 ? 1 : -1, rank_of(x));
  return c->opset < 13 ? merge_axes(c->g, x, *axis, rank_of(x)) : x;
}

static value *softmax(call *c) {
  int axis;
  value *rows = rows_of(c, &axis);
  return ir_reshape(c->g, ir_softmax(c->g, rows, axis, c->variant), shape_of(input(c, 0)));
}

static value *hardmax(call *c) {
  graph *g = c->g;
  int axis;
  value *rows = rows_of(c, &axis), *best = ir_reduce(g, COMBINE_ARGMAX, rows, AXIS(axis));
  value *hot = equal(g, best, positions(g, STOKER_INT64, dim_of(rows, axis), axis, rank_of(rows)));
  return ir_reshape(g, ir_cast(g, hot, element_of(rows)), shape_of(input(c, 0)));
}

// Gives the running statistic that is input `index` as an output, and returns the batch's own as a list.
static value *track(call *c, int index, value *of_batch) {
  graph *g = c->g;
  const double momentum = float_attribute(c, "momentum", 0.9f);
  value *list = ir_along(g, of_batch, 0, 1), *running = ir_cast(g, input(c, index), element_of(list));
  value *updated = add(g, times(g, running, momentum), times(g, list, 1 - momentum));
  set_output(c, index - 2, ir_cast(g, updated, element_of(input(c, index))));
  return list;
}

static value *batch_normalization(call *c) {
  graph *g = c->g;
  value *x = widen(g, input_of_rank(c, 0, 1));
  // With spatial=0, which early opsets have, each position has its own statistics.
  if (rank_of(x) == 1 || !integer_attribute(c, "spatial", 1)) x = merge_axes(g, x, 1, rank_of(x));
  value *operands[5];
  for (int i = 1; i < 5; i++) operands[i] = ir_along(g, ir_cast(g, input(c, i), element_of(x)), 0, 1);
  value *mean = operands[3], *variance = operands[4];
  if (integer_attribute(c, "training_mode", 0)) {
    const axis_set axes = axis_range(0, rank_of(x)) & ~AXIS(1);
    value *centre = mean_over(g, x, axes);
    mean = track(c, 3, centre);
    variance = track(c, 4, variance_over(g, x, centre, axes));
  }
  value *scale = divide(g, operands[1], ir_unary(g, FN_SQRT, plus(g, variance, epsilon(c))));
  value *y = scale_and_shift(g, x, 1, scale, subtract(g, operands[2], multiply(g, mean, scale)));
  return ir_reshape(g, ir_cast(g, y, element_of(input(c, 0))), shape_of(input(c, 0)));
}

static value *instance_normalization(call *c) {
  value *x = input_of_rank(c, 0, 2);
  return scale_and_shift(c->g, ir_norm(c->g, x, axis_range(2, rank_of(x)), epsilon(c), true), 1, input(c, 1),
                         input(c, 2));
}

// Opset 18 scales each group, and later ones each channel.
static value *group_normalization(call *c) {
  graph *g = c->g;
  value *x = input_of_rank(c, 0, 2), *y = split_axis(g, x, 1, ir_dim(g, positive_attribute(c, "num_groups", 0)));
  y = ir_norm(g, y, axis_range(2, rank_of(y)), epsilon(c), true);
  if (c->opset >= 21) y = ir_reshape(g, y, shape_of(x));
  return ir_reshape(g, scale_and_shift(g, y, 1, input(c, 1), input(c, 2)), shape_of(x));
}

static axis_set trailing_axes(call *c) {
  const int rank = rank_of(input(c, 0));
  return axis_range(axis_attribute(c, -1, rank), rank);
}

static value *layer_normalization(call *c) {
  graph *g = c->g;
  value *x = input(c, 0), *bias = optional_input(c, 2);
  const axis_set axes = trailing_axes(c);
  if (wants_output(c, 1) || wants_output(c, 2)) {
    value *stashed = ir_cast(g, x, type_attribute(c, "stash_type", STOKER_FLOAT32)),
          *mean = mean_over(g, stashed, axes);
    value *deviation = ir_unary(g, FN_SQRT, plus(g, variance_over(g, stashed, mean, axes), epsilon(c)));
    set_output(c, 1, mean);
    set_output(c, 2, divide(g, number_like(g, deviation, 1), deviation));
  }
  value *y = multiply(g, ir_norm(g, x, axes, epsilon(c), true), input(c, 1));
  return bias ? add(g, y, bias) : y;
}

static value *rms_normalization(call *c) {
  value *y = ir_norm(c->g, input(c, 0), trailing_axes(c), epsilon(c), false);
  return multiply(c->g, ir_cast(c->g, y, element_of(input(c, 1))), input(c, 1));
}

static value *mean_variance_normalization(call *c) {
  graph *g = c->g;
  value *x = widen(g, input(c, 0));
  axis_set axes = normalise_axes(integers_attribute(c, "axes"), rank_of(x));
  if (!axes) axes = axis_range(0, rank_of(x)) & ~(integer_attribute(c, "across_channels", 0) ? 0 : AXIS(1));
  value *mean = mean_over(g, x, axes), *y = subtract(g, x, mean);
  if (integer_attribute(c, "normalize_variance", 1))
    y = divide(g, y, plus(g, ir_unary(g, FN_SQRT, variance_over(g, x, mean, axes)), 1e-9));
  return ir_cast(g, y, element_of(input(c, 0)));
}

static value *lp_normalization(call *c) {
  graph *g = c->g;
  value *x = widen(g, input(c, 0));
  const int64_t p = integer_attribute(c, "p", 2);
  if (p != 1 && p != 2) fail_invalid_model("attribute 'p' must be 1 or 2");
  value *length = ir_reduce(g, COMBINE_SUM, p == 1 ? ir_unary(g, FN_ABS, x) : square(g, x),
                            AXIS(axis_attribute(c, -1, rank_of(x))));
  if (p == 2) length = ir_unary(g, FN_SQRT, length);
  return ir_cast(g, or_zero(g, differs(g, length, number_like(g, x, 0)), divide(g, x, length)),
                 element_of(input(c, 0)));
}

// The sum over nearby channels is a pool over an image whose rows are the channels.
static value *local_response_normalization(call *c) {
  graph *g = c->g;
  value *x = widen(g, input_of_rank(c, 0, 2));
  const int64_t size = positive_attribute(c, "size", 0);
  const window channels = {2, {size, 1}, {1, 1}, {1, 1}, {ir_dim(g, (size - 1) / 2), ir_dim(g, 0)}};
  value *image = ir_unsqueeze(g, merge_axes(g, square(g, x), 2, rank_of(x)), 1);
  value *sum =
      ir_reshape(g, ir_pool(g, COMBINE_SUM, image, &channels, SHAPE(dim_of(image, 2), dim_of(image, 3))), shape_of(x));
  value *base =
      plus(g, times(g, sum, float_attribute(c, "alpha", 1e-4f) / (double)size), float_attribute(c, "bias", 1));
  return ir_cast(g, multiply(g, x, ir_binary_number(g, FN_POW, base, -float_attribute(c, "beta", 0.75))),
                 element_of(input(c, 0)));
}

static const operator_entry entries[] = {
    {"BatchNormalization", batch_normalization, 0},
    {"GroupNormalization", group_normalization, 0},
    {"Hardmax", hardmax, 0},
    {"InstanceNormalization", instance_normalization, 0},
    {"LRN", local_response_normalization, 0},
    {"LayerNormalization", layer_normalization, 0},
    {"LogSoftmax", softmax, true},
    {"LpNormalization", lp_normalization, 0},
    {"MeanVarianceNormalization", mean_variance_normalization, 0},
    {"RMSNormalization", rms_normalization, 0},
    {"Softmax", softmax, false},
};
OPERATOR_FAMILY(normalization, "", entries);
