// Chooses a kernel for every stage.
//
// Candidates are tried in a copy of the plan, and all that comes of it is their times. The plan itself is then chosen
// from the times alone, so it is the same, byte for byte, whether they were measured or read from a cache.
#pragma once

#include "plan/device.h"

typedef struct tuning {
  device *device;            // to time candidates on, or NULL to take each stage's first proposal
  int effort;                // -1 for the device's default
  int64_t workspace_limit;   // -1 for none
  const char *timing_cache;  // a file to use in place of the user's cache, or NULL
  const reporter *reporter;
} tuning;

// Adds a schedule that is good at `symbols`, but does not realise its kernels. It adds none for sizes that the model
// refuses, where it takes those of the first schedule.
void add_schedule(plan *to, const int64_t *symbols, const tuning *how);
// Realises the kernels of all schedules.
void realise_schedules(plan *plan, const reporter *reporter);
