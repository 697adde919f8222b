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

template <int V> INLINE Vec<Element, V> higher_lanes(Vec<Element, V> a, const Vec<Element, V> &b) {
#if __CUDA_ARCH__ >= 800
  if constexpr (same<Element, F16> && V > 1) {
    UNROLLED (int i = 0; i < V / 2; i++) asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a.words[i]) : "r"(b.words[i]));
    return a;
  }
#endif
  Vec<float, V> higher;
  UNROLLED (int v = 0; v < V; v++) higher[v] = fn_max(widen(a[v]), widen(b[v]));
  return narrow_all<Element>(higher);
}
