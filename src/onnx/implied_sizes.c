#include "onnx/implied_sizes.h"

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
    onnx_port *port = inputs.items[i];
    if (!type_is_tensor(&input->type) || rank_of(input) != port->dims.count) continue;
    // A batch that only works at one size is the model's fault, and the check that fails says so best.
    for (int axis = 1; axis < rank_of(input); axis++) {
      const dim size = dim_of(input, axis);
      if (size->kind != DIM_SYMBOL || implied[size->value] <= 0) continue;
      port->dims.items[axis] = (onnx_dim){implied[size->value], ""};
      any = true;
    }
  }
  return any;
}
