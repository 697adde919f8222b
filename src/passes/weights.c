#include "passes/weights.h"

#include "passes/match.h"

bool weights_view(module *module, value *x, view *found) {
  const value *root = movement_root(x);
  *found = view_dense(module->dims, NULL, element_of(x), shape_of(root));
  return view_follow(found, root, x);
}

value *weights_evaluate(graph *g, value *x) { return ir_from_recipe(g, value_recipe(g->module, x)); }

value *weights_join(graph *g, value *const *parts, int count, int axis) {
  value_list here = {0};
  for (int i = 0; i < count; i++) PUSH(g->module->arena, here, weights_evaluate(g, parts[i]));
  return weights_evaluate(g, ir_concat(g, here.items, count, axis));
}

value *weights_scale(graph *g, value *weights, value *factors, int axis) {
  if (!weights_are_finite(g->module, factors)) return NULL;
  return weights_evaluate(g, ir_binary(g, FN_MUL, weights, ir_along(g, factors, axis, rank_of(weights))));
}

double weights_magnitude(module *module, value *x) {
  return element_of(x) == STOKER_FLOAT8_E4M3FN ? type_largest(element_of(x))
                                               : recipe_magnitudes(value_recipe(module, x)).largest;
}

bool weights_are_finite(module *module, value *x) { return recipe_magnitudes(value_recipe(module, x)).all_finite; }
