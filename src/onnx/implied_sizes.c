#include "onnx/implied_sizes.h"

// What the graph requires may then be just what suits the default.
static bool has_default_of_any_size(port_list parameters, int ordinary) {
  for (int i = ordinary; i < parameters.count; i++) {
    if (!parameters.items[i]->has_shape) return true;
    EACH (declared, parameters.items[i]->dims)
      if (declared.size < 0) return true;
  }
  return false;
}

implied_list find_implied_sizes(arena *arena, const import_request *request, const graph *main) {
  implied_list found = {0};
  const port_list inputs = onnx_inputs(arena, request->model);
  if (has_default_of_any_size(onnx_parameters(arena, request->model), inputs.count)) return found;
  int64_t *implied = NEW_ARRAY(arena, int64_t, main->module->dims->symbols.count);
  EACH (current, main->nodes)
    for (int i = 0; current->op == OP_CHECK && !current->as.check.advisory && i < 2; i++) {
      const dim sides[] = {current->as.check.found, current->as.check.expected};
      if (sides[i]->kind == DIM_SYMBOL && dim_is_constant(sides[!i])) implied[sides[i]->value] = sides[!i]->value;
    }

  for (int i = 0; i < inputs.count; i++) {
    const value *input = main->parameters.items[i];
    const int64_t *example = request->pins[i].example;
    if (!type_is_tensor(&input->type) || rank_of(input) != inputs.items[i]->dims.count) continue;
    // A batch that only works at one size is the model's fault, and the check that fails says so best.
    for (int axis = 1; axis < rank_of(input); axis++) {
      const int64_t size = dim_of(input, axis)->kind == DIM_SYMBOL ? implied[dim_of(input, axis)->value] : 0;
      if (size > 0 && (!example || example[axis] == size)) PUSH(arena, found, (implied_size){i, axis, size});
    }
  }
  return found;
}

bool rests_on_a_name(implied_list found, const graph *main) {
  EACH (implied, found) {
    int sharers = 0;
    EACH (input, main->parameters)
      for (int axis = 0; axis < rank_of(input); axis++)
        sharers += dim_of(input, axis) == dim_of(main->parameters.items[implied.input], implied.axis);
    if (sharers > 1) return true;
  }
  return false;
}
