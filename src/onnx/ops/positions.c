#include "onnx/ops/positions.h"

#include "graph/assume.h"
#include "graph/constant.h"
#include "graph/fraction.h"

enum { DEEPEST_SEARCH = 16 };

// The end of a count from some start.
typedef struct count {
  dim last;     // NULL where the indices are no count
  bool masked;  // it passes over padding, so it reaches `last` only where there is none
} count;

static dim single_number(graph *g, value *x) {
  while (is_rearrangement(x->producer) || made_by(x, OP_BROADCAST)) x = input_of(x->producer, 0);
  const dim *elements = value_is_small(x) && dim_is(ir_count(g, x), 1) ? value_dims(g->module, x) : NULL;
  return elements ? *elements : NULL;
}

static count find_count(graph *g, value *x, int depth);

static count count_through_map(graph *g, const node *map, int depth) {
  const function fn = map->as.map;
  if (fn == FN_CAST) return find_count(g, input_of(map, 0), depth);
  if (fn != FN_ADD && fn != FN_SUB && fn != FN_MUL && fn != FN_SELECT) return (count){0};
  for (int side = 0; side < (fn == FN_SUB ? 1 : 2); side++) {
    const int first = fn == FN_SELECT;
    const count found = find_count(g, input_of(map, first + side), depth);
    if (!found.last) continue;
    const dim number = single_number(g, input_of(map, first + !side));
    if (number && fn == FN_ADD) return (count){dim_add(found.last, number), found.masked};
    if (number && fn == FN_SUB) return (count){dim_sub(found.last, number), found.masked};
    if (number && fn == FN_MUL) return dim_is(number, 1) ? found : (count){0};
    if (found.masked && (fn == FN_MUL || fn == FN_SELECT)) return found;
  }
  return (count){0};
}

static count find_count(graph *g, value *x, int depth) {
  const node *maker = x->producer;
  if (!maker || !depth || !type_is_integer(element_of(x)) || type_bits(element_of(x)) < 32) return (count){0};
  if (maker->op == OP_IOTA) return (count){dim_plus(dim_of(x, 0), -1), false};
  if (maker->op == OP_PREFIX && maker->as.reduce.combiner == COMBINE_SUM)
    return (count){dim_of(x, __builtin_ctz(maker->as.reduce.axes)), true};
  if (maker->op == OP_MAP) return count_through_map(g, maker, depth - 1);
  if (!is_rearrangement(maker) && maker->op != OP_BROADCAST && maker->op != OP_SLICE) return (count){0};
  const count found = find_count(g, input_of(maker, 0), depth - 1);
  return maker->op != OP_SLICE || found.masked ? found : (count){0};
}

void check_positions(graph *g, value *indices, dim table_rows) {
  static const char subject[] = "the number of positions that are looked up";
  if (!rank_of(indices) || !dim_is_constant(table_rows)) return;
  const dim only = single_number(g, indices);
  const count found = only ? (count){only, false} : find_count(g, indices, DEEPEST_SEARCH);
  if (!found.last || dim_is_constant(found.last)) return;
  const dim needed = dim_mul(dim_plus(found.last, 1), dim_less(ir_dim(g, 0), ir_count(g, indices)));
  if (!found.masked)
    ir_require_at_most(g, needed, table_rows, subject);
  else if (ir_is_known_from_inputs(g, needed))
    graph_add_node(g, OP_CHECK, &(attributes){.check = {needed, dim_min(needed, table_rows), subject, true}}, NULL, 0);
}
