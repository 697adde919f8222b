// Build-time work on many threads. Threads start and end with each call, so this is not for kernels.
#pragma once

#include "base/report.h"

typedef struct parallel_job {
  // May fail. Tasks must not share an arena: give each a child arena beforehand.
  void (*task)(void *argument, int index);
  void *argument;
  int count;
  int threads;               // 0 for as many as the process may use
  const reporter *reporter;  // if not NULL, hears of progress on the calling thread, and may cancel
  const char *phase;
} parallel_job;

// Runs the task for every index below `count`. After a failure no more are started, and the first failure is the
// caller's once the others have ended.
void parallel_for(const parallel_job *job);
