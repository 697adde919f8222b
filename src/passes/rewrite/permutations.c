// Turns a chain of rolls and window partitions into one gather of whole rows, which rides on the stage that reads it.
//
// Its table is what the same chain makes of the rows' numbers. A gather of a norm's result moves above the norm.
#include "passes/match.h"
#include "passes/passes.h"

enum { LONGEST_CHAIN = 12, LONGEST_RISE = 6, SHORTEST_ROW = 8, LARGEST_TABLE = 1 << 20 };

static dim row_length(const value *x) { return rank_of(x) > 1 ? dim_of(x, rank_of(x) - 1) : NULL; }

// The value whose slices a concat puts in another order, if nothing else reads them.
static value *rolled_value(const graph *g, const node *concat) {
  const int axis = concat->as.concat.axis;
  value *whole = NULL;
  EACH (part, concat->inputs) {
    const node *slice = is_private(g, part) ? made_by(part, OP_SLICE) : NULL;
    if (!slice || (whole && whole != input_of(slice, 0)) || node_has_dynamic_attributes(slice)) return NULL;
    whole = input_of(slice, 0);
    for (int i = 0; i < rank_of(part); i++)
      if (!dim_is(slice->as.slice.step[i], 1)) return NULL;
  }
  const bool across_rows = axis > 0 && axis < rank_of(whole) - 1;
  return across_rows && shape_equal(&whole->type.shape, &result_of(concat)->type.shape) ? whole : NULL;
}

// The table of a gather such as this pass makes.
static value *row_table(const node *gather) {
  value *table = gather->as.gather.axes == AXIS(1) ? match_per_channel(input_of(gather, 1), 1) : NULL;
  return table && rank_of(table) == 3 && dim_of(table, 1) == dim_of(result_of(gather), 1) ? table : NULL;
}

// What `move` takes its rows from, if all that it does is to move whole rows within each item of the batch.
static value *moved_value(const graph *g, const node *move) {
  if (!move || op_is_host(move->op) || !row_length(result_of(move))) return NULL;
  const int last = rank_of(result_of(move)) - 1;
  const int *order = move->as.transpose.permutation;
  switch (move->op) {
    case OP_RESHAPE: return row_length(input_of(move, 0)) == row_length(result_of(move)) ? input_of(move, 0) : NULL;
    case OP_TRANSPOSE: return !order[0] && order[last] == last ? input_of(move, 0) : NULL;
    case OP_CONCAT: return rolled_value(g, move);
    case OP_GATHER: return row_table(move) ? input_of(move, 0) : NULL;
    default: return NULL;
  }
}

typedef struct chain {
  const node *moves[LONGEST_CHAIN];  // the last one first
  int length, rolls, gathers, transposes;
  value *root;
} chain;

static chain trace_chain(const graph *g, const node *end) {
  chain found = {.root = result_of(end)};
  for (value *source; found.length < LONGEST_CHAIN && (source = moved_value(g, found.root->producer));) {
    const node *move = found.moves[found.length++] = found.root->producer;
    found.rolls += move->op == OP_CONCAT;
    found.gathers += move->op == OP_GATHER;
    found.transposes += move->op == OP_TRANSPOSE;
    found.root = source;
    if (source->owner != g || source->use_count != (move->op == OP_CONCAT ? move->inputs.count : 1)) break;
  }
  return found;
}

// The shape of the rows' numbers in one item of the batch. False unless that is static.
static bool numbers_shape(const value *x, dim batch, shape *found) {
  *found = shape_with(shape_with(shape_of(x), 0, dim_div(dim_of(x, 0), batch)), rank_of(x) - 1,
                      dim_constant(batch->table, 1));
  const int64_t count = shape_static_count(found);
  return dim_mul(found->dims[0], batch) == dim_of(x, 0) && count > 0 && count <= LARGEST_TABLE;
}

