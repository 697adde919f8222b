// Operators that read or write at positions given by a tensor.
#include "onnx/formula.h"
#include "onnx/ops/positions.h"

static value *gather(call *c) {
  value *x = input(c, 0), *indices = input(c, 1);
  const int axis = axis_attribute(c, 0, rank_of(x));
  check_positions(c->g, indices, dim_of(x, axis));
  return ir_take(c->g, x, axis, indices);
}

// The indices may be smaller than x along the other axes too.
static value *gather_elements(call *c) {
  graph *g = c->g;
  value *x = input(c, 0), *indices = input(c, 1);
  const int axis = axis_attribute(c, 0, rank_of(x));
  ir_require_rank(indices, rank_of(x), "the tensor of indices");
  for (int i = 0; i < rank_of(x); i++) {
    if (i == axis) continue;
    ir_require_at_most(g, dim_of(indices, i), dim_of(x, i), "a size of the indices");
    x = ir_slice_axis(g, x, i, ir_dim(g, 0), dim_of(indices, i));
  }
  return ir_gather(g, x, AXIS(axis), &indices);
}

static int coordinate_count(call *c, const value *indices, int most) {
  const int64_t count = require_size(c, dim_of(indices, rank_of(indices) - 1));
  if (count < 1 || count > most) fail_invalid_model("an index must have from 1 to %d coordinates", most);
  return (int)count;
}

// Rows of coordinates into x's axes from `first` on, as positions within those axes merged. A coordinate out of range
// gives a position out of range.
static value *merge_coordinates(graph *g, value *indices, const value *x, int first, int count) {
  const int last = rank_of(indices) - 1;
  indices = ir_cast(g, indices, STOKER_INT64);
  if (count == 1) return ir_squeeze(g, indices, last);
  value *merged = NULL, *valid = NULL;
  for (int i = 0; i < count; i++) {
    const dim size = dim_of(x, first + i);
    value *coordinate = ir_squeeze(g, pick(g, indices, last, i), last), *length = ir_dim_value(g, size);
    coordinate = ir_select(g, is_negative(g, coordinate), add(g, coordinate, length), coordinate);
    valid = i ? both(g, valid, is_within(g, coordinate, size)) : is_within(g, coordinate, size);
    merged = i ? add(g, multiply(g, merged, length), coordinate) : coordinate;
  }
  return ir_select(g, valid, merged,
                   ir_dim_value(g, shape_product(g->module->dims, &x->type.shape, first, first + count)));
}

static value *gather_nd(call *c) {
  graph *g = c->g;
  value *x = input_of_rank(c, 0, 1), *indices = input_of_rank(c, 1, 1);
  const int batch = normalise_axis(integer_attribute(c, "batch_dims", 0), rank_of(indices));
  const int count = coordinate_count(c, indices, rank_of(x) - batch);
  value *rows = merge_coordinates(g, indices, x, batch, count);
  shape to = shape_of(rows);
  for (int axis = batch + count; axis < rank_of(x); axis++) to = shape_append(to, dim_of(x, axis));
  x = merge_axes(g, x, batch, batch + count);
  rows = merge_axes(g, rows, batch, rank_of(rows));
  while (rank_of(rows) < rank_of(x)) rows = ir_unsqueeze(g, rows, rank_of(rows));
  return ir_reshape(g, ir_gather(g, x, AXIS(batch), &rows), to);
}

static combiner scatter_combiner(call *c) {
  static const combiner combiners[] = {COMBINE_REPLACE, COMBINE_SUM, COMBINE_PRODUCT, COMBINE_MAX, COMBINE_MIN};
  return combiners[CHOICE(c, "reduction", "none", "add", "mul", "max", "min")];
}

static value *scatter_elements(call *c) {
  value *x = input(c, 0);
  return ir_scatter(c->g, scatter_combiner(c), x, axis_attribute(c, 0, rank_of(x)), input(c, 1), input(c, 2));
}

static value *scatter_nd(call *c) {
  graph *g = c->g;
  value *x = input_of_rank(c, 0, 1), *indices = input_of_rank(c, 1, 1);
  const int count = coordinate_count(c, indices, rank_of(x));
  value *table = merge_axes(g, x, 0, count), *rows = merge_coordinates(g, indices, x, 0, count);
  value *updates = ir_reshape(g, input(c, 2), shape_with(shape_of(table), 0, ir_count(g, rows)));
  return ir_reshape(g, ir_scatter(g, scatter_combiner(c), table, 0, ir_along(g, rows, 0, rank_of(table)), updates),
                    shape_of(x));
}

// Writes a run of positions into a cache, from each batch entry's own start.
static value *tensor_scatter(call *c) {
  graph *g = c->g;
  value *cache = input_of_rank(c, 0, 2), *update = input(c, 1), *starts = optional_input(c, 2);
  const int rank = rank_of(cache), axis = axis_attribute(c, -2, rank);
  ir_require_rank(update, rank, "the update");
  value *targets = positions(g, STOKER_INT64, dim_of(update, axis), axis, rank);
  if (starts) targets = add(g, targets, ir_along(g, starts, 0, rank));
  if (CHOICE(c, "mode", "linear", "circular"))
    targets = ir_binary(g, FN_MOD, targets, ir_dim_value(g, dim_of(cache, axis)));
  return ir_scatter(g, COMBINE_REPLACE, cache, axis, targets, update);
}

static value *reverse_sequence(call *c) {
  graph *g = c->g;
  value *x = input_of_rank(c, 0, 2);
  const int rank = rank_of(x), time = normalise_axis(integer_attribute(c, "time_axis", 0), 2);
  value *lengths = ir_along(g, input(c, 1), normalise_axis(integer_attribute(c, "batch_axis", 1), 2), rank);
  value *now = positions(g, STOKER_INT64, dim_of(x, time), time, rank);
  value *source = ir_select(g, less(g, now, lengths), subtract(g, plus(g, lengths, -1), now), now);
  return ir_gather(g, x, AXIS(time), &source);
}

static const operator_entry entries[] = {
    {"Gather", gather, 0},
    {"GatherElements", gather_elements, 0},
    {"GatherND", gather_nd, 0},
    {"ReverseSequence", reverse_sequence, 0},
    {"Scatter", scatter_elements, 0},
    {"ScatterElements", scatter_elements, 0},
    {"ScatterND", scatter_nd, 0},
    {"TensorScatter", tensor_scatter, 0},
};
OPERATOR_FAMILY(indexing, "", entries);
