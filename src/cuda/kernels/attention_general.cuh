// The general attention: a warp for each query and 32 columns of the result. Lanes take 32 keys at a time to score
// them, and then a column each to weigh their values.
#include "combine.cuh"

KERNEL(THREADS) {
  begin_kernel();
  typedef Epilogue::Result T;
  const int lane = threadIdx.x % 32;
  const Index warp = (Index)blockIdx.x * (THREADS / 32) + threadIdx.x / 32;
  if (warp >= WARPS) return;
  const Index column = warp % SLICES * 32 + lane, query = warp / SLICES % QUERIES, head = warp / SLICES / QUERIES;

  T peak = -INFINITE, weights = 0, sum = 0;
  for (Index first = 0; first < KEYS; first += 32) {
    T score = -INFINITE;
    if (first + lane < KEYS) {
      T dot = 0;
      for (Index d = 0; d < DEPTH; d++) dot += Q::run(p, head, query, d)[0] * K::run(p, head, first + lane, d)[0];
      score = dot * T(SCALE);
#if MASKED
      score += Mask::run(p, head, query, first + lane)[0];
#endif
    }
    const T higher = fn_max(peak, across_lanes<32>(Total<MAXIMUM, T>{score}).value);
    const T base = higher == -INFINITE ? 0 : higher, weight = exp(score - base), shrink = exp(peak - base);
    peak = higher;
    weights = weights * shrink + across_lanes<32>(Total<SUM, T>{weight}).value;
    sum *= shrink;
    for (int key = 0; key < 32 && first + key < KEYS; key++) {
      const T shared_weight = __shfl_sync(~0u, weight, key);
      if (column < COLUMNS) sum += shared_weight * V::run(p, head, first + key, column)[0];
    }
  }
  if (column < COLUMNS) Epilogue::run(p, head, query, column, {sum / weights});
}
