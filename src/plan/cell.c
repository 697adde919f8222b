#include "plan/cell.h"

#include "base/size.h"
#include "plan/resident.h"

// Four classes to each power of two, which wastes at most a fifth.
static int size_class(int64_t bytes, size_t *capacity) {
  const uint64_t last = (uint64_t)MAX(bytes, 256) - 1;
  const int shift = 61 - __builtin_clzll(last);
  *capacity = ((last >> shift) + 1) << shift;
  return shift * 4 + (int)(last >> shift & 3);
}

storage *storage_take(storage_pool *pool, int64_t bytes) {
  size_t capacity;
  storage **free = &pool->free[size_class(bytes, &capacity)], *taken = *free;
  if (taken) {
    *free = taken->next_free;
  } else {
    taken = NEW(pool->arena, storage);
    *taken = (storage){.data = device_allocate_in(pool->arena, pool->device, capacity), capacity, .pool = pool};
  }
  taken->references = 1;
  return taken;
}

static void storage_release(storage *held) {
  if (!held || --held->references || !held->pool) return;
  size_t capacity;
  storage **free = &held->pool->free[size_class((int64_t)held->capacity, &capacity)];
  held->next_free = *free;
  *free = held;
}

int64_t cell_bytes(const cell *tensor) {
  return size_mul(size_product(tensor->sizes, tensor->rank), type_size(tensor->type));
}

void cell_clear(cell *of) {
  storage_release(of->storage);
  of->kind = CELL_NOTHING;
  of->storage = NULL;
}

void cell_assign(cell *to, const cell *from) {
  const cell shared = *from;
  if (shared.storage) shared.storage->references++;
  cell_clear(to);
  *to = shared;
}
