// Memory planning: packs the local buffers of a batch into one block, reusing the space of those that are dead.
#pragma once

#include "plan/device.h"

typedef struct placement {
  const buffer *buffer;
  int64_t offset, bytes;
  int first, last;  // the kernels between which it is live
} placement;

typedef struct workspace {
  VEC(placement) placements;
  int64_t bytes;
  int64_t *live;      // by kernel: the bytes that are live while it runs
  int64_t live_peak;  // the most that is live at once: no packing can do better
} workspace;

// Tries no further once it has a packing within `enough` bytes.
workspace plan_workspace_within(arena *arena, const batch *work, const int64_t *symbols, int64_t enough);
static inline workspace plan_workspace(arena *arena, const batch *work, const int64_t *symbols) {
  return plan_workspace_within(arena, work, symbols, 0);
}
