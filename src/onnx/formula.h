// Shorthand that lets a lowering read like its formula, and steps that several families share.
#pragma once

#include "onnx/lower.h"

static inline value *add(graph *g, value *x, value *y) { return ir_binary(g, FN_ADD, x, y); }
static inline value *subtract(graph *g, value *x, value *y) { return ir_binary(g, FN_SUB, x, y); }
static inline value *multiply(graph *g, value *x, value *y) { return ir_binary(g, FN_MUL, x, y); }
static inline value *divide(graph *g, value *x, value *y) { return ir_binary(g, FN_DIV, x, y); }
static inline value *minimum(graph *g, value *x, value *y) { return ir_binary(g, FN_MIN, x, y); }
static inline value *maximum(graph *g, value *x, value *y) { return ir_binary(g, FN_MAX, x, y); }
static inline value *equal(graph *g, value *x, value *y) { return ir_binary(g, FN_EQUAL, x, y); }
static inline value *less(graph *g, value *x, value *y) { return ir_binary(g, FN_LESS, x, y); }
static inline value *at_most(graph *g, value *x, value *y) { return ir_binary(g, FN_LESS_EQUAL, x, y); }
static inline value *both(graph *g, value *x, value *y) { return ir_binary(g, FN_AND, x, y); }
static inline value *differs(graph *g, value *x, value *y) { return ir_unary(g, FN_NOT, equal(g, x, y)); }
static inline value *square(graph *g, value *x) { return multiply(g, x, x); }

// Scalars of x's type.
static inline value *number_like(graph *g, const value *x, double number) {
  return ir_number(g, element_of(x), number);
}
static inline value *dim_like(graph *g, const value *x, dim size) {
  return ir_cast(g, ir_dim_value(g, size), element_of(x));
}

static inline value *plus(graph *g, value *x, double y) { return y == 0 ? x : ir_binary_number(g, FN_ADD, x, y); }
static inline value *times(graph *g, value *x, double y) { return y == 1 ? x : ir_binary_number(g, FN_MUL, x, y); }
static inline value *one_minus(graph *g, value *x) { return subtract(g, number_like(g, x, 1), x); }
static inline value *is_negative(graph *g, value *x) { return ir_binary_number(g, FN_LESS, x, 0); }
static inline value *or_zero(graph *g, value *keep, value *x) { return ir_select(g, keep, x, number_like(g, x, 0)); }

static inline value *clamp(graph *g, value *x, double low, double high) {
  return ir_binary_number(g, FN_MIN, ir_binary_number(g, FN_MAX, x, low), high);
}

// A float narrower than FP32, as FP32, so that a formula of several steps rounds once.
value *widen(graph *g, value *x);
// 0, 1, 2, ... along `axis` of a tensor of the given rank.
value *positions(graph *g, stoker_type type, dim count, int axis, int rank);
// The nearest of 0..size-1 to an index, as INT64.
value *clamp_index(graph *g, value *index, dim size);
// An index folded back into 0..size-1, as INT64. With `repeat_ends`, -1 goes to 0, and otherwise to 1.
value *mirror_index(graph *g, value *index, dim size, bool repeat_ends);
// Whether an index is in 0..size-1.
value *is_within(graph *g, value *index, dim size);
// One position along an axis, which stays, with size 1.
value *pick(graph *g, value *x, int axis, int64_t position);
// Gathers along each axis for which `indices` has an entry that is not NULL. Each of them has x's rank.
value *gather_axes(graph *g, value *x, value *const *indices);
// Keeps `axes`, with size 1. The mean of nothing is 0, as in ONNX Runtime.
value *mean_over(graph *g, value *x, axis_set axes);
value *squeeze_axes(graph *g, value *x, axis_set axes);
// Repeats each element along `axis`, as 1 1 2 2 3 3.
value *repeat_elements(graph *g, value *x, int axis, dim repeats);
// Splits an axis in two, of which the outer has the given size.
value *split_axis(graph *g, value *x, int axis, dim outer);
// Makes one axis of those from `first` up to but not including `end`.
value *merge_axes(graph *g, value *x, int first, int end);
// x * scale + bias, with one of each for every position along `axis`. Either may be NULL.
value *scale_and_shift(graph *g, value *x, int axis, value *scale, value *bias);
// NumPy's matmul, in which an operand may be a vector.
value *matrix_product(graph *g, value *a, value *b);
