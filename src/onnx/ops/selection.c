// Operators that choose elements by their values.
#include "onnx/ops/selection.h"

#include "graph/build_control.h"
#include "onnx/importer.h"

// The narrower type, where it holds every position, halves the work.
static stoker_type counting_type(const graph *g, const value *mask) {
  return ir_count(g, mask)->high <= INT32_MAX ? STOKER_INT32 : STOKER_INT64;
}
static value *counts(graph *g, value *mask) { return ir_cast(g, mask, counting_type(g, mask)); }
static value *running_count(graph *g, value *mask) {
  return ir_cast(g, ir_prefix(g, COMBINE_SUM, counts(g, mask), 0), STOKER_INT64);
}

static dim count_of(graph *g, value *mask) {
  const int64_t most = MAX(MIN(dim_of(mask, 0)->high, DIM_LARGEST_SIZE), 1);
  return *ir_read_dims(g, ir_reduce(g, COMBINE_SUM, counts(g, mask), AXIS(0)), 0, most);
}

// Positions cost less to compute than to load, so a long run of them is not folded.
static value *unfolded_iota(graph *g, dim length) {
  value *position = ir_iota(g, length);
  if (made_by(position, OP_IOTA) && length->high > INT16_MAX) position->is_constant = false;
  return position;
}

// Moves the positions of the true elements to the front, and the others to the back.
value *true_positions(call *c, value *mask) {
  graph *g = c->g;
  const dim count = count_of(g, mask), length = dim_of(mask, 0);
  if (c->importer->request->is_for_cpu) return ir_sort(g, mask, 0, count, true);
  value *position = unfolded_iota(g, length), *so_far = running_count(g, mask);
  value *from_back = subtract(g, ir_dim_value(g, dim_plus(length, -1)), subtract(g, position, so_far));
  value *moved =
      ir_permute(g, position, ir_cast(g, ir_select(g, mask, plus(g, so_far, -1), from_back), counting_type(g, mask)));
  return ir_slice_axis(g, moved, 0, ir_dim(g, 0), count);
}

static value *flat(graph *g, value *x) { return ir_along(g, x, 0, 1); }

static value *non_zero(call *c) {
  graph *g = c->g;
  value *x = input(c, 0), *position = ir_unsqueeze(g, true_positions(c, flat(g, ir_cast(g, x, STOKER_BOOL))), 0);
  if (!rank_of(x)) return position;  // one row of zeros, as in ONNX Runtime
  value *rows[MAX_RANK];
  for (int axis = rank_of(x) - 1; axis >= 0; axis--) {
    value *length = ir_dim_value(g, dim_of(x, axis));
    rows[axis] = axis ? ir_binary(g, FN_MOD, position, length) : position;
    position = divide(g, position, length);
  }
  return ir_concat(g, rows, rank_of(x), 0);
}

static value *compress(call *c) {
  graph *g = c->g;
  value *x = attribute(c, "axis") ? input(c, 0) : flat(g, input(c, 0));
  return ir_take(g, x, axis_attribute(c, 0, rank_of(x)),
                 true_positions(c, flat(g, ir_cast(g, input(c, 1), STOKER_BOOL))));
}

static value *top_k(call *c) {
  graph *g = c->g;
  value *x = input(c, 0);
  const int axis = axis_attribute(c, -1, rank_of(x));
  const dim count = attribute(c, "k") ? ir_dim(g, positive_attribute(c, "k", 0)) : dim_input(c, 1, 0, DIM_LARGEST_SIZE);
  value *order = ir_sort(g, x, axis, count, integer_attribute(c, "largest", 1));
  set_output(c, 1, order);
  return in_order(g, x, axis, order);
}

// ---- Unique ----

static value *ascending(graph *g, value *list) { return ir_sort(g, list, 0, dim_of(list, 0), false); }

// Sorts by one more column, from the last to the first.
static turn_result order_by_column(void *rows, graph *g, value *turn, value *const *carried) {
  value *from_end = subtract(g, ir_integer(g, STOKER_INT64, -1), turn), *column = ir_take(g, rows, 1, from_end);
  turn_result result = {0};
  PUSH(g->module->arena, result.carried, in_order(g, carried[0], 0, ascending(g, in_order(g, column, 0, carried[0]))));
  return result;
}

