#include "base/weight_heap.h"

#include "base/table.h"

// Anything smaller is not worth counting.
enum { SMALLEST_LOT = 64 << 10 };

typedef struct lot {
  span bytes;
  arena *home;  // NULL if the bytes are someone else's, or gone
  int holds;
} lot;

struct weight_heap {
  arena *arena;
  table by_address;
  VEC(lot *) lots;
};

weight_heap *weight_heap_create(arena *arena) {
  weight_heap *fresh = NEW(arena, weight_heap);
  fresh->arena = fresh->by_address.arena = arena;
  return fresh;
}

static lot *lot_at(weight_heap *in, const void *address) {
  void **known = table_at(&in->by_address, &address, sizeof address);
  if (!*known) {
    PUSH(in->arena, in->lots, NEW(in->arena, lot));
    *known = LAST(in->lots);
  }
  return *known;
}

void *weight_heap_allocate(weight_heap *from, size_t size) {
  if (size < SMALLEST_LOT) return arena_bytes(from->arena, size);
  arena *home = arena_create(from->arena);
  char *memory = arena_bytes(home, size);
  *lot_at(from, memory) = (lot){.bytes = {memory, size}, .home = home};
  return memory;
}

static void free_lot(lot *done) {
  os_discard((void *)done->bytes.data, done->bytes.size);  // or the allocator might keep the pages
  arena_destroy(done->home);
  done->home = NULL;
}

void weight_heap_hold(weight_heap *in, span bytes) {
  if (bytes.size >= SMALLEST_LOT) lot_at(in, bytes.data)->holds++;
}

void weight_heap_drop(weight_heap *in, span bytes) {
  if (bytes.size < SMALLEST_LOT) return;
  lot *held = lot_at(in, bytes.data);
  if (--held->holds) return;
  if (held->home)
    free_lot(held);
  else
    os_evict(bytes);
}

void weight_heap_sweep(weight_heap *heap) {
  EACH (next, heap->lots) {
    if (next->home && !next->holds) free_lot(next);
    next->holds = 0;
  }
}
