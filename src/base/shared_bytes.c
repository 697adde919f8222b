#include "base/shared_bytes.h"

#include "base/heap.h"

static void release(void *resource) {
  shared_bytes *held = resource;
  if (--held->references) return;
  if (held->finish) held->finish(held->data);
  os_discard(held->data, held->size);  // or the allocator might keep the pages
  heap_free(held);
}

shared_bytes *shared_bytes_create(arena *holder, size_t size) {
  shared_bytes *fresh = size < PTRDIFF_MAX ? heap_allocate(sizeof *fresh + size) : NULL;
  if (!fresh) fail_out_of_memory();
  atomic_init(&fresh->references, 0);
  fresh->size = size;
  fresh->finish = NULL;
  return shared_bytes_hold(holder, fresh);
}

shared_bytes *shared_bytes_hold(arena *holder, shared_bytes *held) {
  if (!held) return NULL;
  held->references++;
  arena_defer(holder, release, held);
  return held;
}
