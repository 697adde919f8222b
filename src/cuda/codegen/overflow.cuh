// Notices a finite value that rounds to an infinite F16.
//
// An expression shows such values to a watch. The usual one only notes that some result is not finite, which needs no
// branch and few registers. Infinities and NaNs may also come from the inputs, so a skeleton that ends a tile in
// suspicion evaluates it again under an Inspection, which stores nothing and tells the two apart.
#pragma once
#include "prelude.cuh"

struct Suspicion {
  static constexpr bool STORES = true;
  u32 zeros = 0, highest = 0;  // pairs of F16

  // The rounding is shared with the store's, so this takes one instruction for two lanes. Where only POSITIVE ones can
  // overflow, the bits compare as integers, and sm_90 takes four lanes at once.
  template <bool POSITIVE = false, int N> INLINE void watch(const Vec<float, N> &x, i64 *, i64) {
    UNROLLED (int i = 0; i < N; i += 2) {
      const u32 pair = pack_pair<F16>(x[i], x[i + 1 < N ? i + 1 : i]);
      if constexpr (POSITIVE && __CUDA_ARCH__ == 900)
        asm("max.s16x2 %0, %0, %1;" : "+r"(highest) : "r"(pair));
      else
        asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(zeros) : "r"(pair), "r"(0));
    }
  }
  INLINE bool is_raised() const { return __builtin_expect(zeros | (highest + 0x04000400) & 0x80008000, 0); }
};

struct Inspection {
  static constexpr bool STORES = false;

  template <bool = false, int N> INLINE void watch(const Vec<float, N> &x, i64 *fault, i64 stage) const {
    float largest = 0;
    UNROLLED (int i = 0; i < N; i++) largest = fmaxf(largest, fabsf(fmaf(x[i], 0, x[i])));  // fmaxf ignores NaN
    if (largest >= 65520) fault[3] = stage;
  }
};

template <int N> INLINE void check_half(const Vec<float, N> &x, i64 *fault, i64 stage) {
  Suspicion suspicion;
  suspicion.watch(x, fault, stage);
  if (suspicion.is_raised()) Inspection().watch(x, fault, stage);
}

// The same values, but the compiler cannot tell, and so keeps nothing of the first evaluation for the second.
template <class T, int N> INLINE Vec<T, N> disguised(Vec<T, N> x) {
  if constexpr (same<T, float>)
    UNROLLED (int i = 0; i < N; i++) asm volatile("" : "+f"(x[i]));
  return x;
}

// Calls inspect(i, copy of items[i]). The loop stays rolled, since code that hardly ever runs should be small.
template <class Item, int COUNT, class Inspect> INLINE void inspect_each(const Item (&items)[COUNT], Inspect inspect) {
  Item in_memory[COUNT];
  UNROLLED (int i = 0; i < COUNT; i++) in_memory[i] = items[i];
  ROLLED (int i = 0; i < COUNT; i++) inspect(i, in_memory[i]);
}
