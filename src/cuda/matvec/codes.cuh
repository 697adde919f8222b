// Packed weights (graph/packed.h) as the left factor of a product on tensor cores.
#pragma once

constexpr int CENTRE = 1 << (BITS - 1);

#define ON_HALF_PAIRS(name, instruction, operands, ...)                  \
  INLINE u32 name(u32 a, u32 b, u32 c = 0) {                             \
    asm(instruction ".f16x2 %0, " operands ";" : "=r"(a) : __VA_ARGS__); \
    return a;                                                            \
  }
ON_HALF_PAIRS(add_halves, "add.rn", "%1, %2", "r"(a), "r"(b))
ON_HALF_PAIRS(fma_halves, "fma.rn", "%1, %2, %3", "r"(a), "r"(b), "r"(c))

// The FP16 bits, twice, of a negative whole number of a magnitude from 2^exponent up to twice that.
constexpr u32 negative_pair(int magnitude, int exponent) {
  return 0x10001u * (0x8000 | (exponent + 15) << 10 | (magnitude << (10 - exponent) & 0x3FF));
}

INLINE F16 as_half(F16 x) { return x; }
template <class T> INLINE F16 as_half(T x) { return narrow<F16>(widen(x)); }

// One block's constants as they were loaded: weight = (code - CENTRE) * scale + offset.
struct BlockScale {
  ScaleElement scale;
#if HAS_ZEROS
  ZeroElement zero;
  INLINE float offset() const { return (CENTRE - (float)widen(zero)) * widen(scale); }
#else
  INLINE float offset() const { return 0; }
#endif

  // Field `index` of a word of codes.
  INLINE float weight(u32 word, int index) const {
    const float code = __uint_as_float((word >> index * BITS & (2 * CENTRE - 1)) | 0x4B000000) - (0x1p23f + CENTRE);
    return fmaf(code, widen(scale), offset());
  }

  // Two weights in FP16, from the codes that lie SHIFT bits up in each half of a word. A code in the mantissa of 1024
  // is 1024 more than itself, so no conversion is needed.
  template <int SHIFT> INLINE u32 pair(u32 halves) const {
    u32 raised;
    asm("lop3.b32 %0, %1, %2, 0x64006400, 0xEA;"
        : "=r"(raised)
        : "r"(halves), "n"(0x10001 * (2 * CENTRE - 1) << SHIFT));
    constexpr u32 LOWERING = negative_pair((1024 >> SHIFT) + CENTRE, 10 - SHIFT);
    const u32 centred =
        SHIFT ? fma_halves(raised, 0x10001 * (15 - SHIFT) << 10, LOWERING) : add_halves(raised, LOWERING);
    const u32 factor = 0x10001 * as_half(scale).bits;
    return fma_halves(centred, factor, HAS_ZEROS ? pack_pair<F16>(offset(), offset()) : 0);
  }
};

// Register `index` of those that a word of codes fills, in the order of the depth.
template <class T> INLINE u32 unpack(const BlockScale &block, u32 word, int index) {
  if constexpr (same<T, float>) {
    return __float_as_uint(block.weight(word, index)) + 0x1000;  // rounded to TF32
  } else if constexpr (same<T, F16> && BITS == 8) {
    return block.pair<0>(__byte_perm(word, 0, index ? 0x4342 : 0x4140));
  } else if constexpr (same<T, F16> && BITS == 4) {
    return block.pair<0>(__byte_perm(word, word >> 4, 0x0400 + 0x0101 * index));
  } else {
    return pack_pair<T>(block.weight(word, 2 * index), block.weight(word, 2 * index + 1));
  }
}
