// The prelude that normalises each row of the activations, without making the product wait for it.
//
// The rows are multiplied as they are, by weights that hold the norm's gains and, if it is centred, that sum to 0 in
// each column, which cancels a row's mean. Each thread measures its own rows as they pass through shared memory, and
// in the end divides its sums by their deviation. The norm's shifts come to one more bias.
#pragma once
#include "mma.cuh"

struct Epilogue : UnshiftedEpilogue {
#ifdef SHIFTS
  struct Fixed {
    UnshiftedEpilogue::Fixed own;
    Vec<float, WIDTH> shifts;
  };

  static INLINE Fixed fixed(const Params &p, Index column) {
    return {UnshiftedEpilogue::fixed(p, column), load_lanes<WIDTH, WIDTH, CONSTANT>(SHIFTS + column)};
  }

  template <class Watch>
  static INLINE auto finish(const Params &p, Index row, Index column, const Fixed &fixed, const Loaded &loaded,
                            Vec<Result, WIDTH> result, Watch &&watch) {
    UNROLLED (int v = 0; v < WIDTH; v++) result[v] += fixed.shifts[v];
    return UnshiftedEpilogue::finish(p, row, column, fixed.own, loaded, result, watch);
  }
#endif
};

// Of a thread's rows.
struct RowMoments {
  float sums[2 * BANDS], squares[2 * BANDS];
#if STORES_NORMED
  // Later stages read the norm's result too, so tiles of columns also store its channels of the same numbers.
  static constexpr int NORMED_STRIPS = TILE_COLUMNS / 32;
  static_assert(CHANNELS <= COLUMNS);
  Raw::Loaded raw[NORMED_STRIPS][2 * BANDS];
  Normalised::Fixed fixed[NORMED_STRIPS];

  // visit(strip, row, channel)
  template <class Visit> static INLINE void each_normed(const Index *rows, int first_column, Visit visit) {
    UNROLLED (int i = 0; i < NORMED_STRIPS * 2 * BANDS; i++) {
      const int strip = i / (2 * BANDS), r = i % (2 * BANDS), channel = first_column + strip * 32 + threadIdx.x % 4 * 8;
      if (channel < CHANNELS && rows[r] >= 0) visit(strip, r, channel);
    }
  }
#endif

  INLINE void begin(const Params &p, const Index *rows, int first_column) {
    UNROLLED (int r = 0; r < 2 * BANDS; r++) sums[r] = squares[r] = 0;
#if STORES_NORMED
    each_normed(rows, first_column, [&](int strip, int r, int channel) {
      if (!r) fixed[strip] = Normalised::fixed(p, channel);
      raw[strip][r] = Raw::load(p, rows[r], channel);
    });
#endif
  }

  // 32 bytes of each of a band's rows, as load_matrices gives them.
  INLINE void add(int band, const u32 (&words)[4]) {
    UNROLLED (int i = 0; i < 8; i++) {
      const float x = widen(bit_cast<Vec<Element, 2>>(words[i % 4])[i / 4]);
      if (PRELUDE_CENTRED) sums[2 * band + i % 2] += x;
      squares[2 * band + i % 2] += x * x;
    }
  }

  // scale_row(r, factor) is to multiply a row's sums.
  template <class ScaleRow>
  INLINE void finish(const Params &p, const Index *rows, int first_column, ScaleRow scale_row) {
    const auto row_mean = [](float x) { return x += shuffle_xor(x, 1), (x + shuffle_xor(x, 2)) * (1.0f / CHANNELS); };
    float means[2 * BANDS], scales[2 * BANDS];
    UNROLLED (int r = 0; r < 2 * BANDS; r++) {
      means[r] = PRELUDE_CENTRED ? row_mean(sums[r]) : 0;
      const float variance = row_mean(squares[r]) - square(means[r]);
      // Less than this is the rounding of a row whose elements are all equal.
      scales[r] = PRELUDE_CENTRED && variance < 0x1p-20f * square(means[r]) ? 0 : rsqrtf(variance + PRELUDE_EPSILON);
      scale_row(r, scales[r]);
    }
#if STORES_NORMED
    each_normed(rows, first_column, [&](int strip, int r, int channel) {
      auto x = Raw::finish(p, rows[r], channel, Raw::fixed(p, channel), raw[strip][r]);
      UNROLLED (int v = 0; v < 8; v++) x[v] = (x[v] - means[r]) * scales[r];
      Normalised::finish(p, rows[r], channel, fixed[strip], Normalised::load(p, rows[r], channel), x);
    });
#endif
  }
};
