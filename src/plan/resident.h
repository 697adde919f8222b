// A plan's weights and code, on a device. All contexts share it.
#pragma once

#include "plan/allocation.h"

typedef struct resident {
  arena *arena;
  const plan *plan;
  device *device;
  VEC(void *) constants;  // by buffer; NULL where it is not loaded
  VEC(void *) images;     // by image; likewise
  os_mutex code_lock;     // guards those, and these two
  arena *code_arena;
  bool loads_all_code;  // the next time that any is lacking
  int64_t weight_bytes;
  int64_t host_bytes;  // on a GPU: of the long results of recipes that the host had to make
} resident;

resident *resident_create(arena *arena, const plan *plan, device *on);
// These run the recipes of whatever is not loaded yet, on a queue that has been entered. The first is for a plan
// that is being compiled, whose weights know their origin, and the second for one that was saved.
void resident_load_kernels(resident *into, queue *on, kernel *const *kernels, int count);
void resident_load_plan(resident *into, queue *on, const recipe_context *weights);
// A saved plan's code comes when it is needed. The first call loads only this work's, for a quick first result, and the
// next that lacks any loads all the rest. Threads may share the resident.
void resident_load_code(resident *into, const batch *work);
// Of the weights and the code that these would add. What several of them use counts for each.
int64_t resident_missing_bytes(const resident *in, kernel *const *kernels, int count);

// New contents for some of a GPU's constants, which wait in memory of their own.
typedef struct resident_update {
  resident *target;
  VEC(const buffer *) buffers;
  char **places;
} resident_update;

// For the constants that depend on a weight that has `changed`, which is a list by weight.
resident_update resident_prepare(arena *arena, resident *target, queue *on, const recipe_context *weights,
                                 const bool *changed);
// Queues the copies over the old contents, which nothing may be reading.
void resident_commit(const resident_update *update, queue *on);
