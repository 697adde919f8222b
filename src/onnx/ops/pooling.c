// Pools, over a sliding window or a whole image.
#include "onnx/ops/window.h"

// Large windows that overlap are pooled one axis at a time, which takes the sum of their sides and not the product.
static bool is_worth_separating(const window *taps) {
  enum { LARGE_OVERLAP = 100 };
  double overlap = 1;
  int axes = 0;
  for (int i = 0; i < taps->rank; i++) {
    overlap *= (double)taps->size[i] / (double)taps->stride[i];
    axes += taps->size[i] > 1;
  }
  return axes > 1 && overlap >= LARGE_OVERLAP;
}

static value *pool_each_axis(graph *g, combiner combiner, value *x, const geometry *over) {
  for (int axis = 0; axis < over->window.rank; axis++) {
    window line = over->window;
    for (int i = 0; i < line.rank; i++)
      if (i != axis) line.size[i] = line.stride[i] = line.dilation[i] = 1, line.before[i] = ir_dim(g, 0);
    x = ir_pool(g, combiner, x, &line, shape_with(spatial_shape(x), axis, over->space.dims[axis]));
  }
  return x;
}

static value *pool(graph *g, combiner combiner, value *x, const geometry *over) {
  if (combiner != COMBINE_ARGMAX && is_worth_separating(&over->window))
    return ir_cast(g, pool_each_axis(g, combiner, combiner == COMBINE_MAX ? x : widen(g, x), over), element_of(x));
  return ir_pool(g, combiner, x, &over->window, over->space);
}

// A row-major position within `space`, as a column-major one.
static value *to_column_major(graph *g, value *position, shape space) {
  value *result = number_like(g, position, 0);
  for (int i = space.rank - 1; i >= 0; i--) {
    value *length = ir_dim_value(g, space.dims[i]);
    result = add(g, multiply(g, result, length), ir_binary(g, FN_MOD, position, length));
    position = divide(g, position, length);
  }
  return result;
}

static value *max_pool(call *c) {
  graph *g = c->g;
  value *x = input(c, 0);
  const shape space = spatial_shape(x);
  const geometry over = read_geometry(c, space, NULL);
  if (wants_output(c, 1)) {
    value *found = pool(g, COMBINE_ARGMAX, x, &over);
    if (integer_attribute(c, "storage_order", 0)) found = to_column_major(g, found, space);
    value *plane = positions(g, STOKER_INT64, dim_mul(dim_of(x, 0), dim_of(x, 1)), 0, rank_of(x) - 1);
    plane = ir_reshape(g, plane, shape_insert(shape_with(shape_of(plane), 0, dim_of(x, 1)), 0, dim_of(x, 0)));
    set_output(c, 1, add(g, found, multiply(g, plane, ir_dim_value(g, shape_count(g->module->dims, &space)))));
  }
  return pool(g, COMBINE_MAX, x, &over);
}

// How many taps of each window meet the input or its padding. Only a window that overhangs both has fewer than all.
static value *taps_within_padding(call *c, const value *x, geometry over) {
  graph *g = c->g;
  shape padded = SHAPE(ir_dim(g, 1), ir_dim(g, 1));
  double taps = 1;
  for (int i = 0; i < over.window.rank; i++) {
    padded = shape_append(padded, dim_add(dim_of(x, 2 + i), dim_add(over.window.before[i], over.after[i])));
    over.window.before[i] = ir_dim(g, 0);
    taps *= (double)over.window.size[i];
  }
  if (!over.may_overhang) return number_like(g, x, taps);
  return pool(g, COMBINE_SUM, ir_full(g, element_of(x), padded, 1), &over);
}

static value *average_pool(call *c) {
  graph *g = c->g;
  value *x = input(c, 0);
  if (!type_is_float(element_of(x))) fail_invalid_model("the input must be a float");
  const geometry over = read_geometry(c, spatial_shape(x), NULL);
  bool padded = false;
  for (int i = 0; i < over.window.rank; i++) padded |= !dim_is(over.window.before[i], 0) || !dim_is(over.after[i], 0);
  if (!padded || !integer_attribute(c, "count_include_pad", 0)) return pool(g, COMBINE_MEAN, x, &over);
  value *wide = widen(g, x), *share = divide(g, number_like(g, wide, 1), taps_within_padding(c, wide, over));
  return ir_cast(g, multiply(g, pool(g, COMBINE_SUM, wide, &over), share), element_of(x));
}

static axis_set spatial_axes(call *c) { return axis_range(2, rank_of(input_of_rank(c, 0, 2))); }
static value *global_average_pool(call *c) { return mean_over(c->g, input(c, 0), spatial_axes(c)); }
static value *global_max_pool(call *c) { return ir_reduce(c->g, COMBINE_MAX, input(c, 0), spatial_axes(c)); }

enum { SLIDING, GLOBAL };

static value *lp_pool(call *c) {
  graph *g = c->g;
  const double p = float_attribute(c, "p", 2);
  value *x = input(c, 0), *sum = ir_binary_number(g, FN_POW, ir_unary(g, FN_ABS, widen(g, x)), p);
  if (c->variant == GLOBAL) {
    sum = ir_reduce(g, COMBINE_SUM, sum, spatial_axes(c));
  } else {
    const geometry over = read_geometry(c, spatial_shape(x), NULL);
    sum = pool(g, COMBINE_SUM, sum, &over);
  }
  return ir_cast(g, ir_binary_number(g, FN_POW, sum, 1 / p), element_of(x));
}

// The indices are MaxPool's: positions in its input, whose shape `output_shape` gives where the attributes cannot.
static value *max_unpool(call *c) {
  graph *g = c->g;
  value *x = input(c, 0);
  const shape space = read_transposed_geometry(c, spatial_shape(x), NULL).space;
  const shape to = optional_input(c, 2) ? shape_operand(c, "output_shape", 2)
                                        : shape_insert(shape_insert(space, 0, dim_of(x, 1)), 0, dim_of(x, 0));
  ir_require_rank(x, to.rank, "the input");
  value *zeros = ir_full(g, element_of(x), SHAPE(shape_count(g->module->dims, &to)), 0);
  return ir_reshape(g, ir_scatter(g, COMBINE_REPLACE, zeros, 0, ir_along(g, input(c, 1), 0, 1), ir_along(g, x, 0, 1)),
                    to);
}

static const operator_entry entries[] = {
    {"AveragePool", average_pool, 0},  {"GlobalAveragePool", global_average_pool, 0},
    {"GlobalLpPool", lp_pool, GLOBAL}, {"GlobalMaxPool", global_max_pool, 0},
    {"LpPool", lp_pool, SLIDING},      {"MaxPool", max_pool, 0},
    {"MaxUnpool", max_unpool, 0},
};
OPERATOR_FAMILY(pooling, "", entries);
