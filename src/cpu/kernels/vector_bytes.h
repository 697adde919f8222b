// Vectors of 8-bit and 16-bit integers, in the manner of vector.h.
#pragma once

#include "cpu/kernels/vector_math.h"

enum { VECTOR_BYTES = 4 * LANES };

typedef uint8_t byte_vec __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t short_vec __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t ushort_vec __attribute__((vector_size(VECTOR_BYTES)));
typedef long long x86_vec __attribute__((vector_size(VECTOR_BYTES)));

INLINE uvec load_words(const void *from) { return (uvec)load(from); }
INLINE void store_words(void *to, uvec x) { store(to, (vec)x); }

// These two touch `count` bytes, or at most a vector's worth. The other lanes load as zero.
INLINE byte_vec load_bytes(const uint8_t *from, int64_t count) {
  if (__builtin_expect(count >= VECTOR_BYTES, 1)) return (byte_vec)load_words(from);
#ifdef __AVX512F__
  return (byte_vec)_mm512_maskz_loadu_epi8((1ull << count) - 1, from);
#else
  byte_vec x = {0};
  memcpy(&x, from, (size_t)count);
  return x;
#endif
}

INLINE void store_bytes(uint8_t *to, byte_vec x, int64_t count) {
  if (__builtin_expect(count >= VECTOR_BYTES, 1)) {
    store_words(to, (uvec)x);
    return;
  }
#ifdef __AVX512F__
  _mm512_mask_storeu_epi8(to, (1ull << count) - 1, (x86_vec)x);
#else
  memcpy(to, &x, (size_t)count);
#endif
}

// ---- Conversions ----

// From half a vector of bytes.
INLINE short_vec load_as_shorts(const uint8_t *from, bool is_signed) {
#ifdef __AVX2__
  typedef long long half __attribute__((vector_size(VECTOR_BYTES / 2), aligned(1), may_alias));
  return (short_vec)(is_signed ? X86(cvtepi8_epi16)(*(const half *)from) : X86(cvtepu8_epi16)(*(const half *)from));
#else
  typedef int8_t signed_half __attribute__((vector_size(VECTOR_BYTES / 2), aligned(1), may_alias));
  typedef uint8_t half __attribute__((vector_size(VECTOR_BYTES / 2), aligned(1), may_alias));
  return is_signed ? __builtin_convertvector(*(const signed_half *)from, short_vec)
                   : __builtin_convertvector(*(const half *)from, short_vec);
#endif
}

// From `count` bytes, or at most LANES.
INLINE vec load_as_floats(const uint8_t *from, int64_t count, bool is_signed) {
  union {
    long long x86 __attribute__((vector_size(16)));
    int8_t as_signed __attribute__((vector_size(LANES)));
    uint8_t as_unsigned __attribute__((vector_size(LANES)));
  } x = {0};
  if (count >= LANES)
    memcpy(&x, from, LANES);
  else
    memcpy(&x, from, (size_t)count);
#ifdef __AVX2__
#ifndef __AVX512F__
  if (count >= LANES) x.x86 = _mm_loadl_epi64((const void *)from);  // which joins the conversion
#endif
  const ivec wide = (ivec)(is_signed ? X86(cvtepi8_epi32)(x.x86) : X86(cvtepu8_epi32)(x.x86));
#else
  const ivec wide =
      is_signed ? __builtin_convertvector(x.as_signed, ivec) : __builtin_convertvector(x.as_unsigned, ivec);
#endif
  return __builtin_convertvector(wide, vec);
}

typedef uint16_t bfloat_vec __attribute__((vector_size(2 * LANES)));

// In the low half of each lane.
INLINE uvec round_to_bfloats(vec x) {
  const uvec bits = (uvec)x;
  return (uvec)choose(is_nan(x), (vec)(bits | 0x400000), (vec)(bits + 0x7fff + (bits >> 16 & 1))) >> 16;
}

// These two touch `count` elements of BF16, or at most LANES.
INLINE vec load_bfloats(const void *from, int64_t count) {
#ifdef __AVX512F__
  const __m256i x = count >= LANES ? _mm256_loadu_si256(from) : _mm256_maskz_loadu_epi16((1 << count) - 1, from);
  return (vec)((uvec)_mm512_cvtepu16_epi32(x) << 16);
#else
  bfloat_vec x = {0};
  memcpy(&x, from, 2 * (size_t)MIN(count, LANES));
  return (vec)(__builtin_convertvector(x, uvec) << 16);
#endif
}

INLINE void store_bfloats(void *to, vec x, int64_t count) {
#ifdef __AVX512BF16__
  const bfloat_vec narrow = (bfloat_vec)_mm512_cvtneps_pbh(x);
#else
  const bfloat_vec narrow = __builtin_convertvector(round_to_bfloats(x), bfloat_vec);
#endif
#ifdef __AVX512F__
  if (count < LANES) {
    _mm256_mask_storeu_epi16(to, (1 << count) - 1, (__m256i)narrow);
    return;
  }
#endif
  memcpy(to, &narrow, 2 * (size_t)MIN(count, LANES));
}

