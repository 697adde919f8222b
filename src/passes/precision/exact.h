// Which values must not be approximated: those that lead to an index, a size or a decision of the host, where the
// least error changes the outcome by a whole step; and angles, whose size says nothing of the precision that they need.
#pragma once

#include "graph/graph.h"

// By value. The trail ends at the result of a conv, matmul or attention.
bool *find_exact_values(arena *arena, const module *module);
