#include "passes/weights.h"

#include <math.h>

#include "graph/bulk.h"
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

static magnitudes measure_elements(arena *scratch, const recipe *made) {
  tensor whole = made->result;
  whole.data = (void *)recipe_elements(scratch, made, &(recipe_context){0});
  return bulk_magnitudes(&whole);
}

// What is only joined is measured where it lies.
static magnitudes measure(const recipe *made) {
  magnitudes found = {0, true};
  if (made->kind != RECIPE_OP || made->apply.op != OP_CONCAT) {
    IN_SCRATCH(scratch, found = measure_elements(scratch, made));
    return found;
  }
  EACH (part, made->inputs) {
    const magnitudes own = measure(part);
    found = (magnitudes){fmax(found.largest, own.largest), found.all_finite && own.all_finite};
  }
  return found;
}

double weights_magnitude(module *module, value *x) {
  return element_of(x) == STOKER_FLOAT8_E4M3FN ? type_largest(element_of(x)) : measure(value_recipe(module, x)).largest;
}

bool weights_are_finite(module *module, value *x) { return measure(value_recipe(module, x)).all_finite; }
