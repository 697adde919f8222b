#include "onnx/ops/taps.h"

taps nearest_taps(graph *g, value *coordinate) {
  return (taps){.count = 1, .index = {ir_unary(g, FN_ROUND, coordinate)}};
}

taps linear_taps(graph *g, value *coordinate) {
  value *below = ir_unary(g, FN_FLOOR, coordinate), *fraction = subtract(g, coordinate, below);
  return (taps){.count = 2, .index = {below, plus(g, below, 1)}, .weight = {one_minus(g, fraction), fraction}};
}

value *cubic_weight(graph *g, value *distance, double a) {
  value *inner = plus(g, multiply(g, plus(g, times(g, distance, a + 2), -(a + 3)), square(g, distance)), 1);
  value *outer = times(g, multiply(g, plus(g, distance, -1), square(g, plus(g, distance, -2))), a);
  return ir_select(g, ir_binary_number(g, FN_LESS, distance, 1), inner,
                   or_zero(g, ir_binary_number(g, FN_LESS, distance, 2), outer));
}

taps cubic_taps(graph *g, value *coordinate, double a) {
  value *below = ir_unary(g, FN_FLOOR, coordinate);
  taps result = {.count = 4};
  for (int i = 0; i < result.count; i++) {
    result.index[i] = plus(g, below, i - 1);
    result.weight[i] = cubic_weight(g, ir_unary(g, FN_ABS, subtract(g, result.index[i], coordinate)), a);
  }
  return result;
}

taps confine_taps(graph *g, taps subject, dim length, outside outside) {
  for (int i = 0; i < subject.count; i++) {
    value *index = subject.index[i];
    if (outside == OUTSIDE_ZEROS) subject.inside[i] = is_within(g, index, length);
    subject.index[i] = outside <= OUTSIDE_EDGE ? clamp_index(g, index, length)
                                               : mirror_index(g, index, length, outside == OUTSIDE_MIRROR_AT_EDGES);
  }
  return subject;
}

// `chosen` holds an index for each axis before `axis` that has taps.
static value *blend_from(graph *g, value *x, const taps *per_axis, function fn, int axis, value **chosen) {
  while (axis < rank_of(x) && !per_axis[axis].count) axis++;
  if (axis == rank_of(x)) return widen(g, gather_axes(g, x, chosen));
  value *total = NULL;
  for (int i = 0; i < per_axis[axis].count; i++) {
    chosen[axis] = per_axis[axis].index[i];
    value *part = blend_from(g, x, per_axis, fn, axis + 1, chosen), *weight = per_axis[axis].weight[i];
    if (weight) part = multiply(g, part, ir_cast(g, weight, element_of(part)));
    if (per_axis[axis].inside[i]) part = or_zero(g, per_axis[axis].inside[i], part);
    total = total ? ir_binary(g, fn, total, part) : part;
  }
  return total;
}

value *blend_taps(graph *g, value *x, const taps *per_axis, function fn) {
  return blend_from(g, x, per_axis, fn, 0, (value *[MAX_RANK]){0});
}
