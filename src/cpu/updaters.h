// The loops of a scatter that go an element at a time, one for each type and combiner.
#pragma once

#include "cpu/job.h"

typedef struct update_rule {
  stoker_type stored, given;  // of the target's elements, and of the updates
  combiner combiner;
  int64_t step, limit;  // along the axis
} update_rule;

// Update i meets the element at starts[i * start_step] + indices[i] * step. That start step is 0 or 1.
typedef struct update_run {
  void *elements;
  const int64_t *starts;
  int64_t start_step;
  const int64_t *indices;
  const void *updates;
  int64_t count;
} update_run;

typedef void updater(const update_rule *rule, const worker *self, const update_run *run);

updater *find_updater(const update_rule *rule);
