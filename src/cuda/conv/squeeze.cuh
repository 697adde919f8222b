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
    copy_together<VECTORS>(weights, SQUEEZE_WEIGHTS + channel_block * VECTORS);
    commit_copies();
  }

  // Once the weights have arrived. `slot` is its place among the partial results.
  INLINE void finish(const Params &p, int image, int channel_block, i64 slot) {
    constexpr int TEAMS = THREADS / HIDDEN;
    const int t = threadIdx.x;
    __builtin_assume(t >= 0 && t < THREADS);
    __syncthreads();
    UNROLLED (int first = 0; first < BLOCK_CHANNELS; first += THREADS) {
      const int c = first + t;
      if (c >= BLOCK_CHANNELS) break;
      float sum = 0;
      UNROLLED_BY (16, int i = 0; i < DOWN; i++) sum += sums[i][c];
      const int channel = channel_block * BLOCK_CHANNELS + c;
      means[c] = channel < CHANNELS ? Mean::run(p, image, channel, {sum})[0] : 0;
    }
    __syncthreads();
    float share = 0;
    const int team = min(t / HIDDEN, TEAMS - 1);  // what the spare threads find is not read
    UNROLLED_BY (16, int first = 0; first < BLOCK_CHANNELS; first += TEAMS)
      if (first + TEAMS <= BLOCK_CHANNELS || first + team < BLOCK_CHANNELS)
        share += means[first + team] * widen(weights[first + team][t % HIDDEN]);
    shares[t] = share;
    __syncthreads();
    if (t >= HIDDEN) return;
    UNROLLED (int other = 1; other < TEAMS; other++) share += shares[other * HIDDEN + t];
    PARTIALS[slot * HIDDEN + t] = share;
  }
};
