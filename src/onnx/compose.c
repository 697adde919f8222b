#include "onnx/compose.h"

#include <ctype.h>
#include <math.h>

#include "onnx/formula.h"

enum { COMPOSED_OPSET = 24 };

value **standard_outputs(const call *c, const char *op_type, attribute_list settings, value *const *inputs,
                         int input_count, int output_count) {
  arena *arena = c->g->module->arena;
  const operator_entry *entry = find_operator("", op_type);
  ASSERT(entry);
  onnx_node node = {.name = c->node->name, .op_type = op_type, .domain = "", .overload = "", .attributes = settings};
  call inner = *c;
  inner.node = &node;
  inner.opset = COMPOSED_OPSET;
  inner.variant = entry->variant;
  inner.inputs = (value_list){0};
  inner.outputs = NEW_ARRAY(arena, value *, output_count);
  if (inputs != c->inputs.items) inner.inputs_read = NEW_ARRAY(arena, bool, input_count);
  for (int i = 0; i < input_count; i++) PUSH(arena, inner.inputs, inputs[i]);
  for (int i = 0; i < output_count; i++) PUSH(arena, node.outputs, "wanted");
  inner.outputs[0] = entry->lower(&inner);
  return inner.outputs;
}

value *as_standard(call *c) {
  return standard_outputs(c, c->node->op_type, c->node->attributes, c->inputs.items, c->inputs.count, 1)[0];
}

static attribute_list with_attribute(arena *arena, attribute_list settings, onnx_attribute added) {
  attribute_list longer = {0};
  PUSH(arena, longer, arena_copy(arena, &added, sizeof added));
  EACH (setting, settings) PUSH(arena, longer, setting);
  return longer;
}

attribute_list with_integer(const call *c, attribute_list settings, const char *name, int64_t number) {
  onnx_attribute added = {.name = name};
  PUSH(c->g->module->arena, added.integers, number);
  return with_attribute(c->g->module->arena, settings, added);
}

attribute_list with_float(const call *c, attribute_list settings, const char *name, double number) {
  onnx_attribute added = {.name = name};
  PUSH(c->g->module->arena, added.floats, (float)number);
  return with_attribute(c->g->module->arena, settings, added);
}

// ---- Activations by name ----

number_queue floats_queue(const call *c, const char *name) {
  const onnx_attribute *found = attribute(c, name);
  return found ? (number_queue){found->floats.items, found->floats.count} : (number_queue){0};
}

static void take_number(number_queue *from, double *number) {
  if (!from->count) return;
  from->count--;
  *number = *from->next++;
}

static bool same_ignoring_case(const char *a, const char *b) {
  while (*a && tolower((unsigned char)*a) == tolower((unsigned char)*b)) a++, b++;
  return !*a && !*b;
}

activation take_activation(const char *name, number_queue *alphas, number_queue *betas) {
  static const activation known[] = {
      {"Relu", 0, 0, 0},
      {"Tanh", 0, 0, 0},
      {"Sigmoid", 0, 0, 0},
      {"Softsign", 0, 0, 0},
      {"Softplus", 0, 0, 0},
      {"HardSwish", 0, 0, 0},
      {"LeakyRelu", 1, 0.01, 0},
      {"ThresholdedRelu", 1, 1, 0},
      {"Elu", 1, 1, 0},
      {"Affine", 2, 1, 0},
      {"ScaledTanh", 2, 1, 1},
      {"HardSigmoid", 2, 0.2, 0.5},
      {"Clip", 2, -INFINITY, INFINITY},
      {"Selu", 2, 1.67326319, 1.05070102},
  };
  for (int i = 0; i < COUNT_OF(known); i++) {
    if (!same_ignoring_case(name, known[i].name)) continue;
    activation found = known[i];
    if (found.parameter_count > 0) take_number(alphas, &found.alpha);
    if (found.parameter_count > 1) take_number(betas, &found.beta);
    return found;
  }
  fail(STOKER_UNSUPPORTED, "Export the model with the activation as a node of its own.",
       "the activation '%s' is not supported", name);
}

value *apply_activation(const call *c, graph *g, activation function, value *x) {
  const double alpha = function.alpha, beta = function.beta;
  if (!strcmp(function.name, "Affine")) return plus(g, times(g, x, alpha), beta);
  if (!strcmp(function.name, "ScaledTanh")) return times(g, ir_unary(g, FN_TANH, times(g, x, beta)), alpha);
  if (!strcmp(function.name, "Clip")) return clamp(g, x, alpha, beta);
  const call within = call_within(c, g);
  const attribute_list settings = with_float(c, with_float(c, NO_SETTINGS, "alpha", alpha), "beta", beta);
  return STANDARD(&within, function.name, with_float(c, settings, "gamma", beta), x);
}