#ifdef X86
// Packing works on each 128 bits apart. This puts what four vectors were packed into in order.
INLINE byte_vec packed_in_order(x86_vec packed) {
#if defined(__AVX512F__)
  const ivec order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  return (byte_vec)_mm512_permutexvar_epi32((x86_vec)order, packed);
#elif defined(__AVX2__)
  return (byte_vec)_mm256_permutevar8x32_epi32(packed, (x86_vec)(ivec){0, 4, 1, 5, 2, 6, 3, 7});
#else
  return (byte_vec)packed;
#endif
}
#endif

INLINE byte_vec masks_to_bools(ivec a, ivec b, ivec c, ivec d) {
#ifdef X86
  return packed_in_order(
             X86(packs_epi16)(X86(packs_epi32)((x86_vec)a, (x86_vec)b), X86(packs_epi32)((x86_vec)c, (x86_vec)d))) &
         1;
#elif defined(__aarch64__)
  return (byte_vec)vuzp1q_s8((int8x16_t)vuzp1q_s16((int16x8_t)a, (int16x8_t)b),
                             (int8x16_t)vuzp1q_s16((int16x8_t)c, (int16x8_t)d)) &
         1;
#else
  const ivec all[] = {a, b, c, d};
  byte_vec bools;
  for (int i = 0; i < VECTOR_BYTES; i++) bools[i] = all[i / LANES][i % LANES] & 1;
  return bools;
#endif
}

// Rounds four vectors that are in the range of INT8 or of UINT8. NaN gives 0.
INLINE byte_vec round_to_bytes(vec a, vec b, vec c, vec d) {
#ifdef X86
#define LOW_BYTES(x) ((x86_vec)((ivec)X86(cvtps_epi32)(x) & 255))
  return packed_in_order(
      X86(packus_epi16)(X86(packs_epi32)(LOW_BYTES(a), LOW_BYTES(b)), X86(packs_epi32)(LOW_BYTES(c), LOW_BYTES(d))));
#undef LOW_BYTES
#elif defined(__aarch64__)
  const int16x8_t low = vuzp1q_s16((int16x8_t)vcvtnq_s32_f32(a), (int16x8_t)vcvtnq_s32_f32(b));
  const int16x8_t high = vuzp1q_s16((int16x8_t)vcvtnq_s32_f32(c), (int16x8_t)vcvtnq_s32_f32(d));
  return (byte_vec)vuzp1q_s8((int8x16_t)low, (int8x16_t)high);
#else
  const vec all[] = {vec_round(a), vec_round(b), vec_round(c), vec_round(d)};
  byte_vec packed;
  for (int i = 0; i < VECTOR_BYTES; i++)
    packed[i] = isnan(all[i / LANES][i % LANES]) ? 0 : (uint8_t)(int)all[i / LANES][i % LANES];
  return packed;
#endif
}

// Rounds four vectors, which are below 2^31, adds a code, and saturates. They may be NaN only for UINT8: it gives 0.
INLINE byte_vec saturate_to_bytes(const vec *x, int16_t zero, bool is_signed) {
#ifdef X86
#define SHORTS(a, b) \
  X86(adds_epi16)(X86(packs_epi32)(X86(cvtps_epi32)(a), X86(cvtps_epi32)(b)), (x86_vec)(zero + (short_vec){0}))
  const x86_vec low = SHORTS(x[0], x[1]), high = SHORTS(x[2], x[3]);
#undef SHORTS
  return packed_in_order(is_signed ? X86(packs_epi16)(low, high) : X86(packus_epi16)(low, high));
#else
  const float lowest = is_signed ? -128 : 0;
  vec codes[4];
  for (int i = 0; i < 4; i++)
    codes[i] = at_most(splat(lowest + 255), at_least(splat(lowest), vec_round(x[i]) + (float)zero));
  return round_to_bytes(codes[0], codes[1], codes[2], codes[3]);
#endif
}

INLINE byte_vec larger_bytes(byte_vec a, byte_vec b) {
#ifdef X86
  return (byte_vec)X86(max_epu8)((x86_vec)a, (x86_vec)b);
#else
  return a ^ ((a ^ b) & (byte_vec)(b > a));
#endif
}

// Lanes that add up to the sum of the bytes.
INLINE uvec byte_totals(byte_vec x) {
#ifdef X86
  return (uvec)X86(sad_epu8)((x86_vec)x, (x86_vec){0});
#else
  const uvec pairs = ((uvec)x & 0x00ff00ff) + ((uvec)x >> 8 & 0x00ff00ff);
  return (pairs & 0xffff) + (pairs >> 16);
#endif
}

// ---- Products. As in multiply_add, assembly keeps each sum in one register. ----

