#include "plan/allocation.h"

#include "base/boundary.h"

typedef struct allocation {
  device *device;
  stoker_allocator from;
  void *memory;
} allocation;

static void free_own(void *resource) {
  const allocation *held = resource;
  held->device->backend->free(held->device, held->memory);
}

// The user may hand it out again at once.
static void free_users(void *resource) {
  const allocation *held = resource;
  held->device->backend->finish(held->device);
  held->from.release(held->from.user, held->memory);
}

static void *allocate_from(arena *arena, device *on, stoker_allocator from, size_t bytes) {
  const bool is_users = from.allocate && on->memory != STOKER_MEMORY_HOST;
  bytes = MAX(bytes, 1);
  allocation *held = NEW(arena, allocation);
  *held = (allocation){on, from,
                       is_users ? from.allocate(from.user, bytes, DEVICE_ALIGNMENT) : on->backend->allocate(on, bytes)};
  if (!held->memory)
    fail(STOKER_OUT_OF_MEMORY, "Let it give more, or use a smaller batch or a lower precision.",
         "the program's allocator did not give %zu bytes", bytes);
  arena_defer(arena, is_users ? free_users : free_own, held);
  if (is_users && (uintptr_t)held->memory % DEVICE_ALIGNMENT)
    REFUSE("Have it honour the alignment that it is given.",
           "the program's allocator gave memory that is not aligned to %d bytes", DEVICE_ALIGNMENT);
  return held->memory;
}

void *device_allocate_in(arena *arena, device *on, size_t bytes) {
  return allocate_from(arena, on, on->allocator, bytes);
}

void *queue_allocate_in(arena *arena, const queue *on, size_t bytes) {
  return allocate_from(arena, on->device, on->allocator.allocate ? on->allocator : on->device->allocator, bytes);
}

stoker_allocator read_allocator(const stoker_allocator *given) {
  if (given && !(given->allocate && given->release))
    REFUSE("Give it `allocate` and `release`.", "the allocator lacks a function");
  return given ? *given : (stoker_allocator){0};
}
