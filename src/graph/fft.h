// How the back ends split a Fourier transform.
#pragma once

#include <stdint.h>

// The radix of the next pass over a length; 0 if it has no small factor.
static inline int fft_radix(int64_t length) {
  return length % 4 == 0   ? 4
         : length % 2 == 0 ? 2
         : length % 3 == 0 ? 3
         : length % 5 == 0 ? 5
         : length % 7 == 0 ? 7
                           : 0;
}

// The length of the transforms that are really done. It is `length` itself where that has only small factors. Any
// other becomes a convolution of at least twice the length (Bluestein's algorithm), and at most 2.5 times.
static inline int64_t fft_work_length(int64_t length) {
  int64_t rest = length, step = 1;
  while (rest > 1 && fft_radix(rest)) rest /= fft_radix(rest);
  if (rest <= 1) return length;
  while (8 * step < 2 * length) step *= 2;
  return (2 * length + step - 1) / step * step;
}
