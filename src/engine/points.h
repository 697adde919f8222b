// The sizes within a range that a GPU's plan is tuned for, besides its ends.
#pragma once

#include "engine/compile.h"

// Each point has the sizes of every input.
typedef struct size_range {
  int inputs;
  sizes *min, *opt, *max;
  sizes *longest;  // as `max`, or beyond it along axes other than the batch
} size_range;

// They lie closer if they are to be `timed`, since only times let a run choose among them kernel by kernel.
void add_inner_points(arena *arena, compile_request *request, const size_range *range, bool timed);
