// A plan's weights and code, on a device. Once a build is over it does not change, so all contexts share it.
#pragma once

#include "plan/allocation.h"

typedef struct resident {
  arena *arena;
  const plan *plan;
  device *device;
  recipe_context weights;
  VEC(void *) constants;  // by buffer; NULL where it is not loaded
  VEC(void *) images;     // by image; likewise
  int64_t weight_bytes;
} resident;

resident *resident_create(arena *arena, const plan *plan, device *on, recipe_context weights);
// These run the recipes of whatever is not loaded yet, on a queue that has been entered.
void resident_load_kernels(resident *into, queue *on, kernel *const *kernels, int count);
void resident_load_plan(resident *into, queue *on);
