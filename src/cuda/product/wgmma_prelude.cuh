// The prelude that normalises each row of the activations, without making the product wait for it.
//
// The rows are multiplied as they are, by weights that hold the norm's gains and, if it is centred, that sum to 0 in
// each column, which cancels a row's mean. The rows are measured as they pass through shared memory, and in the
// end the sums are divided by their deviation. The norm's shifts come to one more bias.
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

// Measures COUNT blocks of 16 rows. Eight rows, above eight of ones, are multiplied by their own transpose, whose two
// diagonals then have their squares and their sums.
template <int COUNT> struct Diagonals {
  float products[2 * COUNT][4];

  // 32 bytes of each of a block's rows, as load_matrices gives them.
  INLINE void add(int block, const u32 (&words)[4]) {
    const u32 ones = pack_pair<Element>(1, 1);
    UNROLLED (int half = 0; half < 2; half++)
      mma<Element>(products[2 * block + half], {words[half], ones, words[2 + half], ones}, words[half],
                   words[2 + half]);
  }

  // The mean square and the mean of this thread's row among the r-th eight.
  INLINE float2 moments(int r) const {
    const int row = threadIdx.x % 32 / 4;
    const auto mean = [row](float even, float odd) {
      return __shfl_sync(~0u, row % 2 ? odd : even, row / 2, 4) * (1.0f / CHANNELS);
    };
    return {mean(products[r][0], products[r][1]), mean(products[r][2], products[r][3])};
  }
};

// Of a thread's rows.
struct RowMoments : Diagonals<BANDS> {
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
    UNROLLED (int i = 0; i < 8 * BANDS; i++) products[i / 4][i % 4] = 0;
#if STORES_NORMED
    each_normed(rows, first_column, [&](int strip, int r, int channel) {
      if (!r) fixed[strip] = Normalised::fixed(p, channel);
      raw[strip][r] = Raw::load(p, rows[r], channel);
    });
#endif
  }

  // `found` is as moments() gives it, and scale_row(r, factor) is to multiply a row's sums.
  template <class ScaleRow>
  INLINE void finish(const Params &p, const Index *rows, int first_column, const float2 *found, ScaleRow scale_row) {
    float means[2 * BANDS], scales[2 * BANDS];
    UNROLLED (int r = 0; r < 2 * BANDS; r++) {
      means[r] = PRELUDE_CENTRED ? found[r].y : 0;
      const float variance = found[r].x - square(means[r]);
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
