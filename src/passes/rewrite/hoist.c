// Moves maps above reshapes, transposes and concats, so that they join the epilogue of the skeleton before them.
// So does a small max-pool of a concat, which a back end can then run in each part's kernel.
#include "base/size.h"
#include "passes/match.h"
#include "passes/passes.h"

// A map rises past this many rearrangements at most, which keeps a long chain of them linear.
enum { MOST_MOVES = 4 };

// The last skeleton that a value waits for.
typedef struct anchor {
  int turn;
  bool in_reach;  // only its epilogue, and then reshapes and transposes, lie between
  int moves;
  bool channels_last;
} anchor;

typedef struct hoister {
  arena *arena;
  VEC(anchor) anchors;  // by value
  int turn;
} hoister;

static anchor *anchor_of(hoister *state, const value *x) {
  while (state->anchors.count <= x->id) PUSH(state->arena, state->anchors, (anchor){0});
  return &state->anchors.items[x->id];
}

static anchor find_anchor(hoister *state, const node *node) {
  if (op_is_skeleton(node->op) || node->op == OP_CONCAT || node->op == OP_PAD)
    return (anchor){++state->turn, takes_epilogue(node), 0, node->op == OP_CONV || node->op == OP_POOL};
  anchor latest = {0};
  EACH (operand, node->inputs) {
    const anchor other = *anchor_of(state, operand);
    if (other.turn > latest.turn) latest = other;
    if (other.turn == latest.turn) latest.in_reach &= other.in_reach;
  }
  latest.in_reach &= node->op == OP_MAP || (is_rearrangement(node) && ++latest.moves <= MOST_MOVES);
  latest.channels_last &= node->op == OP_MAP;
  return latest;
}

static bool same_rearrangement(const node *a, const node *b) {
  const size_t size = (size_t)rank_of(result_of(a)) * sizeof(int);
  return b && a->op == b->op && shape_equal(&input_of(a, 0)->type.shape, &input_of(b, 0)->type.shape) &&
         (a->op == OP_RESHAPE || !memcmp(a->as.transpose.permutation, b->as.transpose.permutation, size));
}

// Whether `x` could be read where it is likely to lie, from above all the rearrangements that end in `move`.
static bool can_follow(hoister *state, const graph *g, value *x, const node *move) {
  const value *root = movement_root(x);
  const axis_order order =
      order_innermost(rank_of(root), anchor_of(state, root)->channels_last ? 1 : rank_of(root) - 1);
  dim count;
  view strides = view_laid_out(g->module->dims, element_of(x), shape_of(root), order, 1, &count);
  bool readable = view_follow(&strides, root, x);
  for (; readable && is_rearrangement(move); move = input_of(move, 0)->producer) readable = view_undo(&strides, move);
  return readable || x->is_constant;
}

static value *hoist_over_rearrangement(hoister *state, graph *g, const node *map, anchor latest) {
  const node *move = NULL;
  EACH (operand, map->inputs) {
    if (anchor_of(state, operand)->turn != latest.turn) continue;
    if (!move) move = operand->producer;
    if (!is_rearrangement(move) || !same_rearrangement(move, operand->producer) || operand->owner != g) return NULL;
  }
  value *operands[3];
  for (int i = 0; i < map->inputs.count; i++) {
    value *operand = input_of(map, i);
    if (anchor_of(state, operand)->turn != latest.turn && !can_follow(state, g, operand, move)) return NULL;
    operands[i] = undo_rearrangement(g, move, operand);
  }
  value *hoisted = rebuild(g, map, operands, shape_of(input_of(move, 0)));
  return move->op == OP_RESHAPE ? ir_reshape(g, hoisted, shape_of(result_of(map)))
                                : ir_transpose(g, hoisted, move->as.transpose.permutation);
}

// Applies a map of a concat and constants to each part, where every part then absorbs it.
static value *hoist_over_concat(hoister *state, graph *g, const node *map) {
  const node *concat = NULL;
  int uses = 0;
  EACH (operand, map->inputs) {
    if (unbroadcast(operand)->is_constant) continue;
    if (!made_by(operand, OP_CONCAT) || (concat && concat != operand->producer)) return NULL;
    concat = operand->producer;
    uses++;
  }
  if (!concat || result_of(concat)->use_count != uses || result_of(concat)->owner != g) return NULL;
  const int axis = concat->as.concat.axis;
  EACH (part, concat->inputs) {
    const bool absorbs = unbroadcast(part)->is_constant || (anchor_of(state, part)->in_reach && is_private(g, part));
    const shape expected = shape_with(shape_of(result_of(concat)), axis, dim_of(part, axis));
    if (!absorbs || !shape_equal(&expected, &part->type.shape)) return NULL;
  }

  value_list parts = {0};
  dim start = ir_dim(g, 0);
  EACH (part, concat->inputs) {
    value *operands[3];
    for (int i = 0; i < map->inputs.count; i++) {
      value *whole = input_of(map, i);
      operands[i] = whole->producer == concat ? part : ir_slice_axis(g, whole, axis, start, dim_of(part, axis));
    }
    PUSH(state->arena, parts, rebuild(g, map, operands, shape_of(part)));
    start = dim_add(start, dim_of(part, axis));
  }
  return ir_concat(g, parts.items, parts.count, axis);
}

// Pools each part of a concat of channels, where each comes from a convolution or a pool.
static value *hoist_pool(hoister *state, graph *g, const node *pool) {
  const node *concat = is_private(g, input_of(pool, 0)) ? made_by(input_of(pool, 0), OP_CONCAT) : NULL;
  if (!concat || concat->as.concat.axis != 1 || !is_halving_pool(pool) || !type_is_float(element_of(result_of(pool))))
    return NULL;
  value_list parts = {0};
  EACH (part, concat->inputs) {
    const anchor source = *anchor_of(state, part);
    if (!source.in_reach || !source.channels_last) return NULL;
    PUSH(state->arena, parts, rebuild(g, pool, &part, shape_with(shape_of(result_of(pool)), 1, dim_of(part, 1))));
  }
  return ir_concat(g, parts.items, parts.count, 1);
}

static value *hoist_node(graph *g, node *current, void *context) {
  hoister *state = context;
  const anchor latest = find_anchor(state, current);
  *anchor_of(state, result_of(current)) = latest;
  if (current->op == OP_POOL) return hoist_pool(state, g, current);
  if (current->op != OP_MAP) return NULL;
  // If this one stays below a rearrangement, so must those after it.
  anchor_of(state, result_of(current))->in_reach &= !latest.moves;
  return latest.in_reach ? hoist_over_rearrangement(state, g, current, latest) : hoist_over_concat(state, g, current);
}

int hoist_maps(module *module) {
  hoister state = {.arena = arena_create(module->arena)};
  const int changes = rewrite(module, hoist_node, &state);
  arena_destroy(state.arena);
  return changes;
}
