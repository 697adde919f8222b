// What the two stem kernels share.
#pragma once
#include "mma.cuh"
#include "strip.cuh"

constexpr int UNIT = 8 / sizeof(Element);

// The channels of a pixel, from `first` on, that make 8 bytes. Those that the image lacks are 0.
INLINE Vec<float, UNIT> read_unit(const Params &p, int image, int y, int x, int first) {
  Vec<float, UNIT> unit = {};
  UNROLLED (int c = 0; c < UNIT; c += X::WIDTH) {
    if ((u32)y >= IN_Y || (u32)x >= IN_X || first + c >= CHANNELS) continue;
    const auto lanes = X::run(p, image, y, x, first + c);
    UNROLLED (int v = 0; v < X::WIDTH; v++) unit[c + v] = lanes[v];
  }
  return unit;
}
