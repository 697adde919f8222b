// Scaling a row by its peak, from registers: see scaling.h.
#pragma once

INLINE float magnitude_of(float x) { return ABSOLUTE ? fabsf(x) : x; }

struct RowScale {
  Index row;
  float gain;

  // One of the row's threads `leads`.
  static INLINE RowScale of_peak(const Params &p, Index row, float peak, bool leads) {
    const float gain = Gain::run(p, row, {peak})[0];
    if (leads) Peak::run(p, row, {peak});
    return {row, gain};
  }

  INLINE void store(const Params &p, Index column, Vec<float, Scaled::WIDTH> x) const {
    UNROLLED (int v = 0; v < Scaled::WIDTH; v++) x[v] *= gain;
    Scaled::finish(p, row, column, {}, {}, x);
  }
};
