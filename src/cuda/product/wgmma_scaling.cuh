// The sequel that quantizes each stretch of SCALED_COLUMNS in a row with a scale of its own. A quad of threads holds
// it.
#pragma once
#include "scaling.cuh"

// Results wait for their peaks in the registers of the sums, so the epilogue has room to read only a little ahead.
struct Ending : PlainEnding<SPARE_REGISTERS - 24> {
  static constexpr int SPAN = THREAD_COLUMNS, OWN = SCALED_COLUMNS / 4;

  static INLINE void scale_stretch(const Params &p, const Place &place, Sums &sums, int r, int stretch) {
    const auto result = [&](int i) { return bit_cast<float>(sums.in_strip((stretch * OWN + i) / SPAN, r, i % SPAN)); };
    float peaks[2] = {-INFINITE, -INFINITE};
    UNROLLED (int i = 0; i < OWN; i++) peaks[i % 2] = fn_max(peaks[i % 2], magnitude_of(result(i)));
    float peak = fn_max(peaks[0], peaks[1]);
    UNROLLED (int mask = 1; mask < 4; mask *= 2) peak = fn_max(peak, shuffle_xor(peak, mask));
    if (place.rows[r] < 0) return;

    const Index index = place.rows[r] * (COLUMNS / SCALED_COLUMNS) + place.tile.column / SCALED_COLUMNS + stretch;
    const RowScale scale(p, index, peak, place.lane % 4 == 0);
    UNROLLED (int i = 0; i < OWN; i += Scaled::WIDTH) {
      Vec<float, Scaled::WIDTH> x;
      UNROLLED (int v = 0; v < Scaled::WIDTH; v++) x[v] = result(i + v);
      scale.store(p, (i / SPAN * 4 + place.lane % 4) * SPAN + i % SPAN, x);
    }
  }

  INLINE void finish(const Params &p, const Place &place, Sums &sums) {
    PlainEnding::finish(p, place, sums, [&](int s, int r, int c, const auto &values) {
      UNROLLED (int v = 0; v < Epilogue::WIDTH; v++) sums.in_strip(s, r, c + v) = bit_cast<Accumulator>(values[v]);
    });
    UNROLLED (int r = 0; r < 2 * BANDS; r++)
      UNROLLED (int stretch = 0; stretch < TILE_COLUMNS / SCALED_COLUMNS; stretch++)
        scale_stretch(p, place, sums, r, stretch);
  }
};
