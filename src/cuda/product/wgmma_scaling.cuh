// The sequel that quantizes each stretch of SCALED_COLUMNS in a row with a scale of its own. A quad of threads holds
// it.
#pragma once
#include "scaling.cuh"

// Results wait for their peaks in the registers of the sums, so the epilogue has room to read only a little ahead.
struct Ending : PlainEnding<SPARE_REGISTERS - 24> {
  static constexpr int SPAN = THREAD_COLUMNS, OWN = SCALED_COLUMNS / 4;
  static constexpr int HEIGHT = 2 * BANDS, STRETCHES = HEIGHT * TILE_COLUMNS / SCALED_COLUMNS;
  static constexpr int AT_ONCE = STRETCHES % 4 ? 2 : 4;

  // The quad has a stretch of each of its rows for every SCALED_COLUMNS of the tile.
  static INLINE float result(Sums &sums, int stretch, int i) {
    return bit_cast<float>(sums.in_strip((stretch / HEIGHT * OWN + i) / SPAN, stretch % HEIGHT, i % SPAN));
  }

  // Among all of the result's; or -1.
  static INLINE Index index_of(const Place &place, int stretch) {
    const Index row = place.rows[stretch % HEIGHT];
    return row < 0 ? -1 : row * (COLUMNS / SCALED_COLUMNS) + place.tile.column / SCALED_COLUMNS + stretch / HEIGHT;
  }

  static INLINE float peak_of(Sums &sums, int stretch) {
    float peaks[2] = {magnitude_of(result(sums, stretch, 0)), magnitude_of(result(sums, stretch, 1))};
    UNROLLED (int i = 2; i < OWN; i++) peaks[i % 2] = fn_max(peaks[i % 2], magnitude_of(result(sums, stretch, i)));
    float peak = fn_max(peaks[0], peaks[1]);
    UNROLLED (int mask = 1; mask < 4; mask *= 2) peak = fn_max(peak, shuffle_xor(peak, mask));
    return peak;
  }

  // A gain takes a division, so each thread finds only one.
  static INLINE void scale_stretches(const Params &p, const Place &place, Sums &sums, int first) {
    float peak = 1;
    Index own = -1;
    UNROLLED (int k = 0; k < AT_ONCE; k++) {
      const float found = peak_of(sums, first + k);
      const Index index = index_of(place, first + k);
      if (1 << place.lane % 4 >> k & 1) peak = found, own = index;  // with ==, the compiler would index the rows
    }
    const float gain = RowScale::of_peak(p, own, peak, own >= 0).gain;

    UNROLLED (int k = 0; k < AT_ONCE; k++) {
      const RowScale scale = {index_of(place, first + k), __shfl_sync(~0u, gain, k, 4)};
      if (place.rows[(first + k) % HEIGHT] < 0) continue;
      UNROLLED (int i = 0; i < OWN; i += Scaled::WIDTH) {
        Vec<float, Scaled::WIDTH> x;
        UNROLLED (int v = 0; v < Scaled::WIDTH; v++) x[v] = result(sums, first + k, i + v);
        scale.store(p, (i / SPAN * 4 + place.lane % 4) * SPAN + i % SPAN, x);
      }
    }
  }

  INLINE void finish(const Params &p, const Place &place, Sums &sums) {
    PlainEnding::finish(p, place, sums, [&](int s, int r, int c, const auto &values) {
      UNROLLED (int v = 0; v < Epilogue::WIDTH; v++) sums.in_strip(s, r, c + v) = bit_cast<Accumulator>(values[v]);
    });
    UNROLLED (int first = 0; first < STRETCHES; first += AT_ONCE) scale_stretches(p, place, sums, first);
  }
};
