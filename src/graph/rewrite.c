#include "graph/rewrite.h"

// Rules see what they built, and what was built for that, to this depth. It makes any set of rules end.
enum { MOST_GENERATIONS = 48 };

typedef struct visit {
  node *node;
  int generation;
} visit;

typedef struct rewriter {
  arena *arena;
  rewrite_rule *rule;
  void *context;
  VEC(visit) agenda;   // a stack
  value_list changed;  // for change_uses
  int replaced;
} rewriter;

static bool is_needed(const node *candidate) {
  // Symbols are not values, so their uses are not counted: whatever binds one stays. So does a plugin that is
  // called for its effect alone.
  bool needed = candidate->op == OP_CHECK || candidate->fresh_symbols.count ||
                (candidate->op == OP_CUSTOM && !candidate->outputs.count);
  EACH (output, candidate->outputs) needed |= output->use_count > 0;
  return needed;
}

static value *latest(value *x) {
  while (x->replacement) x = x->replacement;
  return x;
}

static void follow_replacements(value_list *values) {
  for (int i = 0; i < values->count; i++) values->items[i] = latest(values->items[i]);
}

// Only a node that is itself used counts as a user, so a value that comes to life or dies takes its inputs along.
static void change_uses(rewriter *state, value *x, int by) {
  for (;;) {
    const bool was_used = x->use_count;
    x->use_count += by;
    if (was_used != (x->use_count > 0) && x->producer && !op_is_host(x->producer->op))
      EACH (input, x->producer->inputs) PUSH(state->arena, state->changed, latest(input));
    if (!state->changed.count) return;
    x = state->changed.items[--state->changed.count];
    by = by > 0 ? 1 : -1;
  }
}

static void replace(rewriter *state, value *old, value *with) {
  ASSERT(element_of(old) == element_of(with));
  old->replacement = with;
  if (!with->name) with->name = old->name;
  change_uses(state, with, old->use_count);
  change_uses(state, old, -old->use_count);
  state->replaced++;
}

static void rewrite_graph(rewriter *state, graph *g);

static void rewrite_node(rewriter *state, graph *g, visit current) {
  node *subject = current.node;
  follow_replacements(&subject->inputs);
  EACH (output, subject->outputs) output->owner = g;
  for (int i = 0; i < COUNT_OF(subject->bodies) && subject->bodies[i]; i++) rewrite_graph(state, subject->bodies[i]);

  const int first_built = g->nodes.count;
  g->module->origin = subject->origin;
  const bool eligible = !op_is_host(subject->op) && is_needed(subject) && current.generation < MOST_GENERATIONS;
  value *with = eligible ? state->rule(g, subject, state->context) : NULL;
  if (!with || with == result_of(subject) || !shape_equal(&with->type.shape, &result_of(subject)->type.shape)) {
    g->nodes.count = first_built;
    PUSH(g->module->arena, g->nodes, subject);
    return;
  }
  replace(state, result_of(subject), with);
  while (g->nodes.count > first_built)
    PUSH(state->arena, state->agenda, (visit){g->nodes.items[--g->nodes.count], current.generation + 1});
}

static void rewrite_graph(rewriter *state, graph *g) {
  const int floor = state->agenda.count;
  while (g->nodes.count) PUSH(state->arena, state->agenda, (visit){g->nodes.items[--g->nodes.count], 0});
  while (state->agenda.count > floor) rewrite_node(state, g, state->agenda.items[--state->agenda.count]);
  follow_replacements(&g->results);
}

int rewrite(module *module, rewrite_rule *rule, void *context) {
  remove_dead_nodes(module);
  rewriter state = {.arena = arena_create(module->arena), .rule = rule, .context = context};
  rewrite_graph(&state, module->main);
  arena_destroy(state.arena);
  if (state.replaced) remove_dead_nodes(module);
  return state.replaced;
}

static void adopt(graph *g, value *x) {
  x->use_count = 0;
  x->owner = g;
}

static void forget_uses(graph *g) {
  EACH (parameter, g->parameters) adopt(g, parameter);
  EACH (current, g->nodes) {
    EACH (output, current->outputs) adopt(g, output);
    for (int i = 0; i < COUNT_OF(current->bodies) && current->bodies[i]; i++) forget_uses(current->bodies[i]);
  }
}

static void count_use(value *used, node *user) {
  used->only_user = !used->use_count++ || used->only_user == user ? user : NULL;
}

static void sweep(graph *g) {
  EACH (result, g->results) count_use(result, NULL);
  int first_kept = g->nodes.count;
  for (int position = g->nodes.count - 1; position >= 0; position--) {
    node *current = g->nodes.items[position];
    if (!is_needed(current)) continue;
    EACH (input, current->inputs) count_use(input, current);
    for (int i = 0; i < COUNT_OF(current->bodies) && current->bodies[i]; i++) sweep(current->bodies[i]);
    g->nodes.items[--first_kept] = current;
  }
  if (!first_kept) return;
  g->nodes.items += first_kept;
  g->nodes.count -= first_kept;
  g->nodes.capacity -= first_kept;
}

void remove_dead_nodes(module *module) {
  forget_uses(module->main);
  sweep(module->main);
}
