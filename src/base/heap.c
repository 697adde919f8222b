#include "base/heap.h"

#include "base/os.h"

void *heap_allocate(size_t size) { return os_allocate(size ? size : 1, HEAP_ALIGNMENT); }

void heap_free(void *memory) { os_free(memory); }
