// Vectors of the width that this file is being compiled for. All that differs between instruction sets is here,
// and in vector_bytes.h.
#pragma once

#include <string.h>

#include "base/size.h"
#include "cpu/kernels/kernels.h"

#if defined(__AVX512F__)
#include <immintrin.h>
enum { LANES = 16, REGISTERS = 32 };
#elif defined(__AVX2__)
#include <immintrin.h>
enum { LANES = 8, REGISTERS = 16 };
#elif defined(__SSE2__)
#include <emmintrin.h>
enum { LANES = 4, REGISTERS = 16 };
#elif defined(__aarch64__)
#include <arm_neon.h>
enum { LANES = 4, REGISTERS = 32 };
#else
enum { LANES = 4, REGISTERS = 16 };
#endif

#define INLINE static inline __attribute__((always_inline))
// For loops whose trip count is a constant after inlining, so that arrays of vectors become registers.
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 32")
#endif

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));
typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));
typedef float unaligned_vec __attribute__((vector_size(4 * LANES), aligned(1), may_alias));

INLINE vec splat(float x) { return x - (vec){0}; }
INLINE vec load(const float *from) { return *(const unaligned_vec *)from; }
INLINE void store(float *to, vec x) { *(unaligned_vec *)to = x; }

// Takes the line from other cores before a store needs it.
// Compilers use PREFETCHW only where told to, though a processor with AVX2 that lacks it does nothing.
INLINE void prefetch_to_write(const float *line) {
#ifdef __AVX2__
  __asm__("prefetchw %0" : : "m"(*(const char *)line));
#else
  __builtin_prefetch(line, 1);
#endif
}

INLINE ivec lane_indices(void) {
  static const int32_t indices[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return (ivec)load((const float *)indices);
}

// All ones in the first `count` lanes.
INLINE ivec first_lanes(int64_t count) { return lane_indices() < (int32_t)count; }

INLINE vec permute(vec x, ivec indices) {
#if defined(__AVX512F__)
  return _mm512_permutexvar_ps((__m512i)indices, x);
#elif defined(__AVX2__)
  return _mm256_permutevar8x32_ps(x, (__m256i)indices);
#else
  return (vec){x[indices[0]], x[indices[1]], x[indices[2]], x[indices[3]]};
#endif
}

// The lanes of `high` count on from those of `low`.
INLINE vec permute_pair(vec low, vec high, ivec indices) {
#if defined(__AVX512F__)
  return _mm512_permutex2var_ps(low, (__m512i)indices, high);
#else
  const ivec own = indices & (LANES - 1), later = indices >= LANES;
  return (vec)(((ivec)permute(high, own) & later) | ((ivec)permute(low, own) & ~later));
#endif
}

// These two touch `count` elements, from 1 to LANES. The other lanes load as zero.
INLINE vec load_first(const float *from, int64_t count) {
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps((__mmask16)((1 << count) - 1), from);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(from, (__m256i)first_lanes(count));
#else
  vec x = {0};
  memcpy(&x, from, (size_t)count * 4);
  return x;
#endif
}

INLINE void store_first(float *to, vec x, int64_t count) {
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, (__mmask16)((1 << count) - 1), x);
#elif defined(__AVX2__)
  _mm256_maskstore_ps(to, (__m256i)first_lanes(count), x);
#else
  memcpy(to, &x, (size_t)count * 4);
#endif
}

// These two take any positive `count`, and stop at a whole vector.
INLINE vec load_up_to(const float *from, int64_t count) {
  return __builtin_expect(count >= LANES, 1) ? load(from) : load_first(from, count);
}

INLINE void store_up_to(float *to, vec x, int64_t count) {
  if (__builtin_expect(count >= LANES, 1))
    store(to, x);
  else
    store_first(to, x, count);
}

// For a count from 1 to LANES that many calls share. Where masks are free, they save a branch each.
INLINE vec load_last(const float *from, int64_t count) {
  return LANES == 16 ? load_first(from, count) : load_up_to(from, count);
}
INLINE void store_last(float *to, vec x, int64_t count) {
  LANES == 16 ? store_first(to, x, count) : store_up_to(to, x, count);
}

