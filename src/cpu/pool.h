// A pool of threads that share the items of one loop at a time. They spin briefly between loops, and then sleep.
#pragma once

#include "base/arena.h"

typedef struct thread_pool thread_pool;

// `threads` counts the caller. The others start when they are first needed, and end with the arena.
thread_pool *pool_create(arena *arena, int threads);

// Calls `run` once for each item, and returns when all are done. It must not fail. `thread` is below the pool's
// count, and no two calls have the same one at once. A caller that finds the pool busy does all its items itself.
// Otherwise an item goes to thread `item * threads / items`, unless another runs out of work first.
void pool_run(thread_pool *pool, int64_t items, void (*run)(void *context, int thread, int64_t item), void *context);
