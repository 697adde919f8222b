// Bilinear sampling, as Resize, GridSample and DeformConv spell it in a map: four gathers, weighed along two axes.
// The channels share each point's indices and weights, so those are worked out once, and one kernel does the rest.
#pragma once

#include "cpu/formula.h"

// Adds a job for a map's expression and returns true, if it holds such a blend.
bool record_blend(recorder *in, const expression *map);
