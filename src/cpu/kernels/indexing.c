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

INLINE vec weigh_corners(const vec *corners, const vec *lines, const vec *pixels) {
  return (corners[0] * pixels[0] + corners[1] * pixels[1]) * lines[0] +
         (corners[2] * pixels[0] + corners[3] * pixels[1]) * lines[1];
}

// A vector is some channels of one point.
static void blend_channels(const bilinear_points work) {
  for (int64_t p = 0; p < work.count; p++) {
    const vec lines[] = {splat(work.line_weights[0][p]), splat(work.line_weights[1][p])};
    const vec pixels[] = {splat(work.pixel_weights[0][p]), splat(work.pixel_weights[1][p])};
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
    const vec lines[] = {load_up_to(work.line_weights[0] + p, left), load_up_to(work.line_weights[1] + p, left)};
    const vec pixels[] = {load_up_to(work.pixel_weights[0] + p, left), load_up_to(work.pixel_weights[1] + p, left)};
    ivec offsets[4];
    UNROLLED
      for (int i = 0; i < 4; i++)
        offsets[i] = (ivec)load_up_to((const float *)work.starts + p, left) +
                     (ivec)load_up_to((const float *)work.lines[i / 2] + p, left) +
                     (ivec)load_up_to((const float *)work.pixels[i % 2] + p, left);
    for (int64_t c = 0; c < work.channels; c++) {
      vec corners[4];
      UNROLLED
        for (int i = 0; i < 4; i++) corners[i] = gather(work.table + c * work.channel_step, offsets[i]);
      store_up_to(work.out + c * work.count + p, weigh_corners(corners, lines, pixels), left);
    }
  }
}

static void blend(const bilinear_points *work) { (work->channel_step == 1 ? blend_channels : blend_planes)(*work); }

const indexing_kernels FOR_THIS_ISA(indexing) = {add_indices, scale_indices, blend};
