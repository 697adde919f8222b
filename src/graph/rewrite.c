#include "graph/rewrite.h"

static void follow_replacements(value_list *values) {
  for (int i = 0; i < values->count; i++)
    while (values->items[i]->replacement) values->items[i] = values->items[i]->replacement;
}

static void replace(value *old, value *with) {
  ASSERT(element_of(old) == element_of(with) && rank_of(old) == rank_of(with));
  old->replacement = with;
  // A value made by this rewrite takes the old one's place; one that existed gains its uses.
  with->only_user = with->use_count ? NULL : old->only_user;
  with->use_count += old->use_count;
  if (!with->name) with->name = old->name;
}

static int rewrite_graph(graph *g, rewrite_rule *rule, void *context) {
  const __typeof__(g->nodes) old = g->nodes;
  g->nodes = (__typeof__(old)){0};
  int replaced = 0;
  EACH (current, old) {
    follow_replacements(&current->inputs);
    for (int i = 0; i < COUNT_OF(current->bodies) && current->bodies[i]; i++)
      replaced += rewrite_graph(current->bodies[i], rule, context);

    g->module->origin = current->origin;
    value *with = rule(g, current, context);
    if (with && with != result_of(current)) replace(result_of(current), with);
    if (current->outputs.count && result_of(current)->replacement)
      replaced++;
    else
      PUSH(g->module->arena, g->nodes, current);
  }
  follow_replacements(&g->results);
  return replaced;
}

int rewrite(module *module, rewrite_rule *rule, void *context) {
  remove_dead_nodes(module);
  const int replaced = rewrite_graph(module->main, rule, context);
  remove_dead_nodes(module);
  return replaced;
}

static void forget_uses(graph *g) {
  EACH (parameter, g->parameters) parameter->use_count = 0;
  EACH (current, g->nodes) {
    EACH (output, current->outputs) output->use_count = 0;
    for (int i = 0; i < COUNT_OF(current->bodies) && current->bodies[i]; i++) forget_uses(current->bodies[i]);
  }
}

static void count_use(value *used, node *user) {
  used->only_user = !used->use_count++ || used->only_user == user ? user : NULL;
}

static bool is_needed(const node *candidate) {
  // Symbols are not values, so their uses are not counted: whatever binds one stays.
  bool needed = candidate->op == OP_CHECK || candidate->fresh_symbols.count;
  EACH (output, candidate->outputs) needed |= output->use_count > 0;
  return needed;
}

static void sweep(graph *g) {
  EACH (result, g->results) count_use(result, NULL);
  int first_kept = g->nodes.count;
  for (int at = g->nodes.count - 1; at >= 0; at--) {
    node *current = g->nodes.items[at];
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
