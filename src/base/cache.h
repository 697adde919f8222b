// The user's cache folder: files that only save time. It is capped in size and shared among processes, and trouble
// with it is never an error.
#pragma once

#include "base/os.h"

// $STOKER_CACHE_DIR, or else "stoker" in the system's place for caches. NULL if there is none, or its cap is 0.
const char *cache_folder(arena *arena);
// In bytes: $STOKER_CACHE_MB, or 4 GiB.
int64_t cache_limit(void);
// The entries, most recently used first.
os_file_list cache_entries(arena *arena);

// An entry, mapped for as long as the arena lives; empty if it is missing or damaged. `name` is a plain file name.
span cache_read(arena *arena, const char *name);
// Stores the pieces as one entry, and drops the least recently used ones down to the cap. Tells whether it was stored.
bool cache_write(const char *name, const span *pieces, int count);
