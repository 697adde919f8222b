// Following indices: into offsets, and to the corners of bilinear samples.
#include "cpu/kernels/vector_gather.h"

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

static int64_t take_nearby(void *to, const void *list, const int64_t *indices, int64_t count, int64_t limit) {
  int64_t done = 0;
  for (; WIDEST_NEARBY >= 2 * LANES && done + LANES <= count; done += LANES) {
    int64_t ends[2];
    memcpy(&ends[0], indices + done, 8), memcpy(&ends[1], indices + done + LANES - 1, 8);
    if (ends[0] < 0 || ends[1] < ends[0] || ends[1] >= MIN(limit, INT32_MAX) || ends[1] - ends[0] >= WIDEST_NEARBY)
      break;
    const vec words[] = {load((const float *)(indices + done)), load((const float *)(indices + done) + LANES)};
    const uvec offsets = (uvec)permute_pair(words[0], words[1], 2 * lane_indices()) - (uint32_t)ends[0];
    const ivec high_words = (ivec)permute_pair(words[0], words[1], 2 * lane_indices() + 1);
    const uint32_t last = (uint32_t)(ends[1] - ends[0]);
    if (lanes_set((offsets > last) | (high_words != 0))) break;
    vec found[2];
    gather_nearby((const float *)list + ends[0], (int32_t)last + 1, (ivec)offsets, (ivec)offsets, found);
    store((float *)to + done, found[0]);
  }
  return done;
}

// ---- Bilinear sampling ----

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
      store_up_to((float *)row_of(work.out, p) + c, weigh_corners(corners, lines, pixels), work.channels - c);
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
    int32_t offsets[4][LANES];
    UNROLLED
      for (int i = 0; i < 4; i++)
        store((float *)offsets[i], (vec)((ivec)load_up_to((const float *)work.starts + p, left) +
                                         (ivec)load_up_to((const float *)work.lines[i / 2] + p, left) +
                                         (ivec)load_up_to((const float *)work.pixels[i % 2] + p, left)));
    const bool adjacent = !lanes_set(load_offsets(offsets[1]) != load_offsets(offsets[0]) + 1);
    for (int64_t c = 0; c < work.channels; c++) {
      const float *plane = work.table + c * work.channel_step;
      prefetch_to_write((float *)row_of(work.out, c) + p + 32);  // too many streams for the processor to follow
      vec corners[4];
      gather_both(plane, offsets[0], offsets[1], adjacent, corners);
      gather_both(plane, offsets[2], offsets[3], adjacent, corners + 2);
      store_up_to((float *)row_of(work.out, c) + p, weigh_corners(corners, lines, pixels), left);
    }
  }
}

static void blend(const bilinear_points *work) { (work->channel_step == 1 ? blend_channels : blend_planes)(*work); }

const indexing_kernels FOR_THIS_ISA(indexing) = {add_indices, scale_indices, take_nearby, blend};
