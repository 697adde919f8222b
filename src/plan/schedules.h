// Which kernels a run takes, of those that a plan has for various sizes.
#pragma once

#include "plan/plan.h"

// How many results its products have at these sizes, or else its other stages. At least 1.
int64_t segment_work(const segment *part, const int64_t *symbols);

// Kernels that cover the segment. At sizes that no schedule was tuned for, they may come from several.
kernel_list plan_kernels_for(arena *arena, const plan *plan, const segment *part, const int64_t *symbols);
