// A block's Fourier transform by Stockham's passes, as in cpu/fft.c.
#pragma once
#include "graph/fft.h"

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

// What the chirped samples are convolved with, wrapped around a convolution of `size`.
INLINE Complex chirp_filter(int t, int length, int size) {
  const int distance = min(t, size - t);
  return distance < length ? chirp(distance, length).conjugate() : Complex{};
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

// Of `data`, which may swap places with `spare`. It waits for the block before and after. The `length` numbers are
// those of `batch` transforms, interleaved.
INLINE void transform(Complex *&data, Complex *&spare, int length, int batch = 1) {
  __syncthreads();
  ROLLED (int stride = batch; stride < length;) {
    const int radix = fft_radix(length / stride);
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

INLINE Complex sample(const Params &p, Index row, Index t) {
  return {X::run(p, row, 0, t)[0], PARTS == 2 ? X::run(p, row, 1, t)[0] : Real(0)};
}

INLINE void store_bin(const Params &p, Index row, Index bin, Complex y) {
  Epilogue::run(p, row, 0, bin, {y.re});
  Epilogue::run(p, row, 1, bin, {y.im});
}
