#include "plan/cell.h"

#include "base/size.h"
#include "plan/allocation.h"

void refuse_if_capturing(const queue *on, const char *need) {
  if (on && on->capturing)
    fail(STOKER_UNSUPPORTED,
         "Run the context once with the same shapes before capturing. A model whose sizes or branches depend on data "
         "cannot be captured.",
         "the stream is being captured, but this run has to %s", need);
}

// ---- Storage ----

// Four classes to each power of two, which wastes at most a fifth.
static int size_class(int64_t bytes, size_t *capacity) {
  const uint64_t last = (uint64_t)MAX(bytes, 256) - 1;
  const int shift = 61 - __builtin_clzll(last);
  *capacity = ((last >> shift) + 1) << shift;
  return shift * 4 + (int)(last >> shift & 3);
}

// Of two skew heaps.
static storage *merge(storage *a, storage *b) {
  storage *root, **link = &root;
  while (a && b) {
    storage *older = a->age < b->age ? a : b;
    b = older == a ? b : a;
    a = older->younger[1];
    older->younger[1] = older->younger[0];
    *link = older;
    link = &older->younger[0];
  }
  *link = a ? a : b;
  return root;
}

storage *storage_take(storage_pool *pool, int64_t bytes) {
  size_t capacity;
  storage **free = &pool->free[size_class(bytes, &capacity)], *taken = *free;
  if (taken) {
    *free = merge(taken->younger[0], taken->younger[1]);
  } else {
    refuse_if_capturing(pool->queue, "allocate memory");
    void *data = pool->queue ? queue_allocate_in(pool->arena, pool->queue, capacity)
                             : device_allocate_in(pool->arena, pool->device, capacity);
    taken = NEW(pool->arena, storage);
    *taken = (storage){.data = data, capacity, .pool = pool, .age = pool->storage_count++};
  }
  taken->references = 1;
  return taken;
}

static void storage_release(storage *held) {
  if (!held || --held->references || !held->pool) return;
  size_t capacity;
  storage **free = &held->pool->free[size_class((int64_t)held->capacity, &capacity)];
  held->younger[0] = held->younger[1] = NULL;
  *free = merge(*free, held);
}

// ---- Lists ----

typedef struct cell_list {
  storage_pool *pool;
  struct cell_list *next_free;
  int references, log_capacity;
  int64_t count;
  cell items[];
} cell_list;

static cell_list *list_take(storage_pool *pool, int64_t capacity) {
  const int log_capacity = 64 - __builtin_clzll((uint64_t)MAX(capacity, 4) - 1);
  cell_list *taken = pool->free_lists[log_capacity];
  if (taken)
    pool->free_lists[log_capacity] = taken->next_free;
  else
    taken = arena_allocate(pool->arena, 1, sizeof(cell_list) + (sizeof(cell) << log_capacity));
  *taken = (cell_list){.pool = pool, .references = 1, .log_capacity = log_capacity};
  return taken;
}

static void list_release(cell_list *held) {
  if (!held || --held->references) return;
  while (held->count) cell_clear(&held->items[--held->count]);
  held->next_free = held->pool->free_lists[held->log_capacity];
  held->pool->free_lists[held->log_capacity] = held;
}

// ---- Cells ----

int64_t cell_bytes(const cell *tensor) {
  return size_mul(size_product(tensor->sizes, tensor->rank), type_size(tensor->type));
}

void cell_clear(cell *cell) {
  storage_release(cell->storage);
  list_release(cell->list);
  cell->kind = CELL_NOTHING;
  cell->storage = NULL;
  cell->list = NULL;
  cell->length = 0;
}

void cell_assign(cell *to, const cell *from) {
  const cell shared = *from;
  if (shared.storage) shared.storage->references++;
  if (shared.list) shared.list->references++;
  cell_clear(to);
  *to = shared;
}

void cell_allocate(storage_pool *pool, cell *to) {
  cell_clear(to);
  to->storage = storage_take(pool, cell_bytes(to));
  to->kind = CELL_TENSOR;
}

void sequence_start(cell *to, stoker_type type) {
  cell_clear(to);
  *to = (cell){.kind = CELL_SEQUENCE, .type = type};
}

void sequence_append(storage_pool *pool, cell *sequence, const cell *tensor) {
  cell_list *old = sequence->list, *list = old;
  if (!old || old->count != sequence->length || old->count >> old->log_capacity) {
    list = list_take(pool, sequence->length + 1);
    for (; old && list->count < sequence->length; list->count++)
      cell_assign(&list->items[list->count], &old->items[list->count]);
  }
  cell_assign(&list->items[list->count++], tensor);
  sequence->type = tensor->type;
  sequence->length = list->count;
  sequence->list = list;
  if (list != old) list_release(old);
}

const cell *sequence_item(const cell *sequence, int64_t index) { return &sequence->list->items[index]; }
