#include "base/shared_bytes.h"

#include "base/heap.h"

static void release(void *resource) {
  shared_bytes *held = resource;
  if (--held->references) return;
  if (held->finish) held->finish(held->data);
  os_discard(held->data, held->size);  // or the allocator might keep the pages
  heap_free(held->data);
  heap_free(held);
}

shared_bytes *shared_bytes_create(arena *holder, size_t size) {
  char *data = size < PTRDIFF_MAX ? heap_allocate(size) : NULL;
  shared_bytes *fresh = data ? heap_allocate(sizeof *fresh) : NULL;
  if (!fresh) {
    heap_free(data);
    fail_out_of_memory();
  }
  *fresh = (shared_bytes){.size = size, .data = data};
  return shared_bytes_hold(holder, fresh);
}

shared_bytes *shared_bytes_hold(arena *holder, shared_bytes *held) {
  if (!held) return NULL;
  held->references++;
  arena_defer(holder, release, held);
  return held;
}
