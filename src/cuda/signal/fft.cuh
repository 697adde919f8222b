// Fourier transforms of any length by Stockham's passes, as in cpu/fft.c. graph/fft.h explains the lengths.

typedef Epilogue::Result Real;

struct __align__(2 * sizeof(Real)) Complex {
  Real re, im;
  INLINE Complex operator+(Complex b) const { return {re + b.re, im + b.im}; }
  INLINE Complex operator-(Complex b) const { return {re - b.re, im - b.im}; }
  INLINE Complex operator*(Complex b) const { return {re * b.re - im * b.im, re * b.im + im * b.re}; }
  INLINE Complex operator*(Real b) const { return {re * b, im * b}; }
  INLINE Complex times_minus_i() const { return {im, -re}; }
  INLINE Complex conjugate() const { return {re, -im}; }
};

INLINE void sine_and_cosine(float half_turns, float &sine, float &cosine) { sincospif(half_turns, &sine, &cosine); }
INLINE void sine_and_cosine(double half_turns, double &sine, double &cosine) { sincospi(half_turns, &sine, &cosine); }

// exp(-2 pi i k / count)
INLINE Complex root(int k, int count) {
  Complex found;
  sine_and_cosine(Real(-2) * Real(k) / Real(count), found.im, found.re);
  return found;
}

INLINE Complex chirp(int t, int length) { return root((int)((i64)t * t % (2 * length)), 2 * length); }

INLINE int radix_for(int length) {
  return length % 4 == 0   ? 4
         : length % 2 == 0 ? 2
         : length % 3 == 0 ? 3
         : length % 5 == 0 ? 5
         : length % 7 == 0 ? 7
                           : 0;
}

INLINE int work_length(int length) {
  int rest = length, step = 1;
  while (rest > 1 && radix_for(rest)) rest /= radix_for(rest);
  if (rest <= 1) return length;
  while (4 * step < length) step *= 2;
  return (2 * length + step - 1) / step * step;
}

template <int RADIX> INLINE void butterfly(Complex *a) {
  if constexpr (RADIX == 2) {
    const Complex difference = a[0] - a[1];
    a[0] = a[0] + a[1];
    a[1] = difference;
  } else if constexpr (RADIX == 4) {
    const Complex even = a[0] + a[2], odd = a[1] + a[3], near = a[0] - a[2], far = (a[1] - a[3]).times_minus_i();
    a[0] = even + odd, a[1] = near + far, a[2] = even - odd, a[3] = near - far;
  } else {
    Complex sums[RADIX], differences[RADIX];
    const Complex first = a[0];
    UNROLLED (int j = 1; j <= RADIX / 2; j++) {
      sums[j] = a[j] + a[RADIX - j];
      differences[j] = (a[RADIX - j] - a[j]).times_minus_i();
      a[0] = a[0] + sums[j];
    }
    UNROLLED (int k = 1; k <= RADIX / 2; k++) {
      Complex even = first, odd = {};
      UNROLLED (int j = 1; j <= RADIX / 2; j++) {
        const Complex unit = root(j * k % RADIX, RADIX);
        even = even + sums[j] * unit.re;
        odd = odd + differences[j] * unit.im;
      }
      a[k] = even + odd;
      a[RADIX - k] = even - odd;
    }
  }
}

template <int RADIX> INLINE void run_pass(const Complex *from, Complex *to, int length, int stride) {
  const int part = length / RADIX;
  ROLLED (int i = threadIdx.x; i < part; i += THREADS) {
    const int within = (u32)i % (u32)stride, first = i - within;
    Complex a[RADIX];
    UNROLLED (int k = 0; k < RADIX; k++) a[k] = from[i + k * part];
    butterfly<RADIX>(a);
    const Complex step = root(first, length);
    Complex twiddle = step;
    to[first * RADIX + within] = a[0];
    UNROLLED (int k = 1; k < RADIX; k++, twiddle = twiddle * step)
      to[first * RADIX + within + k * stride] = a[k] * twiddle;
  }
}

