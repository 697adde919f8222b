// Tiles are filled up with weights of 0: between merged groups, in the gaps of a phase, beside a stem's window. An
// infinity or a NaN that meets one spoils its whole row of the tile, so such a row is summed again without them.
#pragma once
#include "direct.cuh"

struct ResultPlace {
  int pixel, filter;  // the pixel counts over all images, and is negative where there is no result
};

// sum(r, c) is a reference to one of a thread's HEIGHT by WIDTH sums, and place(r, c) says what it stands for.
template <int HEIGHT, int WIDTH, class Sum, class Place> INLINE void mend(const Params &p, Sum sum, Place place) {
  u32 spoilt = 0;
  UNROLLED (int r = 0; r < HEIGHT; r++) spoilt |= !(fabsf(sum(r, 0)) < INFINITE) << r;
  if (__builtin_expect(!spoilt, 1)) return;
  ROLLED (u32 i = 0; i < HEIGHT * WIDTH; i++) {
    const ResultPlace at = place(i / WIDTH, i % WIDTH);
    if (!(spoilt >> i / WIDTH & 1) || at.pixel < 0 || at.filter >= GIVEN_FILTERS) continue;
    const float right =
        convolve_directly<float, 1>(p, at.pixel / (u32)GIVEN_PIXELS, at.pixel % (u32)GIVEN_PIXELS, at.filter)[0];
    // Registers cannot be indexed.
    UNROLLED (int j = 0; j < HEIGHT * WIDTH; j++)
      sum(j / WIDTH, j % WIDTH) = j == i ? right : sum(j / WIDTH, j % WIDTH);
  }
}
