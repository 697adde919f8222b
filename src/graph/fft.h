// How the back ends split a Fourier transform. GPU kernels include this too, so it uses no other header.
#pragma once

// The radix of the next pass over a length; 0 if it has no small factor.
static inline int fft_radix(long long length) {
  return length % 4 == 0   ? 4
         : length % 2 == 0 ? 2
         : length % 3 == 0 ? 3
         : length % 5 == 0 ? 5
         : length % 7 == 0 ? 7
                           : 0;
}

// Any transform is a convolution (Bluestein's algorithm) of this length: 2 to 2.5 times its own, and 4 to 8 times a
// power of two.
static inline long long fft_convolution_length(long long length) {
  long long step = 1;
  while (4 * step < length) step *= 2;
  return (2 * length + step - 1) / step * step;
}

// The length of the transforms that are really done: `length` itself, where that has only small factors.
static inline long long fft_work_length(long long length) {
  long long rest = length;
  while (rest > 1 && fft_radix(rest)) rest /= fft_radix(rest);
  return rest <= 1 ? length : fft_convolution_length(length);
}
