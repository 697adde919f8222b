// Orders the nodes between host ops so that a result is used right after it is made: depth first, from the end.
//
// The operand with the longest history goes first, which keeps few tensors alive. The exception is a residual's
// shortcut: it goes after the main branch's first layer, which may share a kernel with the layer before, and before its
// last, which can then add it in its epilogue. So does a
// gate or a shift that is broadcast, an integer product's correction, and an attention's mask, so that nothing comes
// between the attention and its projections. For the same reason a 2x2 max-pool goes straight after what it reads.
#include "base/size.h"
#include "passes/match.h"
#include "passes/passes.h"

enum { LONGEST_BRANCH = 6 };

typedef enum progress { OUTSIDE, WAITING, USED, OPENED } progress;

// By value.
typedef struct history {
  int depth;           // the most skeletons on any path to it
  const node *newest;  // the last of them on that path
  progress progress;
  node *pool;  // that halves it, and goes straight after it
} history;

typedef struct task {
  node *node;
  bool operands_done;
} task;

typedef struct scheduler {
  arena *arena;
  history *histories;
  VEC(task) stack;
} scheduler;

static history *history_of(const scheduler *state, const value *x) { return &state->histories[x->id]; }

// If `side` is one skeleton past a point from which `main` is a few more, the first of those; else NULL.
static const node *branch_beside(const scheduler *state, const value *side, const value *main) {
  const node *shortcut = history_of(state, side)->newest, *layer = history_of(state, main)->newest;
  for (int i = 0; shortcut && layer && i < LONGEST_BRANCH; i++) {
    if (i && layer != shortcut && input_of(layer, 0) == input_of(shortcut, 0)) return layer;
    layer = history_of(state, input_of(layer, 0))->newest;
  }
  return NULL;
}

// Whether `side` is a broadcast of something that can be computed before main's last skeleton.
static bool is_side_input(const scheduler *state, const value *side, const value *main) {
  return made_by(side, OP_BROADCAST) && !side->is_constant && !made_by(main, OP_BROADCAST) &&
         history_of(state, side)->depth < history_of(state, main)->depth;
}

// Whether `side` comes of the row sums that correct an integer product for its weights' zero points.
static bool is_correction(const scheduler *state, const value *side, const value *main) {
  const history *sums = history_of(state, side), *product = history_of(state, main);
  return element_of(side) == STOKER_INT32 && sums->newest && sums->depth == product->depth &&
         sums->newest->op == OP_REDUCE && product->newest->op == OP_MATMUL;
}

static void push_operands(scheduler *state, const node *node) {
  const value *first = NULL;
  EACH (operand, node->inputs)
    if (!first || history_of(state, operand)->depth > history_of(state, first)->depth) first = operand;
  const struct node *branch = NULL;
  EACH (operand, node->inputs)
    if (node->op == OP_MAP && !branch && (branch = branch_beside(state, operand, first))) first = operand;
  EACH (operand, node->inputs)
    if (node->op == OP_MAP && (is_side_input(state, operand, first) || is_correction(state, operand, first)))
      first = operand;
  if (node->op == OP_ATTENTION && node->inputs.count > 3) first = input_of(node, 3);
  for (int i = node->inputs.count; first && i >= 0; i--) {
    // All of an attention's extras go first, so its operands are taken from the fourth on.
    const int turn = node->op == OP_ATTENTION ? (i + 2) % node->inputs.count : i - 1;
    const value *operand = i ? input_of(node, turn) : first;
    if (history_of(state, operand)->progress == USED)
      PUSH(state->arena, state->stack, (task){operand->producer, false});
  }
  if (branch && history_of(state, result_of(branch))->progress == USED)
    PUSH(state->arena, state->stack, (task){result_of(branch)->producer, false});
}

// Reorders nodes of which none is a host op but for checks.
static void schedule_run(scheduler *state, node **nodes, int count) {
  node **old = arena_copy(state->arena, nodes, (size_t)count * sizeof(node *));
  for (int i = 0; i < count; i++) {
    if (old[i]->op == OP_CHECK) {
      *nodes++ = old[i];
      continue;
    }
    history past = {0};
    EACH (operand, old[i]->inputs) {
      history *other = history_of(state, operand);
      if (other->depth > past.depth) past = *other;
      if (other->progress == WAITING) other->progress = USED;
    }
    const bool skeleton = op_is_skeleton(old[i]->op);
    *history_of(state, result_of(old[i])) =
        (history){.depth = past.depth + skeleton, .newest = skeleton ? old[i] : past.newest, .progress = WAITING};
    if (is_halving_pool(old[i])) history_of(state, input_of(old[i], 0))->pool = old[i];
  }

  for (int i = 0; i < count; i++) {
    if (old[i]->op == OP_CHECK || history_of(state, result_of(old[i]))->progress != WAITING) continue;
    PUSH(state->arena, state->stack, (task){old[i], false});
    while (state->stack.count) {
      const task next = state->stack.items[--state->stack.count];
      history *own = history_of(state, result_of(next.node));
      if (next.operands_done) *nodes++ = next.node;
      if (next.operands_done && own->pool) PUSH(state->arena, state->stack, (task){own->pool, false});
      if (own->progress == OPENED) continue;
      own->progress = OPENED;
      PUSH(state->arena, state->stack, (task){next.node, true});
      push_operands(state, next.node);
    }
  }
}

static void schedule_graph(scheduler *state, graph *g) {
  for (int first = 0, end = 0; end <= g->nodes.count; end++) {
    const node *barrier = end < g->nodes.count ? g->nodes.items[end] : NULL;
    if (barrier && !ends_segment(barrier)) continue;
    if (end > first) schedule_run(state, g->nodes.items + first, end - first);
    for (int i = 0; barrier && i < COUNT_OF(barrier->bodies) && barrier->bodies[i]; i++)
      schedule_graph(state, barrier->bodies[i]);
    first = end + 1;
  }
}

int order_for_locality(module *module) {
  remove_dead_nodes(module);
  scheduler state = {.arena = arena_create(module->arena)};
  state.histories = NEW_ARRAY(state.arena, history, module->value_count);
  schedule_graph(&state, module->main);
  arena_destroy(state.arena);
  return 0;
}
