// Following indices: into offsets, and to the corners of bilinear samples.
#include "cpu/kernels/vector.h"

static bool add_indices(int64_t *offsets, const int64_t *indices, int64_t count, int64_t limit, int64_t step) {
  if (limit > INT32_MAX || step < 0 || step > INT32_MAX) return false;
  uint64_t outside = 0;  // in the top bit
  for (int64_t i = 0; i < count; i++) outside |= (uint64_t)indices[i] | ((uint64_t)limit - 1 - (uint64_t)indices[i]);
  if (outside >> 63) return false;
  for (int64_t i = 0; i < count; i++) offsets[i] += (int64_t)((uint64_t)(uint32_t)indices[i] * (uint32_t)step);
  return true;
}

static bool scale_indices(int32_t *offsets, const int64_t *indices, int64_t count, int64_t limit, int64_t step) {
  uint64_t outside = 0;
  for (int64_t i = 0; i < count; i++) {
    outside |= (uint64_t)indices[i] | ((uint64_t)limit - 1 - (uint64_t)indices[i]);
    offsets[i] = (int32_t)((uint32_t)indices[i] * (uint32_t)step);
  }
  return !(outside >> 63);
}

// ---- Bilinear sampling ----

INLINE vec gather(const float *from, ivec offsets) {
#if defined(__AVX512F__)
  return _mm512_i32gather_ps((__m512i)offsets, from, 4);
#elif defined(__AVX2__)
  return _mm256_i32gather_ps(from, (__m256i)offsets, 4);
#else
  return (vec){from[offsets[0]], from[offsets[1]], from[offsets[2]], from[offsets[3]]};
#endif
}

// Gives the elements at the offsets and those after them, for little more than the cost of one gather.
INLINE void gather_pairs(const float *from, ivec offsets, vec *firsts, vec *seconds) {
#ifdef __AVX2__
  // Shuffles work on each 128 bits apart, so each gather takes two lanes out of every four.
  typedef long long half __attribute__((vector_size(2 * LANES)));
  const ivec lanes = lane_indices(), order = (lanes & 1) | ((lanes << 1) & (LANES - 4)) | ((lanes >= LANES / 2) & 2);
  union {
    vec whole;
    half halves[2];
  } split = {permute((vec)offsets, order)};
#ifdef __AVX512F__
  const vec low = (vec)_mm512_i32gather_pd(split.halves[0], from, 4),
            high = (vec)_mm512_i32gather_pd(split.halves[1], from, 4);
  *firsts = _mm512_shuffle_ps(low, high, 0x88), *seconds = _mm512_shuffle_ps(low, high, 0xdd);
#else
  const void *pairs = from;
  const vec low = (vec)_mm256_i32gather_pd(pairs, split.halves[0], 4),
            high = (vec)_mm256_i32gather_pd(pairs, split.halves[1], 4);
  *firsts = _mm256_shuffle_ps(low, high, 0x88), *seconds = _mm256_shuffle_ps(low, high, 0xdd);
#endif
#else
  *firsts = gather(from, offsets), *seconds = gather(from + 1, offsets);
#endif
}

typedef struct tap {
  vec weight;
  ivec inside;
} tap;

INLINE tap tap_of_point(const float *weights, const float *inside, int64_t point) {
  return (tap){splat(weights[point]), splat(inside[point]) != 0};
}

INLINE tap tap_of_points(const float *weights, const float *inside, int64_t first, int64_t count) {
  return (tap){load_up_to(weights + first, count), load_up_to(inside + first, count) != 0};
}

INLINE vec weigh(vec first, vec second, const tap *taps) {
  return (vec)((ivec)(first * taps[0].weight) & taps[0].inside) +
         (vec)((ivec)(second * taps[1].weight) & taps[1].inside);
}

INLINE vec weigh_corners(const vec *corners, const tap *lines, const tap *pixels) {
  return weigh(weigh(corners[0], corners[1], pixels), weigh(corners[2], corners[3], pixels), lines);
}

// A vector is some channels of one point.
static void blend_channels(const bilinear_points work) {
  for (int64_t p = 0; p < work.count; p++) {
    tap lines[2], pixels[2];
    UNROLLED
      for (int i = 0; i < 2; i++) {
        lines[i] = tap_of_point(work.line_weights[i], work.lines_inside[i], p);
        pixels[i] = tap_of_point(work.pixel_weights[i], work.pixels_inside[i], p);
      }
    const float *from[4];
    UNROLLED
      for (int i = 0; i < 4; i++) from[i] = work.table + work.starts[p] + work.lines[i / 2][p] + work.pixels[i % 2][p];
    for (int64_t c = 0; c < work.channels; c += LANES) {
      vec corners[4];
      UNROLLED
        for (int i = 0; i < 4; i++) corners[i] = load_up_to(from[i] + c, work.channels - c);
      store_up_to(work.out + p * work.channels + c, weigh_corners(corners, lines, pixels), work.channels - c);
    }
  }
}

// A vector is one channel of some points. The lanes past the last read the table's first element.
static void blend_planes(const bilinear_points work) {
  for (int64_t p = 0, left; (left = work.count - p) > 0; p += LANES) {
    tap lines[2], pixels[2];
    UNROLLED
      for (int i = 0; i < 2; i++) {
        lines[i] = tap_of_points(work.line_weights[i], work.lines_inside[i], p, left);
        pixels[i] = tap_of_points(work.pixel_weights[i], work.pixels_inside[i], p, left);
      }
    ivec offsets[4];
    UNROLLED
      for (int i = 0; i < 4; i++)
        offsets[i] = (ivec)load_up_to((const float *)work.starts + p, left) +
                     (ivec)load_up_to((const float *)work.lines[i / 2] + p, left) +
                     (ivec)load_up_to((const float *)work.pixels[i % 2] + p, left);
    const bool adjacent = !lanes_set(offsets[1] != offsets[0] + 1);
    for (int64_t c = 0; c < work.channels; c++) {
      const float *plane = work.table + c * work.channel_step;
      vec corners[4];
      UNROLLED
        for (int i = 0; i < 4; i += 2) {
          if (adjacent)
            gather_pairs(plane, offsets[i], &corners[i], &corners[i + 1]);
          else
            corners[i] = gather(plane, offsets[i]), corners[i + 1] = gather(plane, offsets[i + 1]);
        }
      store_up_to(work.out + c * work.count + p, weigh_corners(corners, lines, pixels), left);
    }
  }
}

static void blend(const bilinear_points *work) { (work->channel_step == 1 ? blend_channels : blend_planes)(*work); }

const indexing_kernels FOR_THIS_ISA(indexing) = {add_indices, scale_indices, blend};
