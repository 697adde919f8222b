#include "base/heap.h"

#include <stdatomic.h>

#include "base/os.h"

static _Atomic int64_t attempts, live, doomed;

void *heap_allocate(size_t size) {
  void *memory = ++attempts == doomed ? NULL : os_allocate(size ? size : 1, HEAP_ALIGNMENT);
  if (memory) live++;
  return memory;
}

void heap_free(void *memory) {
  if (memory) live--;
  os_free(memory);
}

int64_t heap_allocation_count(void) { return attempts; }
int64_t heap_live_count(void) { return live; }
void heap_fail_at(int64_t number) { doomed = number; }