// Of `data`, which may swap places with `spare`. It waits for the block before and after.
INLINE void transform(Complex *&data, Complex *&spare, int length) {
  __syncthreads();
  ROLLED (int stride = 1; stride < length;) {
    const int radix = radix_for(length / stride);
    if (radix == 4) run_pass<4>(data, spare, length, stride);
    if (radix == 2) run_pass<2>(data, spare, length, stride);
    if (radix == 3 && length % 3 == 0) run_pass<3>(data, spare, length, stride);
    if (radix == 5 && length % 5 == 0) run_pass<5>(data, spare, length, stride);
    if (radix == 7 && length % 7 == 0) run_pass<7>(data, spare, length, stride);
    Complex *done = spare;
    spare = data;
    data = done;
    stride *= radix;
    __syncthreads();
  }
}

// ---- In and out. In the two phases of a long row, SIDE pieces make one row, and SCRATCH holds what lies between. ----

#define WHOLE 0
#define MATRIX_COLUMNS 1
#define MATRIX_ROWS 2
#define SIDE (PHASE == WHOLE ? 1 : WHOLE_LENGTH / LENGTH)

INLINE Complex read_sample(const Params &p, Index piece, int t) {
#if PHASE == MATRIX_ROWS
  return ((const Complex *)SCRATCH)[(i64)piece * LENGTH + t];
#else
  const Index row = piece / SIDE, sample = t * SIDE + piece % SIDE;
  return {X::run(p, row, 0, sample)[0], PARTS == 2 ? X::run(p, row, 1, sample)[0] : Real(0)};
#endif
}

INLINE void write_bin(const Params &p, Index piece, int k, Complex y) {
  const Index row = piece / SIDE;
  const int within = piece % SIDE, bin = k * SIDE + within;
#if PHASE == MATRIX_COLUMNS
  ((Complex *)SCRATCH)[(i64)row * WHOLE_LENGTH + bin] = y * root(k * within, WHOLE_LENGTH);
#else
  if (bin >= BINS) return;
  Epilogue::run(p, row, 0, bin, {y.re});
  Epilogue::run(p, row, 1, bin, {y.im});
#endif
}

KERNEL(THREADS) {
  extern __shared__ __align__(16) u8 shared[];
  begin_kernel();
  const int length = LENGTH, longer = work_length(length);
  const bool convolves = longer != length;
  Complex *data = (Complex *)shared;
#ifdef SCRATCH
  if ((convolves ? 3 : 2) * (i64)longer * sizeof(Complex) > SHARED_BYTES)
    data = (Complex *)(SCRATCH + blockIdx.x * (i64)BLOCK_BYTES);
#endif
  Complex *spare = data + longer, *filter = spare + longer;

  if (convolves) {
    ROLLED (int t = threadIdx.x; t < longer; t += THREADS) {
      const int distance = min(t, longer - t);
      data[t] = distance < length ? chirp(distance, length).conjugate() : Complex{};
    }
    transform(data, spare, longer);
    ROLLED (int k = threadIdx.x; k < longer; k += THREADS) filter[k] = data[k] * (1 / Real(longer));
  }
  // Between transforms, each thread keeps to the same elements.
  ROLLED (Index row = blockIdx.x; row < ROWS; row += gridDim.x) {
    UNROLLED_BY (4, int t = threadIdx.x; t < longer; t += THREADS) {
      const Complex x = t < length ? read_sample(p, row, t) : Complex{};
      data[t] = convolves && t < length ? x * chirp(t, length) : x;
    }
    transform(data, spare, longer);
    if (convolves) {
      ROLLED (int k = threadIdx.x; k < longer; k += THREADS) data[k] = (data[k] * filter[k]).conjugate();
      transform(data, spare, longer);
    }
    ROLLED (int k = threadIdx.x; k < (PHASE == WHOLE ? BINS : length); k += THREADS)
      write_bin(p, row, k, convolves ? data[k].conjugate() * chirp(k, length) : data[k]);
  }
}
