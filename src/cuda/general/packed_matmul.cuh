// The general product with packed or grouped weights: a thread for each result.

KERNEL(THREADS) {
  begin_kernel();
  const Index position = (Index)blockIdx.x * THREADS + threadIdx.x;
  if (position >= COUNT) return;
  const Index row = position / COLUMNS;
  Index column = position % COLUMNS;  // of the weights
#ifdef GROUPS
  for (int group = 1; group < GROUPS && Starts::run(p, group)[0] <= row; group++) column += COLUMNS;
#endif
  float sum = 0;
#if BITS
  const float levels[16] = {LEVELS};
  for (Index block = 0; block < DEPTH / BLOCK; block++) {
    const float scale = Scales::run(p, column, block)[0], zero = ZERO;
    UNROLLED_BY (4, Index k = block * BLOCK; k < (block + 1) * BLOCK; k++) {
      const Index place = CODEBOOK ? k ^ 1 : k;
      const int code = Codes::run(p, column, place / (8 / BITS))[0] >> place % (8 / BITS) * BITS & ((1 << BITS) - 1);
      sum += X::run(p, row, k)[0] * (((CODEBOOK ? levels[code % 16] : code) - zero) * scale);
    }
  }
#else
  for (Index k = 0; k < DEPTH; k++) sum += X::run(p, row, k)[0] * Codes::run(p, column, k)[0];
#endif
  Epilogue::run(p, row, position % COLUMNS, {sum});
}
