#include "graph/assume.h"

bool ir_is_known_from_inputs(const graph *g, dim size) {
  const assumptions *known = g->module->assumptions;
  return !known || size->symbol_limit <= known->places.count;
}

bool ir_assume(graph *g, dim condition) {
  const assumptions *known = g->module->assumptions;
  return (dim_is_constant(condition) || !known || !known->closed) && ir_assume_after_import(g, condition);
}

bool ir_assume_after_import(graph *g, dim condition) {
  assumptions *known = g->module->assumptions;
  if (dim_is_constant(condition)) return condition->value;
  if (!known || !ir_is_known_from_inputs(g, condition) || condition->extent > LONGEST_CONDITION) return false;

  arena *arena = g->module->arena;
  const bool holds = !known->example.count || dim_evaluate(condition, known->example.items);
  const uintptr_t key = (uintptr_t)condition;
  void **met = table_at(&known->decided, &key, sizeof key);
  if (holds && !*met) guard_require(arena, &known->held, condition, known->places.items);
  if (!holds && !known->exception.count)
    guard_require(arena, &known->exception, dim_plus(dim_times(condition, -1), 1), known->places.items);
  *met = known;
  return holds;
}
