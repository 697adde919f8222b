// How a tensor's values are spread over the samples, and the interval that its 8-bit codes should span.
#pragma once

#include "passes/passes.h"

enum { HISTOGRAM_BINS = 4096 };

// Of finite values. It needs one pass, and does not depend on their order.
typedef struct histogram {
  float low, high;  // the wrong way round while it is empty
  int exponent;     // the bins share the magnitudes below 2 to this power equally
  // The first counts zeros, and the bins follow.
  uint64_t counts[1 + HISTOGRAM_BINS];
} histogram;

histogram *histogram_create(arena *arena);
void histogram_add(histogram *to, const float *values, int64_t count);
static inline bool histogram_is_empty(const histogram *histogram) { return histogram->low > histogram->high; }

typedef struct clip_method {
  enum { CLIP_MINMAX, CLIP_PERCENTILE, CLIP_ENTROPY } kind;
  double percentile;
} clip_method;

// Fails unless the text is as stoker_options.calibration_method says.
clip_method parse_clip_method(const char *text);
// The histogram's range, cut off at the magnitude that the method chooses.
tensor_range histogram_clip(arena *parent, const histogram *histogram, const char *name, clip_method method);
