// Fourier transforms of any length, a block for each. In the two phases of a long row, SIDE pieces make one row, and
// SCRATCH holds what lies between. A block then takes a BATCH of neighbouring pieces, so that it uses whole sectors.
#include "stockham.cuh"

#define WHOLE 0
#define MATRIX_COLUMNS 1
#define MATRIX_ROWS 2
#define SIDE (PHASE == WHOLE ? 1 : WHOLE_LENGTH / LENGTH)

INLINE Complex read_sample(const Params &p, Index piece, int t) {
#if PHASE == MATRIX_ROWS
  return ((const Complex *)SCRATCH)[(i64)piece * LENGTH + t];
#else
  return sample(p, piece / SIDE, t * SIDE + piece % SIDE);
#endif
}

INLINE void write_bin(const Params &p, Index piece, int k, Complex y) {
  const Index row = piece / SIDE;
  const int within = piece % SIDE, bin = k * SIDE + within;
#if PHASE == MATRIX_COLUMNS
  ((Complex *)SCRATCH)[(i64)row * WHOLE_LENGTH + bin] = y * root(k * within, WHOLE_LENGTH);
#else
  if (bin < BINS) store_bin(p, row, bin, y);
#endif
}

KERNEL(THREADS) {
  extern __shared__ __align__(16) u8 shared[];
  begin_kernel();
  const int length = LENGTH * BATCH, longer = BATCH > 1 ? length : fft_work_length(length);
  const bool convolves = longer != length;
  Complex *data = (Complex *)shared;
#ifdef SCRATCH
  if ((convolves ? 3 : 2) * (i64)longer * sizeof(Complex) > SHARED_BYTES)
    data = (Complex *)(SCRATCH + blockIdx.x * (i64)BLOCK_BYTES);
#endif
  Complex *spare = data + longer, *filter = spare + longer;

  if (convolves) {
    ROLLED (int t = threadIdx.x; t < longer; t += THREADS) data[t] = chirp_filter(t, length, longer);
    transform(data, spare, longer);
    ROLLED (int k = threadIdx.x; k < longer; k += THREADS) filter[k] = data[k] * (1 / Real(longer));
  }
  // Between transforms, each thread keeps to the same elements.
  ROLLED (Index row = (Index)blockIdx.x * BATCH; row < ROWS; row += gridDim.x * BATCH) {
    UNROLLED_BY (4, int t = threadIdx.x; t < longer; t += THREADS) {
      const Complex x = t < length ? read_sample(p, row + t % BATCH, t / BATCH) : Complex{};
      data[t] = convolves && t < length ? x * chirp(t, length) : x;
    }
    transform(data, spare, longer, BATCH);
    if (convolves) {
      ROLLED (int k = threadIdx.x; k < longer; k += THREADS) data[k] = (data[k] * filter[k]).conjugate();
      transform(data, spare, longer);
    }
    ROLLED (int k = threadIdx.x; k < (PHASE == WHOLE ? BINS : length); k += THREADS)
      write_bin(p, row + k % BATCH, k / BATCH, convolves ? data[k].conjugate() * chirp(k, length) : data[k]);
  }
}
