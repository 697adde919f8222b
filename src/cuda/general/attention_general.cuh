// The general attention, without tensor cores. A block takes 32 queries and 64 columns of the result, and goes through
// the keys 64 at a time with a running softmax. A thread has 4 queries, and every 16th key or column.
#include "combine.cuh"
#include "sight.cuh"

typedef Epilogue::Result T;
constexpr int QUERY_TILE = 32, WIDE = 64, STEP = 32;

// An operand's rows, as far as they exist, from (row, column) on.
template <class Operand, int HEIGHT, int WIDTH>
INLINE void fetch(const Params &p, T (*tile)[WIDTH + 1], Index head, Index row, Index rows, Index column,
                  Index columns) {
  UNROLLED_BY (8, int i = threadIdx.x; i < HEIGHT * WIDTH; i += THREADS) {
    const bool exists = row + i / WIDTH < rows && column + i % WIDTH < columns;
    tile[i / WIDTH][i % WIDTH] = exists ? Operand::run(p, head, row + i / WIDTH, column + i % WIDTH)[0] : 0;
  }
}

// sums += left(i, k) * right(j, k) over one step.
template <class Left, class Right> INLINE void multiply(T (&sums)[4][4], Left left, Right right) {
  __syncthreads();
  UNROLLED_BY (8, int k = 0; k < STEP; k++)
    UNROLLED (int i = 0; i < 16; i++) sums[i / 4][i % 4] += left(i / 4, k) * right(i % 4, k);
  __syncthreads();
}

KERNEL(THREADS) {
  __shared__ T queries[QUERY_TILE][STEP + 1], weights[QUERY_TILE][WIDE + 1];
  __shared__ union { T keys[WIDE][STEP + 1], values[STEP][WIDE + 1]; } tile;
  begin_kernel();
  const int lane = threadIdx.x % 16, row = threadIdx.x / 16 * 4;
  const Index first_column = blockIdx.x % SLICES * WIDE, first_query = blockIdx.x / SLICES % QUERY_TILES * QUERY_TILE;
  const Index head = blockIdx.x / SLICES / QUERY_TILES;

  const Sight sight(p, head);
  const Index end = sight.end_key(first_query + QUERY_TILE - 1);
  const T sink = sink_of<T>(p, head);
  T peak[4] = {sink, sink, sink, sink}, total[4], sums[4][4] = {};
  UNROLLED (int i = 0; i < 4; i++) total[i] = HAS_SINKS && !lane;
  for (Index first_key = sight.first_key(first_query); first_key < end; first_key += WIDE) {
    T scores[4][4] = {};
    for (Index d = 0; d < DEPTH; d += STEP) {
      fetch<Q, QUERY_TILE, STEP>(p, queries, head, first_query, QUERIES, d, DEPTH);
      fetch<K, WIDE, STEP>(p, tile.keys, head / GROUP, first_key, end, d, DEPTH);
      multiply(
          scores, [&](int i, int k) { return queries[row + i][k]; },
          [&](int j, int k) { return tile.keys[lane + 16 * j][k]; });
    }

    UNROLLED (int i = 0; i < 4; i++) {
      Total<MAXIMUM, T> highest = {peak[i]};
      UNROLLED (int j = 0; j < 4; j++) {
        const Index key = first_key + lane + 16 * j;
        const bool seen = sight.sees(first_query + row + i, key);
        const T scaled = scores[i][j] * T(SCALE);
        scores[i][j] = !seen ? -INFINITE : CAPPED ? T(CAP) * tanh(scaled / T(CAP)) : scaled;
#if MASKED
        if (seen && first_query + row + i < QUERIES) scores[i][j] += Mask::run(p, head, first_query + row + i, key)[0];
#endif
        highest.add(scores[i][j], 0);
      }
      const T higher = across_lanes<16>(highest).value, base = higher == -INFINITE ? 0 : higher,
              shrink = exp(peak[i] - base);
      peak[i] = higher;
      total[i] *= shrink;
      UNROLLED (int j = 0; j < 4; j++) {
        total[i] += weights[row + i][lane + 16 * j] = exp(scores[i][j] - base);
        sums[i][j] *= shrink;
      }
    }

    for (int half = 0; half < WIDE && first_key + half < end; half += STEP) {
      fetch<V, STEP, WIDE>(p, tile.values, head / GROUP, first_key + half, end, first_column, COLUMNS);
      multiply(
          sums, [&](int i, int k) { return weights[row + i][half + k]; },
          [&](int j, int k) { return tile.values[k][lane + 16 * j]; });
    }
  }

  UNROLLED (int i = 0; i < 4; i++) {
    const T weight = across_lanes<16>(Total<SUM, T>{total[i]}).value, whole = weight == 0 && !EMPTY_IS_NAN ? 1 : weight;
    UNROLLED (int j = 0; j < 4; j++)
      if (first_query + row + i < QUERIES && first_column + lane + 16 * j < COLUMNS)
        Epilogue::run(p, head, first_query + row + i, first_column + lane + 16 * j, {sums[i][j] / whole});
  }
}
