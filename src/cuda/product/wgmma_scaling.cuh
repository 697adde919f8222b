// The sequel that quantizes each stretch of SCALED_COLUMNS in a row with a scale of its own. A quad of threads holds
// it.
#pragma once
#include "scaling.cuh"

struct Ending : PlainEnding<> {
  static constexpr int SPAN = THREAD_COLUMNS, OWN = SCALED_COLUMNS / 4, STRETCHES = TILE_COLUMNS / SCALED_COLUMNS;

  INLINE void finish(const Params &p, const Place &place, Sums &sums) {
    float results[2 * BANDS][STRETCHES * OWN] = {};
    PlainEnding::finish(p, place, sums, [&](int s, int r, int c, const auto &values) {
      UNROLLED (int v = 0; v < Epilogue::WIDTH; v++) results[r][s * SPAN + c + v] = values[v];
    });
    UNROLLED (int r = 0; r < 2 * BANDS; r++)
      UNROLLED (int stretch = 0; stretch < STRETCHES; stretch++) {
        const float *own = results[r] + stretch * OWN;
        float peak = -INFINITE;
        UNROLLED (int i = 0; i < OWN; i++) peak = fn_max(peak, magnitude_of(own[i]));
        UNROLLED (int mask = 1; mask < 4; mask *= 2) peak = fn_max(peak, shuffle_xor(peak, mask));
        if (place.rows[r] < 0) continue;
        const Index index = place.rows[r] * (COLUMNS / SCALED_COLUMNS) + place.tile.column / SCALED_COLUMNS + stretch;
        const RowScale scale(p, index, peak, place.lane % 4 == 0);
        UNROLLED (int i = 0; i < OWN; i += Scaled::WIDTH) {
          Vec<float, Scaled::WIDTH> x;
          UNROLLED (int v = 0; v < Scaled::WIDTH; v++) x[v] = own[i + v];
          scale.store(p, (i / SPAN * 4 + place.lane % 4) * SPAN + i % SPAN, x);
        }
      }
  }
};
