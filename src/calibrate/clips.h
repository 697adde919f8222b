// Clips that come from elsewhere than samples: from the user, or from one of TensorRT's calibration caches.
#pragma once

#include "engine/engine.h"

// Lays the options' cache, and then their clips, over the clips in the engine's settings.
void keep_given_clips(arena *scratch, stoker_engine *engine, const stoker_options *options);

// ---- calibration_cache.c ----

// Fails, naming the line, unless the bytes are a whole cache. Its intervals are symmetric, unless it describes
// their columns.
range_list read_calibration_cache(arena *arena, span bytes);
