#include "passes/fuse.h"

#include "base/size.h"

// Bounds on one expression, which keep generated code and recursion small.
enum { MOST_MEMBERS = 48, MOST_PENDING = 48 };

typedef struct fuser {
  arena *arena;
  fusion result;
  int *ready;         // by value: the turn after which it can be computed
  int *pending_size;  // by value: how many nodes a load of it would compute
  int turn;           // counts groups, concats and host ops
  int oldest_open;    // groups before this turn take no more members
} fuser;

static bool is_elementwise(const node *of) { return of->op == OP_MAP || of->op == OP_GATHER; }

// The group whose epilogue can compute `joiner`: the last that it waits for, provided it reads that group's values
// only at its own position.
static group *find_host(const fuser *state, const node *joiner, int latest) {
  group *host = NULL;
  for (int i = 0; i < joiner->inputs.count && latest >= state->oldest_open; i++) {
    const value *operand = input_of(joiner, i);
    if (state->ready[operand->id] != latest) continue;
    host = state->result.group_of[operand->id];
    if (!host || (joiner->op == OP_GATHER && !i)) return NULL;
  }
  if (!host || host->members.count == MOST_MEMBERS) return NULL;
  const op leader = host->members.items[0]->op;
  return leader == OP_SCATTER || leader == OP_SORT || leader == OP_NMS ? NULL : host;
}

// Whether loading `x` where it is used computes each element at most once.
static bool is_read_once(const value *x) {
  const node *user = x->only_user;
  if (!user || user->op == OP_BROADCAST) return false;
  return user->op < OP_RESHAPE || user->op > OP_SLICE || is_read_once(result_of(user));
}

static void add_member(fuser *state, group *to, node *member) {
  PUSH(state->arena, to->members, member);
  state->result.group_of[result_of(member)->id] = to;
}

static void fuse_graph(fuser *state, const graph *g);

static void fuse_node(fuser *state, node *current) {
  int latest = 0, size = is_elementwise(current);
  EACH (operand, current->inputs) {
    latest = MAX(latest, state->ready[operand->id]);
    size += state->pending_size[operand->id];
  }
  group *host = is_elementwise(current) ? find_host(state, current, latest) : NULL;

  if (host) {
    add_member(state, host, current);
  } else if (op_is_skeleton(current->op) ||
             (is_elementwise(current) && (size > MOST_PENDING || !is_read_once(result_of(current))))) {
    add_member(state, NEW(state->arena, group), current);
    latest = ++state->turn;
  } else if (current->op == OP_CONCAT) {
    latest = ++state->turn;
  } else if (op_is_host(current->op) && current->op != OP_CHECK) {
    for (int i = 0; i < COUNT_OF(current->bodies) && current->bodies[i]; i++) fuse_graph(state, current->bodies[i]);
    latest = state->oldest_open = ++state->turn;
  } else if (current->outputs.count) {
    state->pending_size[result_of(current)->id] = size;
  }

  EACH (output, current->outputs) state->ready[output->id] = latest;
  EACH (operand, current->inputs)
    state->result.escapes[operand->id] |= !host || state->result.group_of[operand->id] != host;
}

static void fuse_graph(fuser *state, const graph *g) {
  state->oldest_open = ++state->turn;
  EACH (current, g->nodes) fuse_node(state, current);
  EACH (result, g->results) state->result.escapes[result->id] = true;
}

fusion fuse(module *module) {
  arena *arena = module->arena;
  const int count = module->value_count;
  fuser state = {.arena = arena,
                 .result = {NEW_ARRAY(arena, group *, count), NEW_ARRAY(arena, bool, count)},
                 .ready = NEW_ARRAY(arena, int, count),
                 .pending_size = NEW_ARRAY(arena, int, count)};
  fuse_graph(&state, module->main);
  return state.result;
}
