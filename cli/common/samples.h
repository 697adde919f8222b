// Statistics of repeated measurements.
#pragma once

#include <stddef.h>

typedef struct samples {
  double *values;
  size_t count;
} samples;

samples sorted_samples(samples samples);
// Of sorted samples, of which there is at least one: 0 gives the least, 50 the median and 100 the greatest.
double percentile(samples sorted, double percent);
double sum_of(samples samples);
