// One hidden unit of one sequence, in an RNN, a GRU or an LSTM: see graph/recurrent.h.
#pragma once

#if QUICK
INLINE float cell_sigmoid(float x) { return quick_reciprocal(1 + quick_exp2(-LOG2_E * x)); }
// The hardware's own tanh is too coarse for an error that is fed back.
INLINE float cell_tanh(float x) { return fmaf(2, cell_sigmoid(2 * x), -1); }
#else
INLINE float cell_sigmoid(float x) { return 1 / (1 + expf(-x)); }
INLINE float cell_tanh(float x) { return tanhf(x); }
#endif

struct Cell {
  float hidden, extra;

  // From what the input and the states give each gate.
  INLINE void advance(const float (&x)[4], const float (&mixed)[4]) {
    const float first = cell_sigmoid(x[0] + mixed[0]), second = cell_sigmoid(x[1] + mixed[1]);
    if (GATES == 1) hidden = cell_tanh(x[0] + mixed[0]);
    if (GATES == 3)
      hidden = first * hidden + (1 - first) * cell_tanh(x[2] + (RESETS_FIRST ? mixed[2] : second * (mixed[2] + extra)));
    if (GATES == 4) {
      extra = cell_sigmoid(x[2] + mixed[2]) * extra + first * cell_tanh(x[3] + mixed[3]);
      hidden = second * cell_tanh(extra);
    }
  }
};

INLINE Cell first_cell(const Params &p, Index row, int direction, int unit) {
  return {Hidden::run(p, row, direction, unit)[0], Extra::run(p, row, direction, unit)[0]};
}

INLINE void store_last_cell(const Params &p, const Cell &cell, Index row, int direction, int unit) {
  Epilogue::run(p, STEPS, row, direction, unit, {cell.hidden});
  if (GATES == 4) Epilogue::run(p, STEPS + 1, row, direction, unit, {cell.extra});
}

INLINE int time_of(const Params &p, int step, int direction) { return direction ? STEPS - 1 - step : step; }
