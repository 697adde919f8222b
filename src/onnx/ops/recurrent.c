// RNN, GRU and LSTM. All that depends only on the input is one matrix product before the loop.
#include "graph/build_control.h"
#include "onnx/compose.h"
#include "onnx/formula.h"

typedef enum cell_kind { RNN, GRU, LSTM } cell_kind;
enum { X_INPUT, W_INPUT, R_INPUT, B_INPUT, LENGTHS_INPUT, H_INPUT, C_INPUT, PEEPHOLE_INPUT };
static const int gate_counts[] = {1, 3, 4}, state_counts[] = {1, 1, 2}, activation_counts[] = {1, 2, 3};

// One direction of one node.
typedef struct layer {
  const call *c;
  cell_kind kind;
  dim hidden;
  bool backward;
  activation activations[3];
  value *projected;   // [time, batch, gates * hidden]
  value *recurrence;  // [hidden, gates * hidden]
  value *late_bias;   // what a GRU adds before it resets, or NULL
  value *peepholes, *lengths;
} layer;

static value *gates(const layer *l, graph *g, value *x, int first, int count) {
  return ir_slice_axis(g, x, rank_of(x) - 1, dim_times(l->hidden, first), dim_times(l->hidden, count));
}

static value *activate(const layer *l, graph *g, int which, value *x) {
  const double limit = float_attribute(l->c, "clip", 0);
  return apply_activation(l->c, g, l->activations[which], limit > 0 ? clamp(g, x, -limit, limit) : x);
}

// ---- Cells: each turns the states into the next ones ----

static void step_gru(const layer *l, graph *g, value *x, value **states) {
  value *h = states[0];
  const bool linear_first = integer_attribute(l->c, "linear_before_reset", 0);
  value *mixed = ir_matmul(g, h, linear_first ? l->recurrence : gates(l, g, l->recurrence, 0, 2));
  value *update = activate(l, g, 0, add(g, gates(l, g, x, 0, 1), gates(l, g, mixed, 0, 1)));
  value *reset = activate(l, g, 0, add(g, gates(l, g, x, 1, 1), gates(l, g, mixed, 1, 1)));
  value *memory;
  if (linear_first) {
    memory = gates(l, g, mixed, 2, 1);
    memory = multiply(g, reset, l->late_bias ? add(g, memory, l->late_bias) : memory);
  } else {
    memory = ir_matmul(g, multiply(g, reset, h), gates(l, g, l->recurrence, 2, 1));
  }
  value *candidate = activate(l, g, 1, add(g, gates(l, g, x, 2, 1), memory));
  states[0] = add(g, multiply(g, one_minus(g, update), candidate), multiply(g, update, h));
}

static value *lstm_gate(const layer *l, graph *g, value *mixed, int gate, value *cell) {
  value *sum = gates(l, g, mixed, gate, 1);
  return activate(l, g, 0, l->peepholes ? add(g, sum, multiply(g, cell, gates(l, g, l->peepholes, gate, 1))) : sum);
}

static void step_lstm(const layer *l, graph *g, value *x, value **states) {
  enum { INPUT, OUTPUT, FORGET, CANDIDATE };
  value *mixed = add(g, ir_matmul(g, states[0], l->recurrence), x), *cell = states[1];
  value *admit = lstm_gate(l, g, mixed, INPUT, cell);
  value *keep = integer_attribute(l->c, "input_forget", 0) ? one_minus(g, admit) : lstm_gate(l, g, mixed, FORGET, cell);
  value *news = multiply(g, admit, activate(l, g, 1, gates(l, g, mixed, CANDIDATE, 1)));
  states[1] = cell = add(g, multiply(g, keep, cell), news);
  value *emit = lstm_gate(l, g, mixed, OUTPUT, cell);
  states[0] = multiply(g, emit, apply_activation(l->c, g, l->activations[2], cell));
}

// A sequence that has ended, or that going backward has not begun, keeps its state and gives zeros.
static turn_result step(void *context, graph *g, value *turn, value *const *carried) {
  const layer *l = context;
  const int count = state_counts[l->kind];
  value *time = l->backward ? subtract(g, ir_dim_value(g, dim_plus(dim_of(l->projected, 0), -1)), turn) : turn;
  value *x = ir_take(g, l->projected, 0, time), *states[2] = {carried[0], carried[count - 1]};
  if (l->kind == RNN) states[0] = activate(l, g, 0, add(g, ir_matmul(g, states[0], l->recurrence), x));
  if (l->kind == GRU) step_gru(l, g, x, states);
  if (l->kind == LSTM) step_lstm(l, g, x, states);

  value *active = l->lengths ? less(g, time, l->lengths) : NULL;
  turn_result result = {0};
  for (int i = 0; i < count; i++)
    PUSH(g->module->arena, result.carried, active ? ir_select(g, active, states[i], carried[i]) : states[i]);
  if (wants_output(l->c, 0)) PUSH(g->module->arena, result.rows, active ? or_zero(g, active, states[0]) : states[0]);
  return result;
}

// ---- Operands ----

// One direction's part of an input, which must have the given shape after its first axis. NULL where it is left out.
static value *part_for(const call *c, value *x, int direction, int directions, shape each, const char *subject) {
  if (!x) return NULL;
  ir_require_rank(x, each.rank + 1, subject);
  const char *size = format(c->g->module->arena, "a size of %s", subject);
  ir_require_equal(c->g, dim_of(x, 0), ir_dim(c->g, directions), size);
  for (int axis = 0; axis < each.rank; axis++) ir_require_equal(c->g, dim_of(x, axis + 1), each.dims[axis], size);
  return ir_reshape(c->g, pick(c->g, x, 0, direction), each);
}

