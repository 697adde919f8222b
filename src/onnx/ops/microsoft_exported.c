// ONNX Runtime's operators that exporters write where ONNX has, or had, none of its own.
#include "onnx/compose.h"
#include "onnx/ops/taps.h"

static value *expand_dims(call *c) { return STANDARD(c, "Unsqueeze", NO_SETTINGS, input(c, 0), input(c, 1)); }
static value *embedding(call *c) { return ir_take(c->g, input_of_rank(c, 0, 1), 0, input(c, 1)); }

static value *range(call *c) {
  value *delta = optional_input(c, 2) ? input(c, 2) : number_like(c->g, input(c, 0), 1);
  return STANDARD(c, "Range", NO_SETTINGS, input(c, 0), input(c, 1), delta);
}

static value *unique(call *c) {
  value **found =
      standard_outputs(c, "Unique", with_integer(c, NO_SETTINGS, "sorted", 0), (value *[]){input(c, 0)}, 1, 4);
  set_output(c, 1, found[2]);
  set_output(c, 2, found[3]);
  return found[0];
}

static value *matmul_integer16(call *c) {
  graph *g = c->g;
  const bool is_unsigned = element_of(input(c, 0)) == STOKER_UINT16 && element_of(input(c, 1)) == STOKER_UINT16;
  value *y = matrix_product(g, ir_cast(g, input(c, 0), STOKER_INT32), ir_cast(g, input(c, 1), STOKER_INT32));
  return is_unsigned ? ir_cast(g, y, STOKER_UINT32) : y;
}

// The windows' elements lie along a new last axis.
static value *unfold(call *c) {
  graph *g = c->g;
  value *x = input_of_rank(c, 0, 1);
  const int axis = normalise_axis(integer_attribute(c, "dim", -1), rank_of(x));
  const int64_t size = positive_attribute(c, "size", 0), step = positive_attribute(c, "step", 1);
  ir_require_at_least(g, dim_of(x, axis), ir_dim(g, size), "the length of the axis");
  const dim count = dim_plus(dim_over(dim_plus(dim_of(x, axis), -size), step), 1);
  value *starts = times(g, positions(g, STOKER_INT64, count, 0, 2), (double)step);
  return ir_move_axis(g, ir_take(g, x, axis, add(g, starts, ir_iota(g, ir_dim(g, size)))), axis + 1, rank_of(x));
}

// From the differences themselves: a^2 + b^2 - 2ab would lose the distance between points that are close.
static value *distances(call *c) {
  graph *g = c->g;
  value *a = input(c, 0), *b = input(c, 1);
  ir_require_rank(a, 2, "A");
  ir_require_rank(b, 2, "B");
  ir_require_equal(g, dim_of(b, 1), dim_of(a, 1), "the length of a row of B");
  value *sums = ir_squeeze(g, ir_reduce(g, COMBINE_SUM, square(g, subtract(g, ir_unsqueeze(g, a, 1), b)), AXIS(2)), 2);
  return CHOICE(c, "metric", "sqeuclidean", "euclidean") ? ir_unary(g, FN_SQRT, sums) : sums;
}

// ---- TensorFlow's crop_and_resize ----

// Where the samples of [box, channel, row, column] lie along axis 2 or 3. Boxes are top, left, bottom and right, from
// 0 at the first pixel to 1 at the last.
static value *crop_positions(graph *g, value *boxes, int axis, dim length, dim count) {
  value *first = ir_along(g, pick(g, boxes, 1, axis - 2), 0, 4), *last = ir_along(g, pick(g, boxes, 1, axis), 0, 4);
  value *span = dim_like(g, boxes, dim_plus(length, -1)), *gaps = dim_like(g, boxes, dim_plus(count, -1));
  value *step = divide(g, multiply(g, subtract(g, last, first), span), gaps);
  value *sample = positions(g, element_of(boxes), count, axis, 4);
  value *spread = ir_select(g, equal(g, sample, gaps), multiply(g, last, span),
                            add(g, multiply(g, first, span), multiply(g, sample, step)));
  return ir_select(g, less(g, number_like(g, gaps, 0), gaps), spread,
                   multiply(g, times(g, add(g, first, last), 0.5), span));
}

static value *crop_and_resize(call *c) {
  graph *g = c->g;
  value *x = input(c, 0), *boxes = widen(g, input(c, 1)), *inside = ir_integer(g, STOKER_BOOL, 1);
  const shape size = shape_operand(c, "crop_size", 3);
  const bool nearest = CHOICE(c, "mode", "bilinear", "nearest");
  ir_require_rank(x, 4, "the input");
  ir_require_rank(boxes, 2, "the tensor of boxes");
  if (size.rank != 2) fail_invalid_model("'crop_size' must have 2 entries");
  taps per_axis[4] = {{.count = 1, .index = {ir_along(g, input(c, 2), 0, 4)}}};
  for (int axis = 2; axis < 4; axis++) {
    value *position = crop_positions(g, boxes, axis, dim_of(x, axis), size.dims[axis - 2]);
    inside = both(g, inside,
                  both(g, at_most(g, number_like(g, position, 0), position),
                       at_most(g, position, dim_like(g, position, dim_plus(dim_of(x, axis), -1)))));
    const taps near = nearest ? (taps){.count = 1, .index = {ir_unary(g, FN_FLOOR, plus(g, position, 0.5))}}
                              : linear_taps(g, position);
    per_axis[axis] = confine_taps(g, near, dim_of(x, axis), OUTSIDE_EDGE);
  }
  value *y = ir_cast(g, blend_taps(g, x, per_axis, FN_ADD), element_of(x));
  return ir_select(g, inside, y, number_like(g, y, float_attribute(c, "extrapolation_value", 0)));
}

static const operator_entry entries[] = {
    {"CDist", distances, 0},          {"CropAndResize", crop_and_resize, 0},
    {"ExpandDims", expand_dims, 0},   {"GatherND", as_standard, 0},
    {"GridSample", as_standard, 0},   {"MatMulInteger16", matmul_integer16, 0},
    {"Pad", as_standard, 0},          {"Range", range, 0},
    {"TorchEmbedding", embedding, 0}, {"Trilu", as_standard, 0},
    {"UnfoldTensor", unfold, 0},      {"Unique", unique, 0},
};
OPERATOR_FAMILY(microsoft_exported, "com.microsoft", entries);
