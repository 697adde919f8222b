#include "passes/lower/fuse.h"

#include "base/size.h"
#include "passes/match.h"

// Bounds on one expression, in nodes, which keep generated code and recursion small.
enum { LARGEST_EPILOGUE = 128, LARGEST_PENDING = 48, LARGEST_REPEATED = 24 };

typedef struct fuser {
  arena *arena;
  bool enabled;
  fusion result;
  int *ready;         // by value: the turn after which it can be computed
  int *pending_size;  // by value: how many nodes a load of it would pass through
  bool *costly;       // by value: a load of it would do more than arithmetic on integers
  int *last_layer;    // by value: the last skeleton that it waits for, counting from 1
  int turn;           // counts groups, concats and host ops
  int oldest_open;    // groups before this turn take no more members
} fuser;

// The group whose epilogue can compute `joiner`: the last that it waits for, provided it reads that group's values
// only at its own position.
static group *find_host(const fuser *state, const node *joiner, int latest, int size) {
  group *host = NULL;
  for (int i = 0; i < joiner->inputs.count && latest >= state->oldest_open; i++) {
    const value *operand = input_of(joiner, i);
    if (state->ready[operand->id] != latest) continue;
    host = state->result.group_of[operand->id];
    if (!host || (joiner->op == OP_GATHER && !i)) return NULL;
  }
  if (!host || host->size + size > LARGEST_EPILOGUE) return NULL;
  const node *leader = host->members.items[0];
  return op_is_skeleton(leader->op) && !takes_epilogue(leader) ? NULL : host;
}

// Whether computing `x` where it is used computes each element at most once.
static bool is_read_once(const value *x) {
  const graph *owner = x->owner;
  while (is_restriding(x->only_user) && x->only_user->op != OP_BROADCAST) x = result_of(x->only_user);
  const node *user = x->only_user;
  return user && user->op != OP_BROADCAST && (op_is_host(user->op) || result_of(user)->owner == owner);
}

static void add_member(fuser *state, group *to, node *member, int size) {
  PUSH(state->arena, to->members, member);
  to->size += size;
  state->result.group_of[result_of(member)->id] = to;
}

static bool is_costly(const fuser *state, const node *node) {
  bool costly = node->op == OP_GATHER || (node->op == OP_MAP && node->as.map >= FN_DIV && node->as.map <= FN_POW);
  EACH (operand, node->inputs)
    costly |= state->costly[operand->id] || (node->op == OP_MAP && type_is_float(element_of(operand)));
  return costly || (node->op == OP_MAP && type_is_float(element_of(result_of(node))));
}

// Whether `node` adds a number to what is then broadcast into a map, as in x * (1 + scale).
static bool is_offset_for_map(const node *node, int size) {
  enum { FEW_NODES = 6 };
  if (node->op != OP_MAP || node->as.map != FN_ADD || size > FEW_NODES) return false;
  const value *x = result_of(node);
  while (is_restriding(x->only_user)) x = result_of(x->only_user);
  return x->only_user && x->only_user->op == OP_MAP && made_by(x, OP_BROADCAST) &&
         (unbroadcast(input_of(node, 0))->is_constant || unbroadcast(input_of(node, 1))->is_constant);
}

// A little arithmetic on indices and masks is cheaper to repeat than to launch.
static bool needs_group(const fuser *state, const node *node, int size) {
  if (!is_elementwise(node)) return op_is_skeleton(node->op) || (is_restriding(node) && size > LARGEST_PENDING);
  if (!state->enabled || size > LARGEST_PENDING) return true;
  if (is_offset_for_map(node, size) && !state->costly[input_of(node, 0)->id] && !state->costly[input_of(node, 1)->id])
    return false;
  return (size > LARGEST_REPEATED || is_costly(state, node)) && !is_read_once(result_of(node));
}

// Whether `node` starts to dequantize bytes for a later layer's epilogue, as on a residual's shortcut. That epilogue
// should load the bytes, and not the floats.
static bool widens_for_later(const fuser *state, const node *node) {
  const value *x = result_of(node);
  if (!made_by_map(x, FN_CAST) || type_bits(element_of(input_of(node, 0))) != 8 || !type_is_float(element_of(x)))
    return false;
  const int layer = state->last_layer[x->id];
  for (int steps = 0; steps < 3 && x->only_user && x->only_user->op == OP_MAP; steps++) {
    x = result_of(x->only_user);
    if (state->last_layer[x->id] > layer) return true;
  }
  return false;
}

// Whether `node` takes magnitudes for a reduction alone, which can do so as it loads what is stored anyway.
static bool serves_a_reduction(const node *node) {
  const value *x = result_of(node);
  if (!made_by_map(x, FN_ABS) || input_of(node, 0)->use_count < 2) return false;
  while (is_rearrangement(x->only_user)) x = result_of(x->only_user);
  return x->only_user && x->only_user->op == OP_REDUCE;
}

static void find_last_layers(fuser *state, const graph *g) {
  int count = 0;
  EACH (current, g->nodes) {
    int last = 0;
    EACH (operand, current->inputs) last = MAX(last, operand->owner == g ? state->last_layer[operand->id] : 0);
    if (op_is_skeleton(current->op)) last = ++count;
    EACH (output, current->outputs) state->last_layer[output->id] = last;
  }
}

static void fuse_graph(fuser *state, const graph *g);

static void fuse_node(fuser *state, node *current) {
  int latest = 0, size = 1;
  EACH (operand, current->inputs) {
    latest = MAX(latest, state->ready[operand->id]);
    size += state->pending_size[operand->id];
  }
  const bool may_join =
      state->enabled && is_elementwise(current) && !widens_for_later(state, current) && !serves_a_reduction(current);
  group *host = may_join ? find_host(state, current, latest, size) : NULL;

  if (host) {
    add_member(state, host, current, size);
  } else if (needs_group(state, current, size)) {
    add_member(state, NEW(state->arena, group), current, op_is_skeleton(current->op) ? 0 : size);
    latest = ++state->turn;
  } else if (current->op == OP_CONCAT) {
    latest = ++state->turn;
  } else if (ends_segment(current)) {
    for (int i = 0; i < COUNT_OF(current->bodies) && current->bodies[i]; i++) fuse_graph(state, current->bodies[i]);
    latest = state->oldest_open = ++state->turn;
  } else if (current->inputs.count) {
    state->pending_size[result_of(current)->id] = size;
    state->costly[result_of(current)->id] = is_costly(state, current);
  }

  EACH (output, current->outputs) state->ready[output->id] = latest;
  EACH (operand, current->inputs)
    state->result.escapes[operand->id] |= !host || state->result.group_of[operand->id] != host;
}

static void fuse_graph(fuser *state, const graph *g) {
  state->oldest_open = ++state->turn;
  find_last_layers(state, g);
  EACH (current, g->nodes) fuse_node(state, current);
  EACH (result, g->results) state->result.escapes[result->id] = true;
}

fusion fuse(module *module, bool enabled) {
  arena *arena = module->arena;
  const int count = module->value_count;
  fuser state = {.arena = arena,
                 .enabled = enabled,
                 .result = {NEW_ARRAY(arena, group *, count), NEW_ARRAY(arena, bool, count)},
                 .ready = NEW_ARRAY(arena, int, count),
                 .last_layer = NEW_ARRAY(arena, int, count),
                 .pending_size = NEW_ARRAY(arena, int, count),
                 .costly = NEW_ARRAY(arena, bool, count)};
  fuse_graph(&state, module->main);
  return state.result;
}
