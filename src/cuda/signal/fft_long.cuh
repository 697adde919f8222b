// Long Fourier transforms of any length, as convolutions with a chirp that the whole GPU shares.
//
// A convolution's row is seen as a matrix, and SCRATCH holds one for each row and a last for the chirp. Turn 0
// transforms the columns. Turn 1 transforms the rows, multiplies by the chirp's and transforms them back, as turn 2
// does the columns. So nothing is transposed.
#include "stockham.cuh"

struct Matrices {
  const Params &p;
  Complex *data, *spare;
  int size, width, height;

  INLINE Complex *line(Index row, int y) const { return (Complex *)SCRATCH + (i64)row * size + y * width; }

  INLINE void start_column(Index row, int x) {
    ROLLED (int y = threadIdx.x; y < height; y += THREADS) {
      const int t = y * width + x;
      data[y] = row == ROWS  ? chirp_filter(t, LENGTH, size)
                : t < LENGTH ? sample(p, row, t) * chirp(t, LENGTH)
                             : Complex{};
    }
    transform(data, spare, height);
    ROLLED (int y = threadIdx.x; y < height; y += THREADS) line(row, y)[x] = data[y] * root(y * x, size);
  }

  INLINE void transform_line(Index row, int y) {
    ROLLED (int x = threadIdx.x; x < width; x += THREADS) data[x] = line(row, y)[x];
    transform(data, spare, width);
  }

  INLINE void convolve_line(Index row, int y, Complex *filter) {
    transform_line(ROWS, y);
    ROLLED (int x = threadIdx.x; x < width; x += THREADS) filter[x] = data[x] * (1 / Real(size));
    transform_line(row, y);
    ROLLED (int x = threadIdx.x; x < width; x += THREADS) data[x] = (data[x] * filter[x]).conjugate();
    transform(data, spare, width);
    ROLLED (int x = threadIdx.x; x < width; x += THREADS) line(row, y)[x] = data[x] * root(y * x, size);
  }

  INLINE void finish_column(Index row, int x) {
    ROLLED (int y = threadIdx.x; y < height; y += THREADS) data[y] = line(row, y)[x];
    transform(data, spare, height);
    ROLLED (int y = threadIdx.x; y < height; y += THREADS)
      if (const int bin = y * width + x; bin < BINS) store_bin(p, row, bin, data[y].conjugate() * chirp(bin, LENGTH));
  }
};

// Between transforms, each thread keeps to the same elements.
KERNEL(THREADS) {
  extern __shared__ __align__(16) u8 shared[];
  begin_kernel();
  const int size = fft_convolution_length(LENGTH);
  int width = 1;
  while (width < WIDEST && 2 * width * width < size) width *= 2;
  const int height = size / width, pieces = TURN == 1 ? height : width;
  Complex *memory = (Complex *)shared;
  Matrices all = {p, memory, memory + (TURN == 1 ? width : height), size, width, height};
  ROLLED (i64 task = blockIdx.x; task < (i64)(ROWS + !TURN) * pieces; task += gridDim.x) {
    if (TURN == 0) all.start_column(task / pieces, task % pieces);
    if (TURN == 1) all.convolve_line(task / pieces, task % pieces, memory + 2 * width);
    if (TURN == 2) all.finish_column(task / pieces, task % pieces);
  }
}
