#include "graph/recurrent.h"

#include <math.h>

value *ir_recurrent(graph *g, value *const *operands, bool resets_first) {
  value *x = operands[RECURRENT_PROJECTED], *weights = operands[RECURRENT_WEIGHTS];
  const shape state = SHAPE(dim_of(x, 1), dim_of(x, 2), dim_of(weights, 2));
  value *inputs[] = {x, weights, ir_broadcast(g, operands[RECURRENT_HIDDEN], state),
                     ir_broadcast(g, operands[RECURRENT_EXTRA], state),
                     ir_broadcast(g, operands[RECURRENT_LENGTHS], SHAPE(dim_of(x, 1)))};
  for (int i = RECURRENT_WEIGHTS; i < RECURRENT_LENGTHS; i++) ir_require_same_type(x, inputs[i]);
  const dim rows = dim_plus(dim_of(x, 0), recurrent_states(recurrent_gates(&weights->type.shape)));
  return ir_emit(g, OP_RECURRENT, &(attributes){.recurrent = {resets_first}}, inputs, RECURRENT_OPERANDS,
                 tensor_type(element_of(x), shape_insert(state, 0, rows)));
}

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }

// One unit's next hidden state, from what the input and the states give each gate.
static double advance(int gates, const double *x, const double *mixed, double hidden, double *extra) {
  if (gates == RNN_GATES) return tanh(x[0] + mixed[0]);
  const double first = sigmoid(x[0] + mixed[0]), second = sigmoid(x[1] + mixed[1]);
  if (gates == GRU_GATES) return first * hidden + (1 - first) * tanh(x[2] + second * (mixed[2] + *extra));
  *extra = sigmoid(x[2] + mixed[2]) * *extra + first * tanh(x[3] + mixed[3]);
  return second * tanh(*extra);
}

static double row_times(const tensor *weights, int64_t row, const double *state) {
  double sum = 0;
  for (int64_t k = 0; k < weights->sizes[2]; k++) sum += tensor_get(weights, row * weights->sizes[2] + k).f * state[k];
  return sum;
}

// `sequence` counts through the batch and the directions. `states` has room for four times the hidden size.
static void run_sequence(bool resets_first, const tensor *inputs, const tensor *result, int64_t sequence,
                         double *states) {
  const tensor *projected = &inputs[RECURRENT_PROJECTED], *weights = &inputs[RECURRENT_WEIGHTS];
  const int64_t steps = projected->sizes[0], sequences = result->sizes[1] * result->sizes[2], size = result->sizes[3];
  const int64_t direction = sequence % result->sizes[2];
  const int64_t length = tensor_get(&inputs[RECURRENT_LENGTHS], sequence / result->sizes[2]).i;
  const int gates = (int)(weights->sizes[1] / size);
  double *hidden = states, *extra = states + size, *before = states + 2 * size, *reset = states + 3 * size;
  for (int64_t unit = 0; unit < size; unit++) {
    hidden[unit] = tensor_get(&inputs[RECURRENT_HIDDEN], sequence * size + unit).f;
    extra[unit] = tensor_get(&inputs[RECURRENT_EXTRA], sequence * size + unit).f;
  }
  for (int64_t step = 0; step < steps; step++) {
    const int64_t time = direction ? steps - 1 - step : step, place = time * sequences + sequence;
    memcpy(before, hidden, (size_t)size * sizeof *hidden);
    for (int64_t unit = 0; resets_first && unit < size; unit++)
      reset[unit] = before[unit] * sigmoid(tensor_get(projected, (place * gates + 1) * size + unit).f +
                                           row_times(weights, (direction * gates + 1) * size + unit, before));
    for (int64_t unit = 0; unit < size; unit++) {
      double x[LSTM_GATES] = {0}, mixed[LSTM_GATES] = {0};
      for (int gate = 0; gate < gates; gate++) {
        x[gate] = tensor_get(projected, (place * gates + gate) * size + unit).f;
        mixed[gate] =
            row_times(weights, (direction * gates + gate) * size + unit, resets_first && gate == 2 ? reset : before);
      }
      if (resets_first) x[2] += mixed[2], mixed[2] = 0;
      if (time < length) hidden[unit] = advance(gates, x, mixed, hidden[unit], &extra[unit]);
      scalar_store(result->type, result->data, place * size + unit, (scalar){.f = time < length ? hidden[unit] : 0});
    }
  }
  for (int64_t i = 0; i < recurrent_states(gates) * size; i++) {
    const int64_t place = (steps + i / size) * sequences + sequence;
    scalar_store(result->type, result->data, place * size + i % size, (scalar){.f = states[i]});
  }
}

void reference_recurrent(arena *scratch, bool resets_first, const tensor *inputs, const tensor *result) {
  double *states = NEW_ARRAY(scratch, double, 4 * result->sizes[3]);
  for (int64_t sequence = 0; sequence < result->sizes[1] * result->sizes[2]; sequence++)
    run_sequence(resets_first, inputs, result, sequence, states);
}
