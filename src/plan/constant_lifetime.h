// Keeps a plan's constants for as long as a kernel may need them, so that weights go as soon as they are packed.
#pragma once

#include "plan/plan.h"

// Once all schedules are chosen: holds what the host reads, and what each kernel may read or pack.
void hold_constants(const plan *plan);
// For a back end's `realise`: the kernel has its buffers, and needs no other constant of its stages any more.
void finish_kernel(const plan *plan, const segment *part, kernel *realised);
