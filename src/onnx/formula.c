#include "onnx/formula.h"

value *widen(graph *g, value *x) {
  return type_is_float(element_of(x)) && type_bits(element_of(x)) < 32 ? ir_cast(g, x, STOKER_FLOAT32) : x;
}

value *positions(graph *g, stoker_type type, dim count, int axis, int rank) {
  return ir_along(g, ir_cast(g, ir_iota(g, count), type), axis, rank);
}

value *clamp_index(graph *g, value *index, dim size) {
  index = ir_binary_number(g, FN_MAX, ir_cast(g, index, STOKER_INT64), 0);
  return minimum(g, index, ir_dim_value(g, dim_plus(size, -1)));
}

value *mirror_index(graph *g, value *index, dim size, bool repeat_ends) {
  value *period = ir_dim_value(g, dim_times(repeat_ends ? size : dim_plus(size, -1), 2));
  value *phase = ir_binary(g, FN_MOD, ir_cast(g, index, STOKER_INT64), period);
  return minimum(g, phase, subtract(g, plus(g, period, -repeat_ends), phase));
}

value *is_within(graph *g, value *index, dim size) {
  return both(g, at_most(g, number_like(g, index, 0), index), less(g, index, dim_like(g, index, size)));
}

value *pick(graph *g, value *x, int axis, int64_t position) {
  ir_require_at_least(g, dim_of(x, axis), ir_dim(g, position + 1), "the length of an axis");
  return ir_slice_axis(g, x, axis, ir_dim(g, position), ir_dim(g, 1));
}

value *gather_axes(graph *g, value *x, value *const *indices) {
  for (int axis = 0; axis < rank_of(x);) {
    value *some[3];
    axis_set axes = 0;
    for (int count = 0; axis < rank_of(x) && count < COUNT_OF(some); axis++) {
      if (!indices[axis]) continue;
      some[count++] = indices[axis];
      axes |= AXIS(axis);
    }
    if (axes) x = ir_gather(g, x, axes, some);
  }
  return x;
}

value *mean_over(graph *g, value *x, axis_set axes) {
  dim count = ir_dim(g, 1);
  for (int axis = 0; axis < rank_of(x); axis++)
    if (HAS_AXIS(axes, axis)) count = dim_mul(count, dim_of(x, axis));
  const bool real = type_is_float(element_of(x));
  value *wide = real || type_bits(element_of(x)) == 64 ? widen(g, x) : ir_cast(g, x, STOKER_INT64);
  value *sum = ir_reduce(g, COMBINE_SUM, wide, axes), *divisor = dim_like(g, sum, dim_max(count, ir_dim(g, 1)));
  value *mean = real ? multiply(g, sum, divide(g, number_like(g, sum, 1), divisor)) : divide(g, sum, divisor);
  return ir_cast(g, mean, element_of(x));
}

value *squeeze_axes(graph *g, value *x, axis_set axes) {
  for (int axis = rank_of(x) - 1; axis >= 0; axis--)
    if (HAS_AXIS(axes, axis)) x = ir_squeeze(g, x, axis);
  return x;
}

value *repeat_elements(graph *g, value *x, int axis, dim repeats) {
  value *spread = ir_broadcast(g, ir_unsqueeze(g, x, axis + 1), shape_insert(shape_of(x), axis + 1, repeats));
  return merge_axes(g, spread, axis, axis + 2);
}

value *split_axis(graph *g, value *x, int axis, dim outer) {
  const dim inner = dim_div(dim_of(x, axis), outer);
  ir_require_equal(g, dim_of(x, axis), dim_mul(outer, inner), "the length of an axis that is split into equal parts");
  return ir_reshape(g, x, shape_insert(shape_with(shape_of(x), axis, inner), axis, outer));
}

value *merge_axes(graph *g, value *x, int first, int end) {
  shape to = shape_of(x);
  for (int axis = first; axis < end; axis++) to = shape_remove(to, first);
  return ir_reshape(g, x, shape_insert(to, first, shape_product(g->module->dims, &x->type.shape, first, end)));
}

static value *one_for_each(graph *g, value *list, const value *x, int axis) {
  return ir_broadcast(g, ir_along(g, ir_cast(g, list, element_of(x)), axis, rank_of(x)), shape_of(x));
}

value *scale_and_shift(graph *g, value *x, int axis, value *scale, value *bias) {
  if (scale) x = multiply(g, x, one_for_each(g, scale, x, axis));
  return bias ? add(g, x, one_for_each(g, bias, x, axis)) : x;
}

// A vector is a matrix of one row on the left, or one column on the right, and that axis is dropped again.
value *matrix_product(graph *g, value *a, value *b) {
  const bool row = rank_of(a) == 1, column = rank_of(b) == 1;
  value *product = ir_matmul(g, row ? ir_unsqueeze(g, a, 0) : a, column ? ir_unsqueeze(g, b, 1) : b);
  if (row) product = ir_squeeze(g, product, rank_of(product) - 2);
  return column ? ir_squeeze(g, product, rank_of(product) - 1) : product;
}
