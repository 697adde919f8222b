// Eight bits are a permission, and need not pay: quantizing can cost a kernel, or undo a fusion. So a build that times
// kernels on a GPU also times the model in floating point, and keeps to that wherever it is faster.
#pragma once

#include "engine/engine.h"

// As compile_as_hinted, for the engine's device. It records what it found in the engine's settings, so that a refit or
// a recompile quantizes the same layers.
variant *compile_sparing_slow_layers(stoker_engine *engine);
// Adds the plan that the hints ask for and, if it leaves small sizes to floating point, compiles and adds theirs.
void add_hinted_variants(stoker_engine *engine, variant *fresh);
