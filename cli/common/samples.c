#include "common/samples.h"

#include <stdlib.h>
#include <string.h>

#include "common/process.h"

static int compare(const void *a, const void *b) {
  double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

samples sorted_samples(samples samples) {
  samples.values = memcpy(NEW_ARRAY(double, samples.count), samples.values, samples.count * sizeof(double));
  qsort(samples.values, samples.count, sizeof(double), compare);
  return samples;
}

double percentile(samples sorted, double percent) {
  double position = (double)(sorted.count - 1) * percent / 100;
  size_t below = (size_t)position, above = below + (below + 1 < sorted.count);
  return sorted.values[below] + (sorted.values[above] - sorted.values[below]) * (position - (double)below);
}

double sum_of(samples samples) {
  double sum = 0;
  for (size_t i = 0; i < samples.count; i++) sum += samples.values[i];
  return sum;
}
