// The one door to the host's allocator.
#pragma once

#include <stddef.h>

enum { HEAP_ALIGNMENT = 64 };

// Uninitialised memory aligned to HEAP_ALIGNMENT, or NULL.
void *heap_allocate(size_t size);
void heap_free(void *memory);
