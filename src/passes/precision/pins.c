#include "passes/precision/pins.h"

// `*` stands for any text. A leading `?` only says that the pattern need not match.
static bool matches(const char *pattern, const char *name) {
  pattern += *pattern == '?';
  const char *after_star = NULL, *resume = NULL;
  while (*name) {
    if (*pattern == '*') {
      after_star = ++pattern;
      resume = name;
    } else if (*pattern == *name) {
      pattern++, name++;
    } else if (after_star) {
      pattern = after_star;
      name = ++resume;
    } else {
      return false;
    }
  }
  return !pattern[strspn(pattern, "*")];
}

precision_pins pins_create(arena *arena, const pass_options *options) {
  precision_pins pins = {options, {.arena = arena}};
  for (int i = 0; i < options->raised_node_count; i++) *table_at_name(&pins.raised, options->raised_nodes[i]) = arena;
  return pins;
}

stoker_precision pinned_precision(const precision_pins *pins, const node *node) {
  const pass_options *options = pins->options;
  for (size_t i = options->node_precision_count; i-- > 0;)
    if (matches(options->node_precisions[i].pattern, node->origin->name)) return options->node_precisions[i].precision;
  return table_get_name(&pins->raised, node->origin->name) ? STOKER_PRECISION_FP32 : STOKER_PRECISION_DEFAULT;
}

static bool names_a_node(const graph *g, const char *pattern) {
  EACH (current, g->nodes) {
    if (matches(pattern, current->origin->name)) return true;
    for (int i = 0; i < COUNT_OF(current->bodies) && current->bodies[i]; i++)
      if (names_a_node(current->bodies[i], pattern)) return true;
  }
  return false;
}

void check_node_precisions(const module *module, const pass_options *options) {
  for (size_t i = 0; i < options->node_precision_count; i++)
    if (*options->node_precisions[i].pattern != '?' && !names_a_node(module->main, options->node_precisions[i].pattern))
      fail(STOKER_INVALID_ARGUMENT, "`stoker inspect` lists the nodes; * in a pattern stands for any text.",
           "a precision is pinned for '%s', but no node that computes anything has such a name",
           options->node_precisions[i].pattern);
}
