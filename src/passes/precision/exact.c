#include "passes/precision/exact.h"

#include <math.h>

#include "passes/match.h"
#include "passes/passes.h"

// Where rounding `x` makes new codes of old ones, as a gate does: the old ones.
static const value *rescaled_codes(const value *x) {
  while (made_by_map(x, FN_ADD) || made_by_map(x, FN_SUB) || made_by_map(x, FN_MUL)) x = input_of(x->producer, 0);
  const node *cast = made_by_map(x, FN_CAST);
  return cast && type_bits(element_of(input_of(cast, 0))) == 8 ? input_of(cast, 0) : NULL;
}

// Rounding to the codes that a layer multiplies is an approximation itself, so it needs no exact operands.
static void mark_codes(const node *node, bool *codes) {
  const function fn = node->as.map;
  const bool passes_on = node->op == OP_MAP ? fn == FN_CAST || fn == FN_MIN || fn == FN_MAX || fn == FN_ADD
                                            : op_is_movement(node->op) || node->op == OP_POOL;
  if (node->op == OP_MATMUL || node->op == OP_SCALED_MATMUL || node->op == OP_CONV)
    codes[input_of(node, 0)->id] |= type_bits(element_of(input_of(node, 0))) == 8;
  if (passes_on && codes[result_of(node)->id])
    EACH (operand, node->inputs) codes[operand->id] = true;
  const bool rounds_codes = node->op == OP_MAP && fn == FN_ROUND && codes[result_of(node)->id];
  if (rounds_codes && rescaled_codes(input_of(node, 0))) codes[rescaled_codes(input_of(node, 0))->id] = true;
}

static bool needs_exact_operands(const node *node, const bool *exact, const bool *codes) {
  if (op_is_product(node->op)) return false;
  if (op_is_host(node->op) || node->op == OP_NMS) return true;
  const function fn = node->op == OP_MAP ? node->as.map : FN_CAST;
  const bool steps = (fn >= FN_FLOOR && fn < FN_ROUND) || fn == FN_MOD || fn == FN_FMOD || fn == FN_BITCAST;
  const bool rounds = fn == FN_ROUND || type_is_integer(element_of(result_of(node)));
  const bool periodic = fn >= FN_SIN && fn <= FN_TAN;
  return steps || periodic || exact[result_of(node)->id] || (rounds && !codes[result_of(node)->id]);
}

static void mark(const graph *g, bool *exact, bool *codes) {
  EACH (result, g->results) exact[result->id] |= !type_is_float(element_of(result));
  for (int position = g->nodes.count - 1; position >= 0; position--) {
    const node *current = g->nodes.items[position];
    bool exact_result = false;
    EACH (output, current->outputs) exact_result |= exact[output->id] && type_is_float(element_of(output));
    for (int i = 0; i < COUNT_OF(current->bodies) && current->bodies[i]; i++) {
      EACH (result, current->bodies[i]->results) exact[result->id] |= exact_result;
      mark(current->bodies[i], exact, codes);
      EACH (parameter, current->bodies[i]->parameters)
        exact_result |= exact[parameter->id] && type_is_float(element_of(parameter));
    }
    mark_codes(current, codes);
    if (current->op == OP_ROI_POOL) exact[input_of(current, 1)->id] = true;
    if (!needs_exact_operands(current, exact, codes)) continue;
    // A host op only passes floats on.
    EACH (operand, current->inputs)
      exact[operand->id] |= !op_is_host(current->op) || exact_result || !type_is_float(element_of(operand));
  }
}

bool *find_exact_values(arena *arena, const module *module) {
  bool *exact = NEW_ARRAY(arena, bool, module->value_count);
  mark(module->main, exact, NEW_ARRAY(arena, bool, module->value_count));
  return exact;
}

// ---- Division ----

static value *multiply_instead(graph *g, node *current, void *exact) {
  const value *result = result_of(current);
  if (!made_by_map(result, FN_DIV) || element_of(result) != STOKER_FLOAT32 || result->is_constant) return NULL;
  value *divisor = unbroadcast(input_of(current, 1));
  if (!divisor->is_constant || ((const bool *)exact)[result->id]) return NULL;
  value *inverse = ir_binary(g, FN_DIV, ir_number(g, STOKER_FLOAT32, 1), divisor);
  for (int64_t i = ir_count(g, inverse)->value - 1; i >= 0; i--)
    if (!isnormal((float)scalar_load(STOKER_FLOAT32, value_data(g->module, inverse), i).f)) return NULL;
  return ir_binary(g, FN_MUL, input_of(current, 0), inverse);
}

int use_reciprocals(module *module) {
  arena *scratch = arena_create(module->arena);
  const int changes = rewrite(module, multiply_instead, find_exact_values(scratch, module));
  arena_destroy(scratch);
  return changes;
}
