// The end of a squeeze-excite that depthwise.cuh began: adds up an image's COUNT partial results, applies the first
// layer's epilogue, and runs the second layer for one block of channels. Its weights are [HIDDEN][PITCH], and SHARERS
// threads split those of each V channels.

KERNEL(THREADS) {
  let_next_kernel_start();
  constexpr int ACROSS = THREADS / SHARERS, BLOCK_CHANNELS = ACROSS * V;
  constexpr int CHANNEL_BLOCKS = (CHANNELS + BLOCK_CHANNELS - 1) / BLOCK_CHANNELS;
  constexpr int TEAMS = THREADS / HIDDEN, MINE = HIDDEN / SHARERS;
  static_assert(BLOCK_CHANNELS <= THREADS);
  __shared__ __align__(16) float shares[THREADS * V], hidden[HIDDEN];
  const int t = threadIdx.x, image = blockIdx.x / CHANNEL_BLOCKS, first = t / ACROSS * MINE;
  const int start = blockIdx.x % CHANNEL_BLOCKS * BLOCK_CHANNELS, channel = start + t;
  const bool finishes = t < BLOCK_CHANNELS && channel < CHANNELS;

  const auto *own = WEIGHTS + first * PITCH + min(start + t % ACROSS * V, PITCH - V);
  decltype(load_lanes<V>(own)) weights[MINE];
  UNROLLED (int i = 0; i < MINE; i++) weights[i] = load_lanes<V>(own + i * PITCH);
  const auto hidden_fixed = Hidden::fixed(p, min(t, REAL_HIDDEN - 1));
  const auto fixed = Epilogue::fixed(p, finishes ? channel : 0);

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

  Vec<float, V> sums = {};
  UNROLLED (int i = 0; i < MINE * V; i++) sums[i % V] += hidden[first + i / V] * widen(weights[i / V][i % V]);
  store_lanes<V>(shares + t * V, sums);
  __syncthreads();
  if (!finishes) return;
  sum = shares[t];
  UNROLLED (int i = 1; i < SHARERS; i++) sum += shares[i * BLOCK_CHANNELS + t];
  Epilogue::finish(p, image, channel, fixed, Epilogue::load(p, image, channel), {sum});
}
