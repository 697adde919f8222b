#include "engine/implied_sizes.h"

bool fix_implied_sizes(arena *arena, port_list inputs, const graph *main) {
  int64_t *implied = NEW_ARRAY(arena, int64_t, main->module->dims->symbols.count);
  EACH (current, main->nodes)
    for (int i = 0; current->op == OP_CHECK && i < 2; i++) {
      const dim sides[] = {current->as.check.found, current->as.check.expected};
      if (sides[i]->kind == DIM_SYMBOL && dim_is_constant(sides[!i])) implied[sides[i]->value] = sides[!i]->value;
    }

  bool any = false;
  for (int i = 0; i < inputs.count && i < main->parameters.count; i++) {
    const value *input = main->parameters.items[i];
    int64_t *sizes = NEW_ARRAY(arena, int64_t, MAX_RANK);
    bool found = false;
    for (int axis = 0; type_is_tensor(&input->type) && axis < rank_of(input); axis++) {
      // A batch that only works at one size is the model's fault, and the check that fails says so best.
      const dim size = dim_of(input, axis);
      sizes[axis] = axis && size->kind == DIM_SYMBOL && implied[size->value] > 0 ? implied[size->value] : -1;
      found |= sizes[axis] > 0;
    }
    if (found) fix_port_sizes(arena, inputs.items[i], rank_of(input), sizes);
    any |= found;
  }
  return any;
}
