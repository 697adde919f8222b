// The running softmax of attention. A thread holds two of a warp's 16 queries, in the tensor cores' layout: of each
// block of eight keys, or eight result columns, it has two for the first query and then two for the second.
#pragma once

#include "sight.cuh"

// Whether scores are scaled before the softmax. Otherwise the scale rides on the exponential's own factor.
constexpr bool SCALED_EARLY = MASKED || CAPPED || HAS_SINKS;

// The hardware's own tanh is too rough once a cap has multiplied it.
INLINE float capped(float score) {
  return CAP - 2 * CAP * quick_reciprocal(1 + quick_exp2(score * (2 * LOG2_E * SCALE / CAP)));
}

// The head and query of each of a thread's two rows.
struct Rows {
  int heads[2], queries[2];

  static INLINE Rows from(int head, int first_query) {
    const int upper = first_query + threadIdx.x % 32 / 4;
    return {{head, head}, {upper, upper + 8}};
  }
};

// What the mask adds to N scores.
template <int N> struct MaskTile {
#if MASKED
  static constexpr int PIECES = 2 / Mask::WIDTH;
  Vec<Mask::Value, Mask::WIDTH> values[N / 8][2][PIECES];

  INLINE MaskTile(const Params &p, const Rows &rows, int first_key) {
    UNROLLED (int i = 0; i < N / 4 * PIECES; i++) {
      const int block = i / (2 * PIECES), row = i / PIECES % 2, piece = i % PIECES;
      const int key = min(first_key + block * 8 + (int)threadIdx.x % 4 * 2 + piece, KEYS - Mask::WIDTH);
      values[block][row][piece] =
          Mask::run(p, rows.heads[row], min(rows.queries[row], QUERIES - 1), HAS_LENGTHS ? max(key, 0) : key);
    }
  }
  INLINE float addend(int block, int i) const { return values[block][i / 2][i % PIECES][i % Mask::WIDTH]; }
#else
  INLINE MaskTile(const Params &, const Rows &, int) {}
  INLINE float addend(int, int) const { return 0; }
#endif

  INLINE void apply(float (&scores)[N / 8][4]) const {
    UNROLLED (int block = 0; block < N / 8 && SCALED_EARLY; block++)
      UNROLLED (int i = 0; i < 4; i++) {
        float &x = scores[block][i];
        x = CAPPED ? capped(x) + addend(block, i) : fmaf(x, SCALE, addend(block, i));
      }
  }
};

// Gives no weight to the keys that are out of each row's sight.
template <int BLOCKS>
INLINE void drop_unseen(float (&scores)[BLOCKS][4], const Sight &sight, const Rows &rows, int first_key) {
  UNROLLED (int row = 0; row < 2; row++) {
    const int own = first_key + (int)threadIdx.x % 4 * 2;
    const int first = sight.first_key(rows.queries[row]) - own, end = sight.end_key(rows.queries[row]) - own;
    UNROLLED (int i = 0; i < 2 * BLOCKS; i++) {
      const int key = i / 2 * 8 + i % 2;
      if (key >= end || ((BEHIND || HAS_LENGTHS) && key < first)) scores[i / 2][2 * row + i % 2] = -INFINITE;
    }
  }
}

// Whether 16 queries all see all of `count` keys.
INLINE bool sees_all(const Sight &sight, int first_query, int first_key, int count) {
  return first_key >= sight.first_key(first_query + 15) && first_key + count <= sight.end_key(first_query);
}

INLINE float exponent_factor() { return SCALED_EARLY ? LOG2_E : LOG2_E * SCALE; }
// What the sums of a row with this total weight are multiplied by.
INLINE float normaliser(float total) { return total == 0 && !EMPTY_IS_NAN ? 0 : quick_reciprocal(total); }

struct RunningSoftmax {
  float peak[2] = {-INFINITE, -INFINITE}, weight[2] = {};

  // The four threads of a row share its sink.
  INLINE void add_sinks(const Params &p, const Rows &rows) {
    UNROLLED (int row = 0; row < 2 && HAS_SINKS; row++) {
      peak[row] = sink_of<float>(p, rows.heads[row]);
      weight[row] = 0.25f;
    }
  }

  // Takes one query's scores into its peak. Returns the factor for earlier sums.
  template <int BLOCKS> INLINE float raise_peak(const float (&scores)[BLOCKS][4], int row) {
    const float former = peak[row];
    float highest[2] = {former, former};
    UNROLLED (int i = 0; i < 2 * BLOCKS; i++) highest[i % 2] = fmaxf(highest[i % 2], scores[i / 2][2 * row + i % 2]);
    peak[row] = fmaxf(highest[0], highest[1]);
    UNROLLED (int mask = 1; mask < 4; mask *= 2) peak[row] = fmaxf(peak[row], shuffle_xor(peak[row], mask));
    const float shrink = quick_exp2((former - base(row)) * exponent_factor());
    weight[row] *= shrink;
    return shrink;
  }

  // A peak need not be the highest score, so long as no weight passes 2^8. False if that is sure for the whole warp,
  // which then need not rescale its sums. Hopper compares three integers at once, and floats that are not negative are
  // in the order of their bits.
  template <int BLOCKS> INLINE bool may_outgrow_peaks(const float (&scores)[BLOCKS][4]) const {
    int highest[2][2] = {};
    UNROLLED (int i = 0; i < 2 * BLOCKS; i++) {
      int &x = highest[i % 2][i / 2 % 2];
      x = max(x, max(__float_as_int(scores[i / 2][i % 2 * 2]), __float_as_int(scores[i / 2][i % 2 * 2 + 1])));
    }
    const auto is_near = [&](int row) {
      return __int_as_float(max(highest[row][0], highest[row][1])) - peak[row] <= 8 / exponent_factor();
    };
    return !__all_sync(~0u, is_near(0) & is_near(1));
  }

  // Turns one query's scores into weights, relative to its peak.
  template <int BLOCKS> INLINE void exponentiate(float (&scores)[BLOCKS][4], int row) {
    const float origin = base(row), factor = exponent_factor();
    float sums[2] = {weight[row]};
    UNROLLED (int i = 0; i < 2 * BLOCKS; i++) {
      // A mask may be so large that it must be subtracted before it is scaled.
      float &x = scores[i / 2][2 * row + i % 2];
      x = quick_exp2(MASKED ? (x - origin) * factor : fmaf(x, factor, -origin * factor));
      sums[i % 2] = i == 1 ? x : sums[i % 2] + x;
    }
    weight[row] = sums[0] + sums[1];
  }

  template <int BLOCKS> INLINE float weigh(float (&scores)[BLOCKS][4], int row) {
    const float shrink = raise_peak(scores, row);
    exponentiate(scores, row);
    return shrink;
  }

  INLINE float base(int row) const { return peak[row] == -INFINITE ? 0 : peak[row]; }
  INLINE float total(int row) const { return across_quad(weight[row]); }
  INLINE float final_scale(int row) const { return normaliser(total(row)); }
};

// The weights of 16 keys, from `block` on, as the left operand of a product.
template <class Half, int BLOCKS> INLINE void pack_weights(u32 (&a)[4], const float (&weights)[BLOCKS][4], int block) {
  UNROLLED (int i = 0; i < 4; i++)
    a[i] = pack_pair<Half>(weights[block + i / 2][i % 2 * 2], weights[block + i / 2][i % 2 * 2 + 1]);
}