// The stable dictionary order of the rows of a matrix.
static value *order_rows(graph *g, value *rows) {
  if (dim_is(dim_of(rows, 1), 1)) return ascending(g, flat(g, rows));
  value_list carried = {0};
  PUSH(g->module->arena, carried, ir_iota(g, dim_of(rows, 0)));
  return ir_loop(g, dim_of(rows, 1), carried, order_by_column, rows).items[0];
}

// Of each set of equals: where its first lies and how many it has. And the set that each element is in.
typedef struct grouping {
  value *firsts, *sizes, *group;
} grouping;

// The sets come in dictionary order.
static grouping group_by_sorting(call *c, value *rows) {
  graph *g = c->g;
  const dim length = dim_of(rows, 0);
  value *order = order_rows(g, rows);
  value *place = ir_iota(g, length), *before = in_order(g, order, 0, clamp_index(g, plus(g, place, -1), length));
  value *changes = counts(g, differs(g, ir_take(g, rows, 0, order), ir_take(g, rows, 0, before)));
  value *opens = ir_binary(g, FN_OR, ir_cast(g, flat(g, ir_reduce(g, COMBINE_SUM, changes, AXIS(1))), STOKER_BOOL),
                           ir_binary_number(g, FN_EQUAL, place, 0));

  value *starts = true_positions(c, opens), *firsts = in_order(g, order, 0, starts);
  value *bounds = ir_concat(g, (value *[]){starts, flat(g, ir_dim_value(g, length))}, 2, 0);
  value *sizes = subtract(g, ir_slice_axis(g, bounds, 0, ir_dim(g, 1), dim_of(starts, 0)), starts);
  return (grouping){firsts, sizes, ir_permute(g, plus(g, running_count(g, opens), -1), order)};
}

// The sets come in order of appearance.
static grouping group_by_hashing(graph *g, value *list) {
  const dim length = dim_of(list, 0);
  value *group = ir_distinct(g, list),
        *last = ir_binary_number(g, FN_MAX, ir_reduce(g, COMBINE_MAX, group, AXIS(0)), -1);
  const shape sets = SHAPE(*ir_read_dims(g, plus(g, last, 1), 0, MAX(MIN(length->high, DIM_LARGEST_SIZE), 1)));
  value *beyond = ir_broadcast(g, ir_dim_value(g, length), sets), *ones = ir_full(g, STOKER_INT64, SHAPE(length), 1);
  return (grouping){ir_scatter(g, COMBINE_MIN, beyond, 0, group, unfolded_iota(g, length)),
                    ir_scatter(g, COMBINE_SUM, ir_full(g, STOKER_INT64, sets, 0), 0, group, ones), group};
}

// Puts the sets in the order of a key for each.
static grouping order_groups(graph *g, grouping given, value *keys) {
  value *order = ascending(g, keys), *renumbered = ir_permute(g, ir_iota(g, dim_of(keys, 0)), order);
  return (grouping){in_order(g, given.firsts, 0, order), in_order(g, given.sizes, 0, order),
                    in_order(g, renumbered, 0, given.group)};
}

static value *unique(call *c) {
  graph *g = c->g;
  value *x = attribute(c, "axis") ? input(c, 0) : flat(g, input(c, 0));
  const int axis = axis_attribute(c, 0, rank_of(x));
  value *rows = merge_axes(g, ir_move_axis(g, x, axis, 0), 1, rank_of(x));
  const bool hashes = c->importer->request->is_for_cpu && dim_is(dim_of(rows, 1), 1);
  const bool sorted = integer_attribute(c, "sorted", 1);
  grouping found = hashes ? group_by_hashing(g, flat(g, rows)) : group_by_sorting(c, rows);
  if (sorted == hashes)
    found = order_groups(g, found, sorted ? in_order(g, flat(g, rows), 0, found.firsts) : found.firsts);
  set_output(c, 1, found.firsts);
  set_output(c, 2, found.group);
  set_output(c, 3, found.sizes);
  return ir_take(g, x, axis, found.firsts);
}

static const operator_entry entries[] = {
    {"Compress", compress, 0},
    {"NonZero", non_zero, 0},
    {"TopK", top_k, 0},
    {"Unique", unique, 0},
};
OPERATOR_FAMILY(selection, "", entries);
