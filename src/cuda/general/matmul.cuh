// The general matrix product, for any type: a thread for each result.

KERNEL(THREADS) {
  begin_kernel();
  typedef Epilogue::Result T;
  const Index position = (Index)blockIdx.x * THREADS + threadIdx.x;
  if (position >= COUNT) return;
  const Index column = position % COLUMNS, row = position / COLUMNS % ROWS, batch = position / COLUMNS / ROWS;
  T sum = 0;
  UNROLLED_BY (4, Index k = 0; k < DEPTH; k++) {
    T left = T(A::run(p, batch, row, k)[0]);
#if SCALED_DEPTH
    left *= DepthScales::run(p, row, k / SCALED_DEPTH)[0];
#endif
    sum = fn_add(sum, fn_mul(left, T(B::run(p, batch, k, column)[0])));
  }
  Epilogue::run(p, batch, row, column, {sum});
}
