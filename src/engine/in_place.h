// A refit writes a GPU's new weights over the old, so that CUDA graphs, which hold their addresses, see them.
#pragma once

#include "engine/engine.h"

// A run queues its work between these two, so that it comes wholly before an update or wholly after.
void begin_queueing(stoker_engine *engine, variant *used);
static inline void end_queueing(variant *used) { used->runs_starting--; }

// Counts a context whose run of the variant the user has captured, for as long as the arena lives.
void note_capture(arena *lane, stoker_engine *engine, variant *used);

typedef struct variant_update {
  variant *variant;
  resident_update constants;
} variant_update;
typedef VEC(variant_update) update_list;

// Holds new runs back, waits for the device, and copies. It needs the engine's lock, and a queue that is entered.
void commit_updates(update_list updates, queue *on);