// With `layout` set, the batch comes first in the input, the states and the output.
static value *batch_second(const call *c, value *x) {
  return x && integer_attribute(c, "layout", 0) && rank_of(x) > 1 ? ir_move_axis(c->g, x, 0, 1) : x;
}

static void take_weights(layer *l, value *x, int direction, int directions) {
  const call *c = l->c;
  graph *g = c->g;
  const int count = gate_counts[l->kind];
  const dim width = dim_times(l->hidden, count);
  value *w = part_for(c, input(c, W_INPUT), direction, directions, SHAPE(width, dim_of(x, 2)), "W");
  value *r = part_for(c, input(c, R_INPUT), direction, directions, SHAPE(width, l->hidden), "R");
  value *b = part_for(c, optional_input(c, B_INPUT), direction, directions, SHAPE(dim_times(width, 2)), "B");
  l->peepholes =
      part_for(c, optional_input(c, PEEPHOLE_INPUT), direction, directions, SHAPE(dim_times(l->hidden, 3)), "P");
  l->recurrence = ir_move_axis(g, r, 0, 1);
  l->projected = ir_matmul(g, x, ir_move_axis(g, w, 0, 1));
  if (!b) return;

  value *recurrent_bias = gates(l, g, b, count, count);
  if (l->kind == GRU && integer_attribute(c, "linear_before_reset", 0)) {
    l->late_bias = gates(l, g, recurrent_bias, 2, 1);
    value *none = ir_full(g, element_of(b), SHAPE(l->hidden), 0);
    recurrent_bias = ir_concat(g, (value *[]){gates(l, g, recurrent_bias, 0, 2), none}, 2, 0);
  }
  l->projected = add(g, l->projected, add(g, gates(l, g, b, 0, count), recurrent_bias));
}

static void take_activations(layer *l, int direction, number_queue *alphas, number_queue *betas) {
  const onnx_attribute *named = attribute(l->c, "activations");
  for (int i = 0; i < activation_counts[l->kind]; i++) {
    const int position = direction * activation_counts[l->kind] + i;
    if (named && named->strings.count && position >= named->strings.count)
      fail_invalid_model("too few activations are named");
    const char *name = i || l->kind == RNN ? "Tanh" : "Sigmoid";
    if (named && named->strings.count)
      name = arena_string(l->c->g->module->arena, named->strings.items[position].data,
                          named->strings.items[position].size);
    l->activations[i] = take_activation(name, alphas, betas);
  }
}

static value *recurrent(call *c) {
  enum { FORWARD, REVERSE, BOTH };
  graph *g = c->g;
  const int way = CHOICE(c, "direction", "forward", "reverse", "bidirectional"), directions = way == BOTH ? 2 : 1;
  const int state_count = state_counts[c->variant];
  ir_require_rank(input(c, X_INPUT), 3, "X");
  ir_require_rank(input(c, R_INPUT), 3, "R");
  value *x = batch_second(c, input(c, X_INPUT)), *lengths = optional_input(c, LENGTHS_INPUT);
  const shape state = SHAPE(dim_of(x, 1), dim_of(input(c, R_INPUT), 2));
  if (lengths) lengths = ir_reshape(g, ir_cast(g, lengths, STOKER_INT64), SHAPE(state.dims[0], ir_dim(g, 1)));
  number_queue alphas = floats_queue(c, "activation_alpha"), betas = floats_queue(c, "activation_beta");

  value *rows[2] = {0}, *finals[2][2] = {0};
  for (int d = 0; d < directions; d++) {
    layer l = {
        .c = c, .kind = c->variant, .hidden = state.dims[1], .backward = d || way == REVERSE, .lengths = lengths};
    take_weights(&l, x, d, directions);
    take_activations(&l, d, &alphas, &betas);
    value_list initial = {0};
    for (int i = 0; i < state_count; i++) {
      value *given = part_for(c, batch_second(c, optional_input(c, H_INPUT + i)), d, directions, state, "a state");
      PUSH(g->module->arena, initial, given ? given : ir_full(g, element_of(x), state, 0));
    }
    const value_list results = ir_loop(g, dim_of(x, 0), initial, step, &l);
    for (int i = 0; i < state_count; i++) {
      value *last = results.items[i];
      finals[i][d] =
          ir_unsqueeze(g, lengths ? or_zero(g, less(g, number_like(g, lengths, 0), lengths), last) : last, 0);
    }
    if (wants_output(c, 0)) rows[d] = ir_unsqueeze(g, l.backward ? ir_reverse(g, LAST(results), 0) : LAST(results), 1);
  }
  for (int i = 0; i < state_count; i++) set_output(c, 1 + i, batch_second(c, ir_concat(g, finals[i], directions, 0)));
  if (!wants_output(c, 0)) return NULL;
  value *y = ir_concat(g, rows, directions, 1);
  return integer_attribute(c, "layout", 0) ? ir_move_axis(g, y, 2, 0) : y;
}

static const operator_entry entries[] = {
    {"GRU", recurrent, GRU},
    {"LSTM", recurrent, LSTM},
    {"RNN", recurrent, RNN},
};
OPERATOR_FAMILY(recurrent, "", entries);
