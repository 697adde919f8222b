// Storing weights at the precision in which a plan uses them.
#pragma once

#include "engine/engine.h"

// Makes each large FP32 weight as narrow as the engine's plan for `target` allows. After a failure, weights that
// nothing else held are lost.
void compact_weights(stoker_engine *engine, const target *target);
