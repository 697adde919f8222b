// The general product with packed or grouped weights: a warp for each result.

KERNEL(THREADS) {
  begin_kernel();
  const Index position = (Index)blockIdx.x * (THREADS / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
  if (position >= COUNT) return;
  const Index row = position / COLUMNS;
  Index column = position % COLUMNS;  // of the weights
#ifdef GROUPS
  for (int group = 1; group < GROUPS && Starts::run(p, group)[0] <= row; group++) column += COLUMNS;
#endif
  const float levels[16] = {LEVELS};
  float sum = 0;
  UNROLLED_BY (4, Index k = lane; k < DEPTH; k += 32) {
#if BITS
    const Index block = k / BLOCK, place = CODEBOOK ? k ^ 1 : k;
    const int code = Codes::run(p, column, place / (8 / BITS))[0] >> place % (8 / BITS) * BITS & ((1 << BITS) - 1);
    const float weight = ((CODEBOOK ? levels[code % 16] : code) - float(ZERO)) * Scales::run(p, column, block)[0];
#else
    const float weight = Codes::run(p, column, k)[0];
#endif
    sum += X::run(p, row, k)[0] * weight;
  }
  UNROLLED (int mask = 16; mask; mask /= 2) sum += shuffle_xor(sum, mask);
  if (!lane) Epilogue::run(p, row, position % COLUMNS, {sum});
}
