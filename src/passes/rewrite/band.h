// Finds causality and windows in an attention's mask, whether it is a constant or is computed from positions.
#pragma once

#include "graph/build.h"

// Moves the band of the mask into the rule, and drops the mask if it says nothing more. False if there is none.
// Unless it is NULL, `padding` is a value that hides no key that matters, so what it says of whole keys is left out.
bool move_band_into_rule(graph *g, attention_inputs *attention, const value *padding);
