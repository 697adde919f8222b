// Memory for weights, which a build folds, merges, packs and archives. An arena would keep every one of these copies;
// a weight heap gives each back to the system once its last reader is done. Readers are counted by the address of the
// first byte.
#pragma once

#include "base/os.h"

typedef struct weight_heap weight_heap;

// Whatever is left goes with the arena.
weight_heap *weight_heap_create(arena *arena);
// As arena_bytes.
void *weight_heap_allocate(weight_heap *from, size_t size);

// These take any bytes. With the last drop, those from this weight heap are freed, and all others are offered to
// os_evict.
void weight_heap_hold(weight_heap *in, span bytes);
void weight_heap_drop(weight_heap *in, span bytes);
// Frees all that nobody holds, and then forgets the holds.
void weight_heap_sweep(weight_heap *heap);
