// Where the bins of OP_ROI_POOL lie, along one axis. It is all in FP32, as in the frameworks, since rounding decides
// which pixels count.
#pragma once

#include <math.h>

#include "graph/op.h"

typedef struct roi_bin {
  float start, size;
  float samples;  // how many it has, which a wild box makes any number
  float first;    // those before this one, and those after the next `count`, lie outside the image
  int64_t count;
} roi_bin;

// That can meet an image, where their number follows the bin's size: they are then at least half a pixel apart.
static inline int64_t roi_most_samples(int64_t length) { return 2 * length + 8; }

static inline roi_bin roi_sampled_bin(const roi_rule *rule, float start, float extent, int64_t bin, int64_t bins,
                                      int64_t length) {
  const float size = extent / (float)bins;
  roi_bin found = {start + (float)bin * size, size, (float)rule->samples, 0, rule->samples};
  if (rule->samples) return found;
  found.samples = ceilf(size);
  found.first = fmaxf(floorf((-1 - found.start) * found.samples / size) - 1, 0);
  const float left = found.samples - found.first;
  const int64_t most = roi_most_samples(length);
  found.count = !(left > 0) ? 0 : left < (float)most ? (int64_t)left : most;
  return found;
}

// The two pixels around a sample. Outside the image, both weights are 0.
typedef struct roi_taps {
  bool inside;
  int64_t index[2];
  float weight[2];
} roi_taps;

static inline roi_taps roi_sample(const roi_bin *bin, int64_t sample, int64_t length) {
  float position = bin->start + (bin->first + (float)sample + 0.5f) * bin->size / bin->samples;
  if (!(position >= -1 && position <= (float)length && length)) return (roi_taps){0};
  position = position < 0 ? 0 : position;
  const int64_t low = (int64_t)position;
  if (low >= length - 1) return (roi_taps){true, {length - 1, length - 1}, {1, 0}};
  return (roi_taps){true, {low, low + 1}, {1 - (position - (float)low), position - (float)low}};
}

// For ROI_MAX_PIXEL: the first pixel of a bin, or with `after`, the one after its last.
static inline int64_t roi_pixel_bound(float start, float extent, int64_t bin, int64_t bins, int64_t length,
                                      bool after) {
  const float offset = (float)(bin + after) * (extent / (float)bins);
  return (int64_t)fminf(fmaxf(start + (after ? ceilf(offset) : floorf(offset)), 0), (float)length);
}
