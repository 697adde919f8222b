// The prelude that normalises each row of the activations, without making the product wait for it.
//
// The rows are multiplied as they are, by weights that hold the norm's gains and, if it is centred, that sum to 0 in
// each column, which cancels a row's mean. The rows are measured as they pass through shared memory, and in the
// end the sums are divided by their deviation. The norm's shifts come to one more bias.
//
// In a slot the rows lie just before the weights, and after eight rows of ones if the norm is centred. So a product
// that is wider by GRAM_COLUMNS also gives each row's sum and, on a diagonal, its squares. That suits a short kernel,
// whose tensor cores have time to spare, but whose few warps have none. Otherwise each warp reads its rows and adds
// them up.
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

// Of a thread's rows, in parts that the four threads of a row share.
struct RowMoments {
  float sums[2 * BANDS][2], squares[2 * BANDS][2];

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

  static INLINE float row_mean(const float (&parts)[2]) {
    float total = parts[0] + parts[1];
    total += shuffle_xor(total, 1);
    return (total + shuffle_xor(total, 2)) * (1.0f / CHANNELS);
  }

  // What a row's sums are to be multiplied by.
  INLINE float scale(int r) const {
    const float mean = PRELUDE_CENTRED ? row_mean(sums[r]) : 0, variance = row_mean(squares[r]) - square(mean);
    // Less than this is the rounding of a row whose elements are all equal.
    return PRELUDE_CENTRED && variance < 0x1p-20f * square(mean) ? 0 : rsqrtf(variance + PRELUDE_EPSILON);
  }
};
