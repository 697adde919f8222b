// Inclusive scan: a block for each row or, after long_rows.cuh has left their SUMMARIES, for each piece of one.
// It takes RUN elements a thread at a time, of which each warp has a stretch of its own.
#include "combine.cuh"

typedef X::Value T;
constexpr int WARPS = THREADS / 32;

INLINE T shuffle(T x, int from) {
  if constexpr (sizeof(T) < 4)
    return T(__shfl_sync(~0u, (int)x, from));
  else
    return __shfl_sync(~0u, x, from);
}

INLINE T scan_warp(T x) {
  const int lane = threadIdx.x % 32;
  UNROLLED (int reach = 1; reach < 32; reach *= 2) {
    const T before = shuffle(x, lane - reach);
    if (lane >= reach) x = combine<COMBINER>(before, x);
  }
  return x;
}

KERNEL(THREADS) {
  begin_kernel();
  __shared__ T of_warp[WARPS];
  const int warp = threadIdx.x / 32;
#ifdef SUMMARIES
  typedef Total<COMBINER, T> Summary;
  const Index row = blockIdx.x % (u32)ROWS, piece = blockIdx.x / (u32)ROWS;
  const Index start = piece * SPAN, end = min((i64)start + SPAN, (i64)LENGTH);
  Summary earlier = {IDENTITY};
  for (Index i = threadIdx.x; i < piece; i += THREADS) earlier.add(SUMMARIES[i * ROWS + row]);
  T carry = across_lanes<THREADS>(earlier).value;
#else
  const Index row = blockIdx.x, start = 0, end = LENGTH;
  T carry = IDENTITY;
#endif

  for (Index next = start; next < end; next += THREADS * RUN) {
    const Index first = next + warp * 32 * RUN + threadIdx.x % 32;
    T own[RUN], so_far = IDENTITY;
    UNROLLED (int i = 0; i < RUN; i++) own[i] = first + 32 * i < end ? X::run(p, row, first + 32 * i)[0] : IDENTITY;
    UNROLLED (int i = 0; i < RUN; i++) {
      own[i] = combine<COMBINER>(so_far, scan_warp(own[i]));
      so_far = shuffle(own[i], 31);
    }

    if (threadIdx.x % 32 == 0) of_warp[warp] = so_far;
    __syncthreads();
    T before = carry;
    UNROLLED (int i = 0; i < WARPS; i++) {
      carry = combine<COMBINER>(carry, of_warp[i]);
      if (i < warp) before = carry;
    }
    __syncthreads();
    UNROLLED (int i = 0; i < RUN; i++)
      if (first + 32 * i < end) Epilogue::run(p, row, first + 32 * i, {combine<COMBINER>(before, own[i])});
  }
}