// Each lane of `mask` is all ones or all zeros.
INLINE vec choose(ivec mask, vec then, vec otherwise) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  return _mm256_blendv_ps(otherwise, then, (vec)mask);
#else
  return (vec)((mask & (ivec)then) | (~mask & (ivec)otherwise));
#endif
}

// Lanes past the end of the row hold `filler`.
INLINE vec keep(vec x, int64_t count, float filler) {
  return __builtin_expect(count >= LANES, 1) ? x : choose(first_lanes(count), x, splat(filler));
}

#if defined(__AVX512F__)
#define X86(name) _mm512_##name
#elif defined(__AVX2__)
#define X86(name) _mm256_##name
#elif defined(__SSE2__)
#define X86(name) _mm_##name
#endif

// Where either is NaN, these two give `x`.
INLINE vec at_least(vec bound, vec x) {
#ifdef X86
  return X86(max_ps)(bound, x);
#else
  return choose(bound > x, bound, x);
#endif
}

INLINE vec at_most(vec bound, vec x) {
#ifdef X86
  return X86(min_ps)(bound, x);
#else
  return choose(bound < x, bound, x);
#endif
}

INLINE vec square_root(vec x) {
#if defined(X86)
  return X86(sqrt_ps)(x);
#elif defined(__aarch64__)
  return vsqrtq_f32(x);
#else
  for (int i = 0; i < LANES; i++) x[i] = __builtin_sqrtf(x[i]);
  return x;
#endif
}

// For a sum that stays in one register through a loop. Left to itself, GCC moves such sums about, at a cost of 7%.
INLINE vec multiply_add(vec sum, vec a, vec b) {
#if defined(__FMA__) && !defined(__clang__)
  __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
#else
  return sum + a * b;
#endif
}

// Keeps a product from being fused with a sum.
INLINE vec rounded_apart(vec x) {
#if defined(X86)
  __asm__("" : "+v"(x));
#elif defined(__aarch64__)
  __asm__("" : "+w"(x));
#endif
  return x;
}

INLINE vec magnitude(vec x) { return (vec)((ivec)x & INT32_MAX); }
// Of two magnitudes. NaN is the largest.
INLINE vec larger_magnitude(vec a, vec b) {
#ifdef __AVX2__
  typedef long long whole __attribute__((vector_size(4 * LANES)));
  return (vec)X86(max_epi32)((whole)a, (whole)b);
#else
  return choose((ivec)a > (ivec)b, a, b);
#endif
}
// `x` must not be negative.
INLINE vec with_sign_of(vec x, vec sign) { return (vec)((ivec)x | ((ivec)sign & INT32_MIN)); }

INLINE float sum_of_lanes(vec x) {
  UNROLLED
    for (int half = LANES / 2; half; half /= 2) x += permute(x, lane_indices() ^ half);
  return x[0];
}

// None may be NaN.
INLINE float largest_lane(vec x) {
  UNROLLED
    for (int half = LANES / 2; half; half /= 2) x = at_least(permute(x, lane_indices() ^ half), x);
  return x[0];
}

// Bit i is set if lane i of a mask is.
INLINE unsigned lanes_set(ivec mask) {
#if defined(__AVX512F__)
  return _mm512_movepi32_mask((__m512i)mask);
#elif defined(X86)
  return (unsigned)X86(movemask_ps)((vec)mask);
#else
  return (unsigned)((mask[0] & 1) | (mask[1] & 2) | (mask[2] & 4) | (mask[3] & 8));
#endif
}

INLINE ivec is_nan(vec x) { return x != x; }  // NOLINT(misc-redundant-expression)

INLINE ivec either_is_nan(vec a, vec b) {
#if defined(__AVX512F__)
  return (ivec)_mm512_movm_epi32(_mm512_cmp_ps_mask(a, b, _CMP_UNORD_Q));
#elif defined(__AVX2__)
  return (ivec)_mm256_cmp_ps(a, b, _CMP_UNORD_Q);
#else
  return is_nan(a) | is_nan(b);
#endif
}
