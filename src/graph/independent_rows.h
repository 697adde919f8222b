// The proof that lets a server join requests: a run on a batch gives each row what a run on that row alone would.
#pragma once

#include "graph/graph.h"

// NULL if all inputs and outputs start with one and the same dynamic axis, and each row of the outputs depends only on
// the same row of the inputs: not on the others, their number or its own position. Else why that cannot be proved.
const char *find_row_coupling(arena *arena, module *imported);
