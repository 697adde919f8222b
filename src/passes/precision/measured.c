#include "passes/precision/measured.h"

#include <math.h>

#include "base/table.h"
#include "passes/match.h"

typedef struct survey {
  table ranges;  // by name
  double *magnitudes;
} survey;

static const tensor_range *range_of(const survey *state, const value *x) {
  return x->name ? table_get_name(&state->ranges, x->name) : NULL;
}

static void look_up(const survey *state, const value *x) {
  const tensor_range *known = range_of(state, x);
  if (known) state->magnitudes[x->id] = fmax(-known->low, known->high);
}

static void inherit(const survey *state, const value *heir, const value *from) {
  state->magnitudes[heir->id] = fmax(state->magnitudes[heir->id], state->magnitudes[from->id]);
}

static void spread_forward(const survey *state, const graph *g) {
  EACH (parameter, g->parameters) look_up(state, parameter);
  EACH (current, g->nodes) {
    for (int i = 0; i < COUNT_OF(current->bodies) && current->bodies[i]; i++) spread_forward(state, current->bodies[i]);
    EACH (output, current->outputs) {
      if (current->op == OP_ATTENTION)
        inherit(state, output, input_of(current, 2));  // an average of these, however large the mask is
      else if (current->op != OP_NORM && current->op != OP_SOFTMAX)
        EACH (input, current->inputs) inherit(state, output, input);
      look_up(state, output);
    }
  }
}

// A view lies in the memory of what it views, so that must hold it, whatever its name says.
static void spread_backward(const survey *state, const graph *g) {
  for (int position = g->nodes.count - 1; position >= 0; position--) {
    const node *current = g->nodes.items[position];
    for (int i = 0; i < COUNT_OF(current->bodies) && current->bodies[i]; i++)
      spread_backward(state, current->bodies[i]);
    if (op_is_host(current->op) || (op_is_product(current->op) && current->op != OP_ATTENTION)) continue;
    EACH (input, current->inputs)
      if (is_restriding(current) || !range_of(state, input)) inherit(state, input, result_of(current));
  }
}

double *find_measured_magnitudes(arena *arena, const module *module, range_list ranges) {
  survey state = {{.arena = arena}, NEW_ARRAY(arena, double, module->value_count)};
  for (int i = 0; i < ranges.count; i++) *table_at_name(&state.ranges, ranges.items[i].name) = &ranges.items[i];
  spread_forward(&state, module->main);
  spread_backward(&state, module->main);
  return state.magnitudes;
}
