// RNN, GRU and LSTM. All that depends only on the input is one matrix product before the steps. Those are
// one op where the back end has it and the cell is the usual one, and otherwise a loop.
#include "onnx/ops/recurrent.h"

#include "graph/build_control.h"
#include "graph/recurrent.h"
#include "onnx/compose.h"
#include "onnx/formula.h"
#include "onnx/importer.h"

typedef enum cell_kind { RNN, GRU, LSTM } cell_kind;
enum { X_INPUT, W_INPUT, R_INPUT, B_INPUT, LENGTHS_INPUT, H_INPUT, C_INPUT, PEEPHOLE_INPUT };
static const int gate_counts[] = {RNN_GATES, GRU_GATES, LSTM_GATES}, state_counts[] = {1, 1, 2},
                 activation_counts[] = {1, 2, 3};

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

// Requires an input, unless it is left out, to have the given shape for each direction.
static value *checked(const call *c, value *x, int directions, shape each, const char *subject) {
  if (!x) return NULL;
  const shape whole = shape_insert(each, 0, ir_dim(c->g, directions));
  ir_require_rank(x, whole.rank, subject);
  const char *size = format(c->g->module->arena, "a size of %s", subject);
  for (int axis = 0; axis < whole.rank; axis++) ir_require_equal(c->g, dim_of(x, axis), whole.dims[axis], size);
  return ir_reshape(c->g, x, whole);
}

static value *part_for(graph *g, value *x, int direction) {
  return x ? ir_squeeze(g, pick(g, x, 0, direction), 0) : NULL;
}

// With `layout` set, the batch comes first in the input, the states and the output.
static value *batch_second(const call *c, value *x) {
  return x && integer_attribute(c, "layout", 0) && rank_of(x) > 1 ? ir_move_axis(c->g, x, 0, 1) : x;
}

// Each has the directions first, and may be NULL but for R and the states.
typedef struct operands {
  value *x;  // [time, batch, inputs]; with no W, its product with that
  value *w, *r, *peepholes, *states[2];
  value *bias, *late_bias;  // what is added to the projected input, and what a GRU adds before it resets
} operands;

static operands take_operands(const layer *l, value *x, int directions, bool is_projected) {
  const call *c = l->c;
  graph *g = c->g;
  const int count = gate_counts[l->kind];
  const dim width = dim_times(l->hidden, count);
  if (is_projected) ir_require_equal(g, dim_of(x, 2), dim_times(width, directions), "a size of W");
  operands all = {
      .x = x,
      .w = is_projected ? NULL : checked(c, input(c, W_INPUT), directions, SHAPE(width, dim_of(x, 2)), "W"),
      .r = checked(c, input(c, R_INPUT), directions, SHAPE(width, l->hidden), "R"),
      .peepholes = checked(c, optional_input(c, PEEPHOLE_INPUT), directions, SHAPE(dim_times(l->hidden, 3)), "P")};
  const shape state = SHAPE(dim_of(x, 1), l->hidden);
  for (int i = 0; i < state_counts[l->kind]; i++) {
    value *given = checked(c, batch_second(c, optional_input(c, H_INPUT + i)), directions, state, "a state");
    all.states[i] = given ? given : ir_full(g, element_of(x), shape_insert(state, 0, ir_dim(g, directions)), 0);
  }
  value *b = checked(c, optional_input(c, B_INPUT), directions, SHAPE(dim_times(width, 2)), "B");
  if (!b) return all;

  value *recurrent_bias = gates(l, g, b, count, count);
  if (l->kind == GRU && integer_attribute(c, "linear_before_reset", 0)) {
    all.late_bias = gates(l, g, recurrent_bias, 2, 1);
    value *none = ir_full(g, element_of(b), shape_of(all.late_bias), 0);
    recurrent_bias = ir_concat(g, (value *[]){gates(l, g, recurrent_bias, 0, 2), none}, 2, 1);
  }
  all.bias = add(g, gates(l, g, b, 0, count), recurrent_bias);
  return all;
}

static value *project(graph *g, value *x, value *w, value *bias) {
  value *projected = w ? ir_matmul(g, x, ir_move_axis(g, w, 0, 1)) : x;
  return bias ? add(g, projected, bias) : projected;
}

static const char *usual_activation(cell_kind kind, int which) { return which || kind == RNN ? "Tanh" : "Sigmoid"; }

static void take_activations(layer *l, int direction, number_queue *alphas, number_queue *betas) {
  const onnx_attribute *named = attribute(l->c, "activations");
  for (int i = 0; i < activation_counts[l->kind]; i++) {
    const int position = direction * activation_counts[l->kind] + i;
    if (named && named->strings.count && position >= named->strings.count)
      fail_invalid_model("too few activations are named");
    const char *name = usual_activation(l->kind, i);
    if (named && named->strings.count)
      name = arena_string(l->c->g->module->arena, named->strings.items[position].data,
                          named->strings.items[position].size);
    l->activations[i] = take_activation(name, alphas, betas);
  }
}

// ---- The steps ----

// Each step's hidden state [time, directions, batch, hidden], if it is wanted, and the last states, without the time.
typedef struct results {
  value *rows, *finals[2];
} results;

