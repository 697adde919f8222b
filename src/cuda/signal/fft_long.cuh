// Long Fourier transforms of any length, as convolutions with a chirp that the whole GPU shares.
//
// A convolution's row is seen as a matrix, and SCRATCH holds one for each row and a last for the chirp. Turn 0
// transforms the columns. Turn 1 transforms the rows, multiplies by the chirp's and transforms them back, as turn 2
// does the columns. So nothing is transposed.
#include "stockham.cuh"

struct Matrices {
  const Params &p;
  Complex *data, *spare;
  int size, width, height, batch;  // of neighbouring columns, which a block takes together

  INLINE Complex *line(Index row, int y) const { return (Complex *)SCRATCH + (i64)row * size + y * width; }

  INLINE void start_columns(Index row, int first) {
    ROLLED (int i = threadIdx.x; i < height * batch; i += THREADS) {
      const int t = i / batch * width + first + i % batch;
      data[i] = row == ROWS  ? chirp_filter(t, LENGTH, size)
                : t < LENGTH ? sample(p, row, t) * chirp(t, LENGTH)
                             : Complex{};
    }
    transform(data, spare, height * batch, batch);
    ROLLED (int i = threadIdx.x; i < height * batch; i += THREADS) {
      const int y = i / batch, x = first + i % batch;
      line(row, y)[x] = data[i] * root(y * x, size);
    }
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

  INLINE void finish_columns(Index row, int first) {
    ROLLED (int i = threadIdx.x; i < height * batch; i += THREADS) data[i] = line(row, i / batch)[first + i % batch];
    transform(data, spare, height * batch, batch);
    ROLLED (int i = threadIdx.x; i < height * batch; i += THREADS)
      if (const int bin = i / batch * width + first + i % batch; bin < BINS)
        store_bin(p, row, bin, data[i].conjugate() * chirp(bin, LENGTH));
  }
};

// Between transforms, each thread keeps to the same elements.
KERNEL(THREADS) {
  extern __shared__ __align__(16) u8 shared[];
  begin_kernel();
  const int size = fft_convolution_length(LENGTH);
  int width = 1;
  while (width < WIDEST && 2 * width * width < size) width *= 2;
  const int height = size / width, batch = 8 * height * sizeof(Complex) <= SHARED_BYTES ? 4 : 1;
  const int pieces = TURN == 1 ? height : width / batch;
  Complex *memory = (Complex *)shared;
  Matrices all = {p, memory, memory + (TURN == 1 ? width : height * batch), size, width, height, batch};
  ROLLED (i64 task = blockIdx.x; task < (i64)(ROWS + !TURN) * pieces; task += gridDim.x) {
    if (TURN == 0) all.start_columns(task / pieces, task % pieces * batch);
    if (TURN == 1) all.convolve_line(task / pieces, task % pieces, memory + 2 * width);
    if (TURN == 2) all.finish_columns(task / pieces, task % pieces * batch);
  }
}
