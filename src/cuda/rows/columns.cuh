// Reduce, where the kept axes are the contiguous ones: neighbouring threads take neighbouring vectors of the COUNT
// results, and LANES of them, further apart, share the LENGTH elements of each.
#include "combine.cuh"

KERNEL(THREADS) {
  begin_kernel();
  constexpr int V = X::WIDTH, ACROSS = THREADS / LANES;
  typedef Total<COMBINER, X::Value> Sum;
  const int lane = threadIdx.x / ACROSS;
  const Index column = ((Index)BLOCK_INDEX * ACROSS + threadIdx.x % ACROSS) * V;

  Vec<Sum, V> sums = splat<V>(Sum{IDENTITY, -1});
  if (column < COUNT) {
    UNROLLED_BY (8, Index position = lane; position < LENGTH; position += LANES) {
      const auto x = X::run(p, position, column);
      UNROLLED (int v = 0; v < V; v++) sums[v].add(x[v], position);
    }
  }

  __shared__ X::Value values[V][THREADS];
  __shared__ Index positions[Sum::POSITIONAL ? V : 1][THREADS];
  UNROLLED (int half = LANES / 2; half; half /= 2) {
    UNROLLED (int v = 0; v < V; v++) {
      if (lane < half || lane >= 2 * half) continue;
      values[v][threadIdx.x] = sums[v].value;
      if (Sum::POSITIONAL) positions[v][threadIdx.x] = sums[v].position;
    }
    __syncthreads();
    const int partner = threadIdx.x + half * ACROSS;
    UNROLLED (int v = 0; v < V; v++)
      if (lane < half) sums[v].add(values[v][partner], Sum::POSITIONAL ? positions[v][partner] : 0);
  }

  Vec<Epilogue::Result, V> results;
  UNROLLED (int v = 0; v < V; v++) results[v] = sums[v].result();
  if (column < COUNT && !lane) Epilogue::run(p, column, results);
}
