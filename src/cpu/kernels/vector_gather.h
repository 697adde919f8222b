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

// Gives the elements at the offsets and those after them, for little more than the cost of one gather.
INLINE void gather_pairs(const float *from, const int32_t *offsets, vec *firsts, vec *seconds) {
#if defined(__AVX512F__)
  const vec low = (vec)_mm512_i32gather_pd(_mm256_loadu_si256((const void *)offsets), from, 4);
  const vec high = (vec)_mm512_i32gather_pd(_mm256_loadu_si256((const void *)(offsets + 8)), from, 4);
  *firsts = _mm512_permutex2var_ps(low, (__m512i)(lane_indices() * 2), high);
  *seconds = _mm512_permutex2var_ps(low, (__m512i)(lane_indices() * 2 + 1), high);
#elif defined(__AVX2__)
  // Plain loads beat the gather instructions of most processors that have no more than this.
  __m128 quads[4];
  UNROLLED
    for (int i = 0; i < 4; i++)
      quads[i] = _mm_loadh_pi((__m128)_mm_loadl_epi64((const void *)(from + offsets[2 * i])),
                              (const void *)(from + offsets[2 * i + 1]));
  const vec low = _mm256_set_m128(quads[2], quads[0]), high = _mm256_set_m128(quads[3], quads[1]);
  *firsts = _mm256_shuffle_ps(low, high, 0x88), *seconds = _mm256_shuffle_ps(low, high, 0xdd);
#else
  *firsts = gather(from, offsets), *seconds = gather(from + 1, offsets);
#endif
}

// The elements at two sets of offsets, of which the second may be known to be one more than the first.
INLINE void gather_both(const float *from, const int32_t *first, const int32_t *second, bool adjacent, vec *found) {
  if (adjacent)
    gather_pairs(from, first, &found[0], &found[1]);
  else
    found[0] = gather(from, first), found[1] = gather(from, second);
}
