// Long Fourier transforms of any length, as convolutions with a chirp that the whole GPU shares.
//
// A convolution's row is seen as a matrix, and SCRATCH holds one for each row and a last for the chirp. The turns
// transform all the columns; then the chirp's lines; then the other lines, which they multiply by those and transform
// back; and then the columns back. So nothing is transposed.
#include "stockham.cuh"

struct Matrices {
  const Params &p;
  Complex *data, *spare;
  int size, width, height;
  int columns, lines;  // how many neighbours a block takes together

  INLINE Complex *line(Index row, int y) const { return (Complex *)SCRATCH + (i64)row * size + y * width; }

  INLINE void start_columns(Index row, int first) {
    ROLLED (int i = threadIdx.x; i < height * columns; i += THREADS) {
      const int t = i / columns * width + first + i % columns;
      data[i] = row == ROWS  ? chirp_filter(t, LENGTH, size)
                : t < LENGTH ? sample(p, row, t) * chirp(t, LENGTH)
                             : Complex{};
    }
    transform(data, spare, height * columns, columns);
    ROLLED (int i = threadIdx.x; i < height * columns; i += THREADS) {
      const int y = i / columns, x = first + i % columns;
      line(row, y)[x] = data[i] * root(y * x, size);
    }
  }

  // From line `first` on, interleaved.
  INLINE void transform_lines(Index row, int first) {
    ROLLED (int i = threadIdx.x; i < width * lines; i += THREADS) data[i] = line(row, first + i % lines)[i / lines];
    transform(data, spare, width * lines, lines);
  }

  INLINE void finish_chirp(int first) {
    transform_lines(ROWS, first);
    ROLLED (int i = threadIdx.x; i < width * lines; i += THREADS)
      line(ROWS, first + i % lines)[i / lines] = data[i] * (1 / Real(size));
  }

  INLINE void convolve_lines(Index row, int first) {
    transform_lines(row, first);
    ROLLED (int i = threadIdx.x; i < width * lines; i += THREADS)
      data[i] = (data[i] * line(ROWS, first + i % lines)[i / lines]).conjugate();
    transform(data, spare, width * lines, lines);
    ROLLED (int i = threadIdx.x; i < width * lines; i += THREADS) {
      const int y = first + i % lines, x = i / lines;
      line(row, y)[x] = data[i] * root(y * x, size);
    }
  }

  INLINE void finish_columns(Index row, int first) {
    ROLLED (int i = threadIdx.x; i < height * columns; i += THREADS)
      data[i] = line(row, i / columns)[first + i % columns];
    transform(data, spare, height * columns, columns);
    ROLLED (int i = threadIdx.x; i < height * columns; i += THREADS)
      if (const int bin = i / columns * width + first + i % columns; bin < BINS)
        store_bin(p, row, bin, data[i].conjugate() * chirp(bin, LENGTH));
  }
};

// How many of `count` transforms of a length a block can take at once.
INLINE int neighbours(int most, int count, int length) {
  while (count % most || 2 * most * length * sizeof(Complex) > SHARED_BYTES) most /= 2;
  return most;
}

// Between transforms, each thread keeps to the same elements.
KERNEL(THREADS) {
  extern __shared__ __align__(16) u8 shared[];
  begin_kernel();
  Complex *memory = (Complex *)shared;
  const bool by_lines = TURN == 1 || TURN == 2;
  const int size = fft_convolution_length(LENGTH);
  int width = 1;
  while (width < WIDEST && 2 * width * width < size) width *= 2;
  const int height = size / width, columns = neighbours(4, width, height), lines = neighbours(2, height, width);
  Matrices all = {p, memory, memory + max(height * columns, width * lines), size, width, height, columns, lines};
  const int batch = by_lines ? lines : columns, pieces = (by_lines ? height : width) / batch;
  const int rows = TURN == 1 ? 1 : ROWS + (TURN == 0);
  ROLLED (int task = blockIdx.x; task < rows * pieces; task += gridDim.x) {
    const int row = task / pieces, first = task % pieces * batch;
    if (TURN == 0) all.start_columns(row, first);
    if (TURN == 1) all.finish_chirp(first);
    if (TURN == 2) all.convolve_lines(row, first);
    if (TURN == 3) all.finish_columns(row, first);
  }
}
