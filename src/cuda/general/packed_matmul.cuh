// The general product with packed weights: a thread for each result.

KERNEL(THREADS) {
  begin_kernel();
  const float levels[16] = {LEVELS};
  const Index position = (Index)blockIdx.x * THREADS + threadIdx.x;
  if (position >= COUNT) return;
  const Index column = position % COLUMNS, row = position / COLUMNS;
  float sum = 0;
  for (Index block = 0; block < BLOCKS; block++) {
    const float scale = Scales::run(p, column, block)[0], zero = ZERO;
    UNROLLED_BY (4, Index k = block * BLOCK; k < (block + 1) * BLOCK; k++) {
      const Index place = CODEBOOK ? k ^ 1 : k;
      const int code = Codes::run(p, column, place / (8 / BITS))[0] >> place % (8 / BITS) * BITS & ((1 << BITS) - 1);
      sum += X::run(p, row, k)[0] * (((CODEBOOK ? levels[code % 16] : code) - zero) * scale);
    }
  }
  Epilogue::run(p, row, column, {sum});
}
