// The one door to the host's allocator.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { HEAP_ALIGNMENT = 64 };

// Uninitialised memory aligned to HEAP_ALIGNMENT, or NULL.
void *heap_allocate(size_t size);
void heap_free(void *memory);

// For tests of leaks and of running out of memory.
int64_t heap_allocation_count(void);
int64_t heap_live_count(void);
// Makes the allocation fail that would bring the count to `number`.
void heap_fail_at(int64_t number);
