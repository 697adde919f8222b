// All the steps of an RNN, a GRU or an LSTM. An item takes a few sequences through them, in one direction.
#include "graph/recurrent.h"

#include "cpu/routine.h"
#include "cpu/weights.h"

enum { MOST_SEQUENCES = 4 * TILE_ROWS };

typedef struct recurrence {
  const instruction_set *isa;
  const formula *operands[RECURRENT_OPERANDS], *epilogue;
  const buffer *packed;  // each gate of each direction is a group
  int gates;
  bool resets_first;
  int64_t steps, size, directions;
  partition sequences;
  int64_t weights_at, projected_at, sums_at, states_at;
} recurrence;

// One item's. Every matrix has a row for each sequence.
typedef struct cell_state {
  const recurrence *work;
  int64_t rows;
  const float *weights;
  row_set sums, hidden, extra, next, spare;
} cell_state;

// Threads share the columns of a loop's products, which pays for wider layers.
int64_t cpu_widest_recurrence(const target *on, stoker_precision precision) {
  (void)precision;
  return on->processors > 1 ? 128 : 512;
}

void pack_recurrent(plan *plan, kernel *user, const stage *layer) {
  const view *given = constant_weights(layer, 0);
  if (!given) return;
  view weights = *given;
  const dim *sizes = given->shape.dims;
  if (view_reshape(&weights, SHAPE(dim_mul(sizes[0], sizes[1]), sizes[2])))
    pack_product(plan, user, &weights, 0, sizes[0]->value * recurrent_gates(&given->shape));
}

static int64_t gate_elements(const recurrence *work) {
  return round_up(work->size, work->isa->multiply->lanes) * work->size;
}

static row_set gate_of(const cell_state *cell, row_set gates, int gate) {
  return (row_set){gates.data + gate * cell->work->size * 4, gates.row_bytes};
}

// A gate's sums become `start` plus what its weights make of `state`.
static void mix(const cell_state *cell, int gate, row_set state, row_set start) {
  const multiply_kernels *kernels = cell->work->isa->multiply;
  const int64_t size = cell->work->size;
  const void *runs[MOST_SEQUENCES];
  for (int64_t r = 0; r < cell->rows; r++) runs[r] = row_of(state, r);
  const outlet whole = {.start = start.data,
                        .start_pitch = start.row_bytes / 4,
                        .out = gate_of(cell, cell->sums, gate).data,
                        .out_pitch = cell->sums.row_bytes / 4};
  strip work = {.rows = cell->rows, .taps = 1, .depth = size, .a = runs};
  for (int64_t c = 0; c < size; c += work.columns) {
    const bool abreast = cell->rows == 1 && size - c >= ROW_PANELS * kernels->panel;
    work.columns = abreast ? ROW_PANELS * kernels->panel : MIN(size - c, kernels->panel);
    work.b_pitch = panel_pitch(kernels, work.columns), work.panel_step = abreast ? kernels->panel * size : 0;
    work.b = cell->weights + gate * gate_elements(cell->work) + c * size;
    work.to = outlet_from(whole, LANE_F32, 0, c);
    kernels->multiply[LANE_F32](&work);
  }
}

// On that many gates' worth of each row.
static void apply(const cell_state *cell, function fn, int gates, row_set out, row_set a, row_set b) {
  cell->work->isa->elementwise->calls[fn](&(operation){out, {a, b}, cell->rows, gates * cell->work->size, 0});
}

static void multiply_add(const cell_state *cell, row_set out, row_set a, row_set b, row_set c) {
  find_pair(cell->work->isa, FN_MUL, FN_ADD)(&(operation){out, {a, b, c}, cell->rows, cell->work->size, 0});
}

// These leave the hidden state in `next`, and an LSTM's cell in `spare`.
static void step_rnn(const cell_state *cell, row_set x) {
  mix(cell, 0, cell->hidden, x);
  apply(cell, FN_TANH, 1, cell->next, cell->sums, cell->sums);
}

static void step_gru(const cell_state *cell, row_set x) {
  const row_set update = cell->sums, reset = gate_of(cell, update, 1), fresh = gate_of(cell, update, 2);
  for (int gate = 0; gate < 2; gate++) mix(cell, gate, cell->hidden, gate_of(cell, x, gate));
  apply(cell, FN_SIGMOID, 2, update, update, update);
  if (cell->work->resets_first) {
    apply(cell, FN_MUL, 1, cell->spare, reset, cell->hidden);
    mix(cell, 2, cell->spare, gate_of(cell, x, 2));
    multiply_add(cell, fresh, reset, cell->extra, fresh);
  } else {
    mix(cell, 2, cell->hidden, cell->extra);
    multiply_add(cell, fresh, reset, fresh, gate_of(cell, x, 2));
  }
  apply(cell, FN_TANH, 1, fresh, fresh, fresh);
  apply(cell, FN_SUB, 1, cell->spare, cell->hidden, fresh);
  multiply_add(cell, cell->next, update, cell->spare, fresh);
}

static void step_lstm(const cell_state *cell, row_set x) {
  const row_set input = cell->sums, output = gate_of(cell, input, 1), forget = gate_of(cell, input, 2),
                fresh = gate_of(cell, input, 3);
  for (int gate = 0; gate < LSTM_GATES; gate++) mix(cell, gate, cell->hidden, gate_of(cell, x, gate));
  apply(cell, FN_SIGMOID, 3, input, input, input);
  apply(cell, FN_TANH, 1, fresh, fresh, fresh);
  apply(cell, FN_MUL, 1, fresh, input, fresh);
  multiply_add(cell, cell->spare, forget, cell->extra, fresh);
  apply(cell, FN_TANH, 1, fresh, cell->spare, cell->spare);
  apply(cell, FN_MUL, 1, cell->next, output, fresh);
}

