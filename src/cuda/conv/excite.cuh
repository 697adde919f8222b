// The end of a squeeze-excite that depthwise.cuh began: adds up an image's COUNT partial results, applies the first
// layer's epilogue, and runs the second layer for one block of channels. Its weights are [HIDDEN][CHANNELS].

KERNEL(THREADS) {
  let_next_kernel_start();
  constexpr int BLOCK_CHANNELS = THREADS / SHARERS, CHANNEL_BLOCKS = (CHANNELS + BLOCK_CHANNELS - 1) / BLOCK_CHANNELS;
  constexpr int TEAMS = THREADS / HIDDEN, MINE = HIDDEN / SHARERS;
  __shared__ float shares[THREADS], hidden[HIDDEN];
  const int t = threadIdx.x, image = blockIdx.x / CHANNEL_BLOCKS, first = t / BLOCK_CHANNELS * MINE;
  const int channel = min(blockIdx.x % CHANNEL_BLOCKS * BLOCK_CHANNELS + t % BLOCK_CHANNELS, CHANNELS);
  const bool exists = channel < CHANNELS;

  float weights[MINE];
  UNROLLED (int i = 0; i < MINE; i++) weights[i] = exists ? widen(WEIGHTS[(first + i) * CHANNELS + channel]) : 0;
  const auto hidden_fixed = Hidden::fixed(p, min(t, REAL_HIDDEN - 1));
  const auto fixed = Epilogue::fixed(p, exists ? channel : 0);
  // Holds the loads above the wait.
  UNROLLED (int i = 0; i < MINE; i++) asm volatile("" : "+f"(weights[i]));

  await_previous_kernel();
  float sum = 0;
  UNROLLED_BY (16, int i = t / HIDDEN; i < COUNT; i += TEAMS)
    sum += PARTIALS[((i64)image * COUNT + i) * HIDDEN + t % HIDDEN];
  shares[t] = sum;
  __syncthreads();
  if (t < HIDDEN) {
    UNROLLED (int team = 1; team < TEAMS; team++) sum += shares[team * HIDDEN + t];
    hidden[t] = t < REAL_HIDDEN ? Hidden::finish(p, image, t, hidden_fixed, Hidden::load(p, image, t), {sum})[0] : 0;
  }
  __syncthreads();

  sum = 0;
  UNROLLED (int i = 0; i < MINE; i++) sum += hidden[first + i] * weights[i];
  shares[t] = sum;
  __syncthreads();
  if (t >= BLOCK_CHANNELS || !exists) return;
  UNROLLED (int i = 1; i < SHARERS; i++) sum += shares[i * BLOCK_CHANNELS + t];
  Epilogue::finish(p, image, channel, fixed, Epilogue::load(p, image, channel), {sum});
}
