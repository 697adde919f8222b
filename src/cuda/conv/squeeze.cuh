// The start of a squeeze-excite. The mean and the first layer are both linear, so a block applies them to its own
// `sums` and leaves HIDDEN partial results for excite.cuh to add up. The layer's weights are [channels][HIDDEN], with
// whole blocks of channels and HIDDEN a multiple of 8.
#pragma once
#include "mma.cuh"

template <int DOWN, int BLOCK_CHANNELS> struct Squeeze {
  Stored weights[BLOCK_CHANNELS][HIDDEN];
  float sums[DOWN][BLOCK_CHANNELS], means[BLOCK_CHANNELS], shares[THREADS];

  INLINE void fetch(const Params &p, int channel_block) {
    constexpr int VECTORS = sizeof weights / 16;
    for (int i = threadIdx.x; i < VECTORS; i += THREADS)
      copy_async((uint4 *)weights + i, SQUEEZE_WEIGHTS + channel_block * VECTORS + i);
    commit_copies();
  }

  // Once the weights have arrived. `slot` is its place among the partial results.
  INLINE void finish(const Params &p, int image, int channel_block, i64 slot) {
    constexpr int TEAMS = THREADS / HIDDEN;
    const int t = threadIdx.x;
    __syncthreads();
    for (int c = t; c < BLOCK_CHANNELS; c += THREADS) {
      float sum = 0;
      UNROLLED_BY (16, int i = 0; i < DOWN; i++) sum += sums[i][c];
      const int channel = channel_block * BLOCK_CHANNELS + c;
      means[c] = channel < CHANNELS ? Mean::run(p, image, channel, {sum})[0] : 0;
    }
    __syncthreads();
    float share = 0;
    UNROLLED_BY (16, int c = t / HIDDEN; c < BLOCK_CHANNELS; c += TEAMS)
      share += means[c] * widen(weights[c][t % HIDDEN]);
    shares[t] = share;
    __syncthreads();
    if (t >= HIDDEN) return;
    UNROLLED (int team = 1; team < TEAMS; team++) share += shares[team * HIDDEN + t];
    PARTIALS[slot * HIDDEN + t] = share;
  }
};