static const float *find_weights(const recurrence *work, const worker *self, int64_t direction) {
  if (work->packed)
    return (const float *)self->addresses[work->packed->id] + direction * work->gates * gate_elements(work);
  float *copy = (float *)(self->memory + work->weights_at);
  for (int gate = 0; gate < work->gates; gate++)
    pack_panels(work->isa->multiply, work->operands[RECURRENT_WEIGHTS], self,
                region_of((range){0, work->size}, (range){(direction * work->gates + gate) * work->size, work->size}),
                LANE_F32, copy + gate * gate_elements(work));
  return copy;
}

static void run_recurrent(const void *state, worker *self, int64_t item) {
  const recurrence *work = state;
  const int64_t direction = item % work->directions, size = work->size, width = work->gates * size;
  const range sequences = part_of(&work->sequences, item / work->directions), units = {direction * size, size};
  const size_t bytes = (size_t)size * 4;
  const row_set states = {self->memory + work->states_at, 16 * size};
  cell_state cell = {work,
                     sequences.count,
                     find_weights(work, self, direction),
                     {self->memory + work->sums_at, 4 * width},
                     .hidden = states};
  cell.extra = gate_of(&cell, states, 1), cell.next = gate_of(&cell, states, 2), cell.spare = gate_of(&cell, states, 3);
  int64_t lengths[MOST_SEQUENCES];
  formula_run(work->operands[RECURRENT_LENGTHS], self, region_of((range){0, 1}, sequences), lengths, 0);
  formula_run(work->operands[RECURRENT_HIDDEN], self, region_of(sequences, units), cell.hidden.data, 4 * size);
  formula_run(work->operands[RECURRENT_EXTRA], self, region_of(sequences, units), cell.extra.data, 4 * size);

  for (int64_t step = 0; step < work->steps; step++) {
    const int64_t time = direction ? work->steps - 1 - step : step;
    const range rows = {time * work->sequences.total + sequences.first, sequences.count};
    const row_set x =
        formula_read(work->operands[RECURRENT_PROJECTED], self, region_of(rows, (range){direction * width, width}),
                     self->memory + work->projected_at);
    (work->gates == RNN_GATES ? step_rnn : work->gates == GRU_GATES ? step_gru : step_lstm)(&cell, x);
    for (int64_t r = 0; r < rows.count; r++) {
      if (time >= lengths[r]) {
        memset(row_of(cell.next, r), 0, bytes);
        continue;
      }
      memcpy(row_of(cell.hidden, r), row_of(cell.next, r), bytes);
      if (work->gates == LSTM_GATES) memcpy(row_of(cell.extra, r), row_of(cell.spare, r), bytes);
    }
    formula_run(work->epilogue, self, region_of(rows, units), cell.next.data, 4 * size);
  }
  for (int i = 0; i < recurrent_states(work->gates); i++) {
    const range rows = {(work->steps + i) * work->sequences.total + sequences.first, sequences.count};
    formula_run(work->epilogue, self, region_of(rows, units), gate_of(&cell, states, i).data, 4 * size);
  }
}

void record_recurrent(recorder *in, const kernel *chosen, stage *const *stages) {
  const expression *x = stages[0]->operands.items;
  const shape *weights = &x[RECURRENT_WEIGHTS].space;
  const axis_list outer = list_axes(AXIS(0) | AXIS(1)), inner = list_axes(AXIS(2) | AXIS(3));
  recurrence *work = NEW(in->arena, recurrence);
  *work = (recurrence){in->isa,
                       .epilogue = formula_compile(in, &stages[0]->epilogue, outer, inner, LANE_F32),
                       .packed = packed_weights(chosen),
                       .gates = recurrent_gates(weights),
                       .resets_first = stages[0]->as.recurrent.resets_first,
                       .steps = size_of(in, x->space.dims[0]),
                       .size = weights->dims[2]->value,
                       .directions = weights->dims[0]->value};
  work->operands[RECURRENT_PROJECTED] = formula_compile(in, x, outer, inner, LANE_F32);
  if (!work->packed)
    work->operands[RECURRENT_WEIGHTS] = formula_compile(in, &x[RECURRENT_WEIGHTS], list_axes(AXIS(2)), outer, LANE_F32);
  for (int i = RECURRENT_HIDDEN; i <= RECURRENT_EXTRA; i++)
    work->operands[i] = formula_compile(in, &x[i], list_axes(AXIS(0)), list_axes(AXIS(1) | AXIS(2)), LANE_F32);
  work->operands[RECURRENT_LENGTHS] =
      formula_compile(in, &x[RECURRENT_LENGTHS], list_axes(0), list_axes(AXIS(0)), LANE_I64);
  work->sequences = partition_by_length(size_of(in, x->space.dims[1]), 1, MOST_SEQUENCES);
  work->sequences = partition_for_threads(in, work->sequences, work->directions, 1);

  const int64_t units = longest_part(&work->sequences) * work->size;
  work->weights_at = reserve(in, work->packed ? 0 : work->gates * gate_elements(work), 4);
  work->projected_at = reserve(in, work->gates * units, 4);
  work->sums_at = reserve(in, work->gates * units, 4);
  work->states_at = reserve(in, 4 * units, 4);
  add_job(in, run_recurrent, work, work->sequences.parts * work->directions,
          (double)count_along(in, &x->space, ~0u) * (double)work->size / 8);
}