static results as_loops(layer *layers, int directions, operands all) {
  const call *c = layers->c;
  graph *g = c->g;
  const int state_count = state_counts[layers->kind];
  value *rows[2] = {0}, *finals[2][2] = {0};
  for (int d = 0; d < directions; d++) {
    layer *l = &layers[d];
    const int count = gate_counts[l->kind];
    l->projected = project(g, all.w ? all.x : gates(l, g, all.x, d * count, count), part_for(g, all.w, d),
                           part_for(g, all.bias, d));
    l->recurrence = ir_move_axis(g, part_for(g, all.r, d), 0, 1);
    l->late_bias = part_for(g, all.late_bias, d);
    l->peepholes = part_for(g, all.peepholes, d);
    value_list initial = {0};
    for (int i = 0; i < state_count; i++) PUSH(g->module->arena, initial, part_for(g, all.states[i], d));
    const value_list found = ir_loop(g, dim_of(all.x, 0), initial, step, l);
    for (int i = 0; i < state_count; i++) finals[i][d] = ir_unsqueeze(g, found.items[i], 0);
    if (wants_output(c, 0)) rows[d] = ir_unsqueeze(g, l->backward ? ir_reverse(g, LAST(found), 0) : LAST(found), 1);
  }
  results joined = {.rows = wants_output(c, 0) ? ir_concat(g, rows, directions, 1) : NULL};
  for (int i = 0; i < state_count; i++) joined.finals[i] = ir_concat(g, finals[i], directions, 0);
  return joined;
}

static bool resets_first(const layer *l) {
  return l->kind == GRU && !integer_attribute(l->c, "linear_before_reset", 0);
}

// Whether OP_RECURRENT computes this node, and is likely to be the faster. One step alone is best left to the matmuls.
static bool suits_one_op(const layer *layers, int directions, operands all) {
  const call *c = layers->c;
  for (int d = 0; d < directions; d++)
    for (int i = 0; i < activation_counts[layers->kind]; i++)
      if (strcmp(layers[d].activations[i].name, usual_activation(layers->kind, i)) != 0) return false;
  const bool is_usual = !layers->backward && !all.peepholes && float_attribute(c, "clip", 0) <= 0 &&
                        (layers->kind != LSTM || !integer_attribute(c, "input_forget", 0)) &&
                        (!resets_first(layers) || layers->hidden->high <= WIDEST_RESETTING_FIRST);
  return is_usual && all.r->is_constant && element_of(all.x) != STOKER_FLOAT64 && dim_of(all.x, 0)->high > 1 &&
         dim_is_constant(layers->hidden) && layers->hidden->value > 0 &&
         layers->hidden->value <= c->importer->request->widest_recurrence;
}

static results as_one_op(const layer *l, int directions, operands all) {
  graph *g = l->c->g;
  const dim steps = dim_of(all.x, 0);
  value *projected =
      project(g, all.x, all.w ? merge_axes(g, all.w, 0, 2) : NULL, all.bias ? merge_axes(g, all.bias, 0, 2) : NULL);
  value *extra = l->kind == LSTM ? ir_move_axis(g, all.states[1], 0, 1) : all.late_bias;
  value *found =
      ir_recurrent(g,
                   (value *[]){split_axis(g, projected, 2, ir_dim(g, directions)), all.r,
                               ir_move_axis(g, all.states[0], 0, 1), extra ? extra : number_like(g, all.x, 0),
                               l->lengths ? ir_squeeze(g, l->lengths, 1) : ir_dim_value(g, steps)},
                   resets_first(l));
  found = ir_move_axis(g, found, 2, 1);
  results parts = {.rows = ir_slice_axis(g, found, 0, ir_dim(g, 0), steps)};
  for (int i = 0; i < state_counts[l->kind]; i++)
    parts.finals[i] = ir_squeeze(g, ir_slice_axis(g, found, 0, dim_plus(steps, i), ir_dim(g, 1)), 0);
  return parts;
}

static value *lower_layer(call *c, cell_kind kind, bool is_projected) {
  enum { FORWARD, REVERSE, BOTH };
  graph *g = c->g;
  const int way = CHOICE(c, "direction", "forward", "reverse", "bidirectional"), directions = way == BOTH ? 2 : 1;
  ir_require_rank(input(c, X_INPUT), 3, "X");
  ir_require_rank(input(c, R_INPUT), 3, "R");
  value *x = batch_second(c, input(c, X_INPUT)), *lengths = optional_input(c, LENGTHS_INPUT);
  if (lengths) lengths = ir_reshape(g, ir_cast(g, lengths, STOKER_INT64), SHAPE(dim_of(x, 1), ir_dim(g, 1)));
  number_queue alphas = floats_queue(c, "activation_alpha"), betas = floats_queue(c, "activation_beta");
  layer layers[2];
  for (int d = 0; d < directions; d++) {
    layers[d] = (layer){.c = c,
                        .kind = kind,
                        .hidden = dim_of(input(c, R_INPUT), 2),
                        .backward = d || way == REVERSE,
                        .lengths = lengths};
    take_activations(&layers[d], d, &alphas, &betas);
  }

  const operands all = take_operands(layers, x, directions, is_projected);
  const results found =
      suits_one_op(layers, directions, all) ? as_one_op(layers, directions, all) : as_loops(layers, directions, all);
  for (int i = 0; i < state_counts[kind]; i++) {
    value *last = found.finals[i];
    set_output(c, 1 + i,
               batch_second(c, lengths ? or_zero(g, less(g, number_like(g, lengths, 0), lengths), last) : last));
  }
  if (!wants_output(c, 0)) return NULL;
  return integer_attribute(c, "layout", 0) ? ir_move_axis(g, found.rows, 2, 0) : found.rows;
}

static value *recurrent(call *c) { return lower_layer(c, c->variant, false); }
value *projected_lstm(call *c) { return lower_layer(c, LSTM, true); }

static const operator_entry entries[] = {
    {"GRU", recurrent, GRU},
    {"LSTM", recurrent, LSTM},
    {"RNN", recurrent, RNN},
};
OPERATOR_FAMILY(recurrent, "", entries);
