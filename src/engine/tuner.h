// Chooses a kernel for every stage.
#pragma once

#include "plan/device.h"

typedef struct tuning {
  device *device;  // to time candidates on, or NULL to take each stage's first proposal
  int effort;
  int64_t workspace_limit;  // -1 for none
  const reporter *reporter;
} tuning;

// Adds a schedule that is good at `symbols`, with all its kernels realised.
void add_schedule(plan *to, const int64_t *symbols, const tuning *how);