#if defined(__AVX512VNNI__)
#define VNNI(name) name " %2, %1, %0"
#elif defined(__AVXVNNI__)
#define VNNI(name) "%{vex%} " name " %2, %1, %0"
#endif

INLINE uvec add_in_place(uvec sum, uvec x) {
#if defined(__AVX2__) && !defined(__clang__)
  __asm__("vpaddd %1, %0, %0" : "+v"(sum) : "v"(x));
  return sum;
#else
  return sum + x;
#endif
}

// Of what follows, as a multiple of FP32's.
#if defined(VNNI)
#define PAIR_SPEED 2
#elif defined(X86)
#define PAIR_SPEED 1.4
#else
#define PAIR_SPEED 0.8
#endif

// Each lane of `a` and `b` holds two INT16. Adds their products.
INLINE uvec add_pair_products(uvec sum, uvec a, uvec b) {
#if defined(VNNI)
  __asm__(VNNI("vpdpwssd") : "+v"(sum) : "v"(a), "v"(b));
  return sum;
#elif defined(X86)
  return add_in_place(sum, (uvec)X86(madd_epi16)((x86_vec)a, (x86_vec)b));
#elif defined(__aarch64__)
  // A tile reorders each operand only once.
  const uint8x16_t firsts_then_seconds = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
  const int16x8_t x = (int16x8_t)vqtbl1q_u8((uint8x16_t)a, firsts_then_seconds);
  const int16x8_t y = (int16x8_t)vqtbl1q_u8((uint8x16_t)b, firsts_then_seconds);
  return (uvec)vmlal_high_s16(vmlal_s16((int32x4_t)sum, vget_low_s16(x), vget_low_s16(y)), x, y);
#else
  return sum + (uvec)(((ivec)(a << 16) >> 16) * ((ivec)(b << 16) >> 16)) + (uvec)(((ivec)a >> 16) * ((ivec)b >> 16));
#endif
}

#if defined(__ARM_FEATURE_DOTPROD)
#define QUAD_TYPE STOKER_INT8
// Each lane of `a` and `b` holds four INT8. Adds their products.
INLINE uvec add_quad_products(uvec sum, uvec a, uvec b) {
  return (uvec)vdotq_s32((int32x4_t)sum, (int8x16_t)a, (int8x16_t)b);
}
#elif defined(__AVX2__)
#define QUAD_TYPE STOKER_UINT8
// Each lane of `a` holds four INT8, and of `b` four UINT8. Adds their products. Without VNNI, each half of a lane is
// first summed as a saturating INT16, which is exact if its two elements of `a` add up to between -128 and 128.
INLINE uvec add_quad_products(uvec sum, uvec a, uvec b) {
#ifdef VNNI
  __asm__(VNNI("vpdpbusd") : "+v"(sum) : "v"(b), "v"(a));
  return sum;
#else
  uvec halves = (uvec)X86(maddubs_epi16)((x86_vec)b, (x86_vec)a);
  if (REGISTERS > 16) return add_pair_products(sum, halves, 0x10001 + (uvec){0});
  static const uvec ones = {0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001};
  __asm__("vpmaddwd %1, %0, %0" : "+v"(halves) : "m"(ones));  // a tile leaves no register for them
  return add_in_place(sum, halves);
#endif
}

#endif

#if defined(__AVX2__) && !defined(VNNI)
enum { HAS_OUTLIERS = true };

// Of INT8. Bit i of `outliers` says that lane i of the result overflowed, or would saturate add_quad_products.
INLINE uvec subtract_centre(byte_vec x, int8_t centre, unsigned *outliers) {
  const byte_vec centres = (uint8_t)centre + (byte_vec){0}, wrapped = x - centres;
  const short_vec halves = (short_vec)X86(maddubs_epi16)((x86_vec)(1 + (byte_vec){0}), (x86_vec)wrapped);
  const uvec overflowed = (uvec)X86(subs_epi8)((x86_vec)x, (x86_vec)centres) ^ (uvec)wrapped;
  const uvec excess = (uvec)X86(subs_epu16)(X86(abs_epi16)((x86_vec)halves), (x86_vec)(128 + (short_vec){0}));
#ifdef __AVX512F__
  *outliers = _mm512_test_epi32_mask((x86_vec)(overflowed | excess), (x86_vec)(overflowed | excess));
#else
  *outliers = 255 ^ (unsigned)_mm256_movemask_ps((vec)((overflowed | excess) == 0));
#endif
  return (uvec)wrapped;
}
#else
enum { HAS_OUTLIERS = false };

// With no outliers, the centre is 0.
INLINE uvec subtract_centre(byte_vec x, int8_t centre, unsigned *outliers) {
  return (void)centre, *outliers = 0, (uvec)x;
}
#endif

INLINE uint32_t sum_of_words(uvec x) {
  uint32_t sum = 0;
  for (int i = 0; i < LANES; i++) sum += x[i];
  return sum;
}
