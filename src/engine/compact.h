// Storing weights at the precision in which a plan uses them.
#pragma once

#include "engine/engine.h"

// A store like the engine's, with each large FP32 weight as narrow as its plan for `target` allows. The arena holds it.
// It must replace the engine's, whose weights are given up one by one to save memory.
weight_store *compact_weights(arena *holder, const stoker_engine *engine, const target *target);
