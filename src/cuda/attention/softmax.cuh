// The running softmax of attention. A thread holds two of a warp's 16 queries, in the tensor cores' layout: of each
// block of eight keys, or eight result columns, it has two for the first query and then two for the second.
#pragma once

// What the mask adds to N scores.
template <int N> struct MaskTile {
#if MASKED
  static constexpr int PIECES = 2 / Mask::WIDTH;
  Vec<Mask::Value, Mask::WIDTH> values[N / 8][2][PIECES];

  INLINE MaskTile(const Params &p, int head, int first_query, int first_key) {
    const int lane = threadIdx.x % 32;
    UNROLLED (int i = 0; i < N / 4 * PIECES; i++) {
      const int block = i / (2 * PIECES), row = i / PIECES % 2, piece = i % PIECES;
      values[block][row][piece] = Mask::run(p, head, min(first_query + row * 8 + lane / 4, QUERIES - 1),
                                            min(first_key + block * 8 + lane % 4 * 2 + piece, KEYS - Mask::WIDTH));
    }
  }

  INLINE void apply(float (&scores)[N / 8][4]) const {
    UNROLLED (int block = 0; block < N / 8; block++)
      UNROLLED (int i = 0; i < 4; i++)
        scores[block][i] = fmaf(scores[block][i], SCALE, values[block][i / 2][i % PIECES][i % Mask::WIDTH]);
  }
#else
  INLINE MaskTile(const Params &, int, int, int) {}
  INLINE void apply(float (&)[N / 8][4]) const {}
#endif
};

// Gives no weight to the keys from `count` on.
template <int BLOCKS> INLINE void drop_keys(float (&scores)[BLOCKS][4], int count) {
  UNROLLED (int block = 0; block < BLOCKS; block++)
    UNROLLED (int i = 0; i < 4; i++)
      if (block * 8 + 8 > count && block * 8 + (int)threadIdx.x % 4 * 2 + i % 2 >= count) scores[block][i] = -INFINITE;
}

struct RunningSoftmax {
  float peak[2] = {-INFINITE, -INFINITE}, weight[2] = {};

  // Turns one query's scores into weights relative to the highest so far. Returns the factor for earlier sums.
  template <int BLOCKS> INLINE float weigh(float (&scores)[BLOCKS][4], int row) {
    float highest[2] = {peak[row], peak[row]}, sums[2] = {};
    UNROLLED (int i = 0; i < 2 * BLOCKS; i++) highest[i % 2] = fmaxf(highest[i % 2], scores[i / 2][2 * row + i % 2]);
    float higher = fmaxf(highest[0], highest[1]);
    higher = fmaxf(higher, shuffle_xor(higher, 1));
    higher = fmaxf(higher, shuffle_xor(higher, 2));
    const float base = higher == -INFINITE ? 0 : higher, factor = MASKED ? LOG2_E : LOG2_E * SCALE;
    UNROLLED (int i = 0; i < 2 * BLOCKS; i++) {
      // A mask may be so large that it must be subtracted before it is scaled.
      float &x = scores[i / 2][2 * row + i % 2];
      x = quick_exp2(MASKED ? (x - base) * factor : fmaf(x, factor, -base * factor));
      sums[i % 2] += x;
    }
    const float shrink = quick_exp2((peak[row] - base) * factor);
    peak[row] = higher;
    weight[row] = weight[row] * shrink + sums[0] + sums[1];
    return shrink;
  }

  INLINE float final_scale(int row) const {
    const float half = weight[row] + shuffle_xor(weight[row], 1);
    return quick_reciprocal(half + shuffle_xor(half, 2));
  }
};

// The weights of 16 keys, from `block` on, as the left operand of a product.
template <class Half, int BLOCKS> INLINE void pack_weights(u32 (&a)[4], const float (&weights)[BLOCKS][4], int block) {
  UNROLLED (int i = 0; i < 4; i++)
    a[i] = pack_pair<Half>(weights[block + i / 2][i % 2 * 2], weights[block + i / 2][i % 2 * 2 + 1]);
}
