// Memory for weights, which a build folds, merges, packs and archives. An arena would keep every one of these copies;
// a hoard gives each back to the system once its last reader is done. Readers are counted by the address of the
// first byte.
#pragma once

#include "base/os.h"

typedef struct hoard hoard;

// Whatever is left goes with the arena.
hoard *hoard_create(arena *arena);
// As arena_bytes.
void *hoard_allocate(hoard *from, size_t size);

// These take any bytes. With the last drop, those from this hoard are freed, and all others are offered to os_evict.
void hoard_hold(hoard *in, span bytes);
void hoard_drop(hoard *in, span bytes);
// Frees all that nobody holds, and then forgets the holds.
void hoard_sweep(hoard *of);
