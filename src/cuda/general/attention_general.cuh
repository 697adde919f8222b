// The general attention, without tensor cores. A block takes 32 queries and 64 columns of the result, and goes through
// the keys 64 at a time with a running softmax. A thread has 4 queries, and every 16th key or 4 columns.
#include "combine.cuh"
#include "sight.cuh"

typedef Epilogue::Result T;
constexpr int QUERY_TILE = 32, WIDE = 64, STEP = 32;

// Rows of tiles are read RUN elements at a time, and padded by as many, so that neighbouring ones lie in other banks.
constexpr int RUN = 4;
typedef Vec<T, RUN> Run;

// An operand's rows, as far as they exist, from (row, column) on. All loads are in flight before the first store.
template <class Operand, int HEIGHT, int WIDTH> struct Fetched {
  T own[HEIGHT * WIDTH / THREADS];

  INLINE Fetched(const Params &p, Index head, Index row, Index rows, Index column, Index columns) {
    UNROLLED (int k = 0; k < HEIGHT * WIDTH / THREADS; k++) {
      const int y = k * (THREADS / WIDTH) + threadIdx.x / WIDTH, x = threadIdx.x % WIDTH;
      own[k] = row + y < rows && column + x < columns ? Operand::run(p, head, row + y, column + x)[0] : 0;
    }
  }
  INLINE void store(T (*tile)[WIDTH + RUN]) const {
    UNROLLED (int k = 0; k < HEIGHT * WIDTH / THREADS; k++)
      tile[k * (THREADS / WIDTH) + threadIdx.x / WIDTH][threadIdx.x % WIDTH] = own[k];
  }
};

// sums[i][j] += left(i, k) * right(j, k) over one step. left(i, k) is a run along k, and so is right(j, k), unless it
// is TRANSPOSED: then it is the run along j at depth k + j.
template <bool TRANSPOSED, class Left, class Right> INLINE void multiply(T (&sums)[4][4], Left left, Right right) {
  __syncthreads();
  UNROLLED_BY (2, int k = 0; k < STEP; k += RUN) {
    Run a[4], b[4];
    UNROLLED (int i = 0; i < 4; i++) a[i] = load_lanes<RUN>(left(i, k)), b[i] = load_lanes<RUN>(right(i, k));
    UNROLLED (int v = 0; v < RUN; v++)
      UNROLLED (int i = 0; i < 16; i++) sums[i / 4][i % 4] += a[i / 4][v] * (TRANSPOSED ? b[v][i % 4] : b[i % 4][v]);
  }
  __syncthreads();
}

KERNEL(THREADS) {
  __shared__ __align__(16) T queries[QUERY_TILE][STEP + RUN], weights[QUERY_TILE][WIDE + RUN];
  __shared__ __align__(16) union { T keys[WIDE][STEP + RUN], values[STEP][WIDE + RUN]; } tile;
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
      const Fetched<Q, QUERY_TILE, STEP> q(p, head, first_query, QUERIES, d, DEPTH);
      const Fetched<K, WIDE, STEP> keys(p, head / GROUP, first_key, end, d, DEPTH);
      q.store(queries), keys.store(tile.keys);
      multiply<false>(
          scores, [&](int i, int k) { return &queries[row + i][k]; },
          [&](int j, int k) { return &tile.keys[lane + 16 * j][k]; });
    }

    Fetched<V, STEP, WIDE> values(p, head / GROUP, first_key, end, first_column, COLUMNS);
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
      values.store(tile.values);
      if (!half) values = {p, head / GROUP, first_key + STEP, end, first_column, COLUMNS};
      multiply<true>(
          sums, [&](int i, int k) { return &weights[row + i][half + k]; },
          [&](int j, int k) { return &tile.values[k + j][RUN * lane]; });
    }
  }

  UNROLLED (int i = 0; i < 4; i++) {
    const T weight = across_lanes<16>(Total<SUM, T>{total[i]}).value, whole = weight == 0 && !EMPTY_IS_NAN ? 1 : weight;
    UNROLLED (int j = 0; j < 4; j++)
      if (first_query + row + i < QUERIES && first_column + RUN * lane + j < COLUMNS)
        Epilogue::run(p, head, first_query + row + i, first_column + RUN * lane + j, {sums[i][j] / whole});
  }
}
