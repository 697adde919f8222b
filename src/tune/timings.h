// The timing cache: what tuning has measured, as a number for each 64-bit key.
//
// As a file it is text: the line "stoker timings 1", then a line "KEY NUMBER" for each entry, the key in hexadecimal.
#pragma once

#include "plan/device.h"

typedef struct timings timings;

// From the file if `path` is given, which need not exist yet; else from the user's cache.
timings *timings_open(arena *arena, const device *on, const char *path);
// NULL if there is none.
const int64_t *timings_find(const timings *in, uint64_t key);
void timings_put(timings *in, uint64_t key, int64_t number);
// Writes them back if any were added.
void timings_save(timings *all);

// Covers all that shapes a kernel's speed and nothing else, so that equal layers are timed once.
uint64_t timing_key(const device *on, const segment *part, const kernel *candidate, const int64_t *symbols);
