// Loading a vector from scattered places, in the manner of vector.h. The offsets are a vector's worth.
#pragma once

#include "cpu/kernels/vector.h"

INLINE ivec load_offsets(const int32_t *offsets) { return (ivec)load((const float *)offsets); }

INLINE vec gather(const float *from, const int32_t *offsets) {
#if defined(__AVX512F__)
  return _mm512_i32gather_ps((__m512i)load_offsets(offsets), from, 4);
#elif defined(__AVX2__)
  return _mm256_i32gather_ps(from, (__m256i)load_offsets(offsets), 4);
#else
  return (vec){from[offsets[0]], from[offsets[1]], from[offsets[2]], from[offsets[3]]};
#endif
}

// Gives the elements at the offsets and those after them. Plain loads beat most processors' gather instructions.
INLINE void gather_pairs(const float *from, const int32_t *offsets, vec *firsts, vec *seconds) {
#ifdef __AVX2__
  __m128 quads[LANES / 2];
  UNROLLED
    for (int i = 0; i < LANES / 2; i++)
      quads[i] = _mm_loadh_pi((__m128)_mm_loadl_epi64((const void *)(from + offsets[2 * i])),
                              (const void *)(from + offsets[2 * i + 1]));
  vec halves[2];
  UNROLLED
    for (int i = 0; i < 2; i++) {
#ifdef __AVX512F__
      halves[i] = _mm512_insertf32x8(_mm512_castps256_ps512(_mm256_set_m128(quads[2 + i], quads[i])),
                                     _mm256_set_m128(quads[6 + i], quads[4 + i]), 1);
#else
      halves[i] = _mm256_set_m128(quads[2 + i], quads[i]);
#endif
    }
  *firsts = X86(shuffle_ps)(halves[0], halves[1], 0x88), *seconds = X86(shuffle_ps)(halves[0], halves[1], 0xdd);
#else
  *firsts = gather(from, offsets), *seconds = gather(from + 1, offsets);
#endif
}

enum { WIDEST_NEARBY = LANES == 16 ? 4 * LANES : LANES == 8 ? LANES : 0 };

// The elements at two sets of offsets, by shuffling the `span` that hold them, which is at most WIDEST_NEARBY. An
// offset outside that gives some element of it, or 0.
INLINE void gather_nearby(const float *from, int32_t span, ivec first, ivec second, vec *found) {
#ifdef __AVX512F__
  const uint64_t inside = UINT64_MAX >> (64 - span);
  vec x[4];
  UNROLLED
    for (int i = 0; i < 4; i++) x[i] = _mm512_maskz_loadu_ps((__mmask16)(inside >> LANES * i), from + LANES * i);
  UNROLLED
    for (int i = 0; i < 2; i++) {
      const ivec offsets = i ? second : first;
      found[i] = choose(offsets < 2 * LANES, permute_pair(x[0], x[1], offsets), permute_pair(x[2], x[3], offsets));
    }
#else
  const vec x = load_up_to(from, span);
  found[0] = permute(x, first & (LANES - 1)), found[1] = permute(x, second & (LANES - 1));
#endif
}

// The elements at two sets of offsets, of which the second may be known to be one more than the first.
INLINE void gather_both(const float *from, const int32_t *first, const int32_t *second, bool adjacent, vec *found) {
  if (adjacent)
    gather_pairs(from, first, &found[0], &found[1]);
  else
    found[0] = gather(from, first), found[1] = gather(from, second);
}
