// How large each value was on the user's samples.
#pragma once

#include "passes/passes.h"

// By value; 0 where nothing is known. Ranges are those of the model's own tensors, so that they outlast any change to
// the passes. A value that the importer or a pass made up is taken to be as large as its neighbours.
double *find_measured_magnitudes(arena *arena, const module *module, range_list ranges);