static value *replay(graph *g, const node *move, value *numbers, shape to) {
  if (move->op == OP_RESHAPE) return ir_reshape(g, numbers, to);
  if (move->op == OP_TRANSPOSE) return ir_transpose(g, numbers, move->as.transpose.permutation);
  if (move->op == OP_GATHER) return ir_gather(g, numbers, AXIS(1), (value *[]){row_table(move)});
  const int axis = move->as.concat.axis;
  value_list parts = {0};
  EACH (part, move->inputs)
    PUSH(g->module->arena, parts,
         ir_slice_axis(g, numbers, axis, part->producer->as.slice.start[axis], dim_of(part, axis)));
  return ir_concat(g, parts.items, parts.count, axis);
}

// For each row of one item of the chain's result, the root's row that it is; or NULL.
static value *make_table(graph *g, const chain *moves, dim batch) {
  shape to;
  if (!numbers_shape(moves->root, batch, &to)) return NULL;
  value *numbers = ir_reshape(g, ir_iota(g, shape_count(g->module->dims, &to)), to);
  for (int i = moves->length - 1; i >= 0; i--) {
    if (!numbers_shape(result_of(moves->moves[i]), batch, &to)) return NULL;
    numbers = replay(g, moves->moves[i], numbers, to);
  }
  return ir_cast(g, ir_along(g, numbers, 1, 3), STOKER_INT32);
}

// Whether `x` comes from a norm of its rows, through maps that treat all rows alike.
static bool is_normed(const graph *g, const value *x, int depth) {
  const node *maker = x->producer;
  if (!maker || !is_private(g, x) || depth == LONGEST_RISE) return false;
  if (maker->op == OP_NORM) return maker->as.norm.axes == AXIS(rank_of(x) - 1);
  if (maker->op != OP_MAP) return false;
  for (int i = 1; i < maker->inputs.count; i++)
    if (!match_per_channel(input_of(maker, i), rank_of(x) - 1)) return false;
  return is_normed(g, input_of(maker, 0), depth + 1);
}

// As [batch, rows, channels].
static value *take_rows(graph *g, value *x, value *table, dim batch, bool rises) {
  const dim channels = row_length(x);
  if (!rises) {
    const dim rows = dim_div(shape_product(g->module->dims, &x->type.shape, 0, rank_of(x) - 1), batch);
    return ir_gather(g, ir_reshape(g, x, SHAPE(batch, rows, channels)), AXIS(1), &table);
  }
  node maker = *x->producer;
  value *inputs[3] = {take_rows(g, input_of(&maker, 0), table, batch, maker.op == OP_MAP)};
  if (maker.op == OP_NORM) maker.as.norm.axes = AXIS(2);
  for (int i = 1; i < maker.inputs.count; i++)
    inputs[i] = ir_broadcast(g, ir_along(g, unbroadcast(input_of(&maker, i)), 2, 3), shape_of(inputs[0]));
  return rebuild(g, &maker, inputs, shape_of(inputs[0]));
}

static value *gather_chain(graph *g, node *end, void *context) {
  (void)context;
  const value *result = result_of(end);
  if (result->is_constant || !moved_value(g, end) || row_length(result)->low < SHORTEST_ROW ||
      moved_value(g, result->only_user) == result)
    return NULL;
  const chain moves = trace_chain(g, end);
  const bool normed = is_normed(g, moves.root, 0);
  // A window partition needs a copy. A transposition of heads, whose rows a reshape made, needs none.
  const bool partitions = moves.transposes && end->op == OP_RESHAPE && moves.moves[moves.length - 1]->op == OP_RESHAPE;
  const bool is_added = result->only_user && made_by_map(result_of(result->only_user), FN_ADD);
  if (!moves.rolls && moves.gathers < 2 && !(partitions && (normed || is_added || moves.gathers))) return NULL;

  dim batch = dim_of(moves.root, 0);
  value *table = make_table(g, &moves, batch);
  if (!table && (table = make_table(g, &moves, dim_of(result, 0)))) batch = dim_of(result, 0);
  if (!table && (table = make_table(g, &moves, ir_dim(g, 1)))) batch = ir_dim(g, 1);
  return table ? ir_reshape(g, take_rows(g, moves.root, table, batch, normed), shape_of(result)) : NULL;
}

int gather_permutations(module *module) { return rewrite(module, gather_chain, NULL); }
