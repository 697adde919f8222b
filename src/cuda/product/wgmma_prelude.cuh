// The prelude that normalises each row of the activations, without making the product wait for it.
//
// The rows are multiplied as they are, by weights that hold the norm's gains and, if it is centred, that sum to 0 in
// each column, which cancels a row's mean. The rows are measured as they pass through shared memory, and in the
// end the sums are divided by their deviation. The norm's shifts come to one more bias.
//
// In a slot the rows lie just before the weights, and after eight rows of ones if the norm is centred. So a product
// that is wider by GRAM_COLUMNS also gives each row's sum and, on a diagonal, its squares. That suits a short kernel,
// whose tensor cores have time to spare, but whose few warps have none. Otherwise each warp reads its rows and adds
// them up. Best of all, the product before the norm has left each row's moments: see wgmma_measure.cuh.
#pragma once
#include "mma.cuh"

struct Epilogue : UnshiftedEpilogue {
#ifdef SHIFTS
  struct Fixed {
    UnshiftedEpilogue::Fixed own;
    Vec<float, WIDTH> shifts;
  };

  static INLINE Fixed fixed(const Params &p, Index column) {
    return {UnshiftedEpilogue::fixed(p, column), load_lanes<WIDTH>(SHIFTS + column)};
  }

  template <class Watch>
  static INLINE auto finish(const Params &p, Index row, Index column, const Fixed &fixed, const Loaded &loaded,
                            Vec<Result, WIDTH> result, Watch &&watch) {
    UNROLLED (int v = 0; v < WIDTH; v++) result[v] += fixed.shifts[v];
    return UnshiftedEpilogue::finish(p, row, column, fixed.own, loaded, result, watch);
  }
#endif
};

// What normalises a row.
struct RowNorm {
  float mean, scale;

  // Each thread of a quad gives its share of the row's moments.
  static INLINE RowNorm of_moments(float sum, float squares) {
    const float mean = PRELUDE_CENTRED ? across_quad(sum) * (1.0f / CHANNELS) : 0;
    const float variance = across_quad(squares) * (1.0f / CHANNELS) - square(mean);
    // Less than this is the rounding of a row whose elements are all equal.
    return {mean, PRELUDE_CENTRED && variance < 0x1p-20f * square(mean) ? 0 : rsqrtf(variance + PRELUDE_EPSILON)};
  }
};

#if MEASURES_ROWS
// Of a thread's rows, in parts that the four threads of a row share.
struct RowMoments {
  float sums[2 * BANDS][2], squares[2 * BANDS][2];

  INLINE void begin(const Params &, const Index *) { *this = {}; }

  // 32 bytes of each of a band's rows, as load_matrices gives them.
  INLINE void add(int band, const u32 (&words)[4]) {
    const auto x = widen_all(bit_cast<Vec<Element, 8>>(words));
    UNROLLED (int i = 0; i < 8; i++) {
      const int r = 2 * band + i / 2 % 2;
      sums[r][i % 2] += x[i];
      squares[r][i % 2] = fmaf(x[i], x[i], squares[r][i % 2]);
    }
  }

  template <int N> INLINE void take_from_gram(const float (&all)[N]) {
    const int warp = threadIdx.x / 32 % 4, lane = threadIdx.x % 32;
    UNROLLED (int i = 0; i < 4; i++) {
      const int r = i / 2, half = i % 2;
      if (PRELUDE_CENTRED) sums[r][half] = all[i] / 8;
      UNROLLED (int block = r; block < GRAM_COLUMNS / 8 - PRELUDE_CENTRED; block += 2)
        if (warp == block / 2 && lane % 4 * 2 + half == lane / 4)
          squares[r][half] = all[4 * (block + PRELUDE_CENTRED) + i];
    }
  }

  INLINE RowNorm norm(int r) const {
    return RowNorm::of_moments(sums[r][0] + sums[r][1], squares[r][0] + squares[r][1]);
  }
};
#else
struct RowMoments {
  static constexpr int OWN = 2 * MOMENT_PARTS / 4;  // of a row's floats
  Vec<float, OWN> parts[2 * BANDS];

  INLINE void begin(const Params &p, const Index *rows) {
    UNROLLED (int r = 0; r < 2 * BANDS; r++)
      parts[r] = load_lanes<OWN>(MOMENTS + ((i64)max(rows[r], 0) * 4 + threadIdx.x % 4) * OWN);
  }

  INLINE RowNorm norm(int r) const {
    float totals[2] = {parts[r][0], parts[r][1]};
    UNROLLED (int i = 2; i < OWN; i++) totals[i % 2] += parts[r][i];
    return RowNorm::of_moments(totals[0], totals[1]);
  }
};
#endif
