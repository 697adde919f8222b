// Sorting, by a heap of the best elements so far: the top few of a long fibre cost little more than reading it.
#include "cpu/routine.h"

enum { PIECE = 1024 };

typedef struct entry {
  uint64_t key;
  int64_t position;
} entry;

typedef struct sorting {
  lane lane;
  bool descending;
  const formula *operand, *epilogue;
  partition fibres;
  int64_t length, kept;
  int64_t elements_at, keys_at, heap_at;
} sorting;

static bool is_worse(entry a, entry b) { return a.key != b.key ? a.key > b.key : a.position > b.position; }

// Puts `moved` at or below `hole`, in a heap whose root is its worst entry.
static void sink(entry *heap, int64_t count, int64_t hole, entry moved) {
  for (int64_t child; (child = 2 * hole + 1) < count; hole = child) {
    child += child + 1 < count && is_worse(heap[child + 1], heap[child]);
    if (!is_worse(heap[child], moved)) break;
    heap[hole] = heap[child];
  }
  heap[hole] = moved;
}

static void offer(entry *heap, int64_t capacity, entry next) {
  if (next.position >= capacity) {
    if (next.key < heap->key) sink(heap, capacity, 0, next);
    return;
  }
  // The heap fills from its leaves up.
  sink(heap, capacity, capacity - 1 - next.position, next);
}

static void sort_fibre(const sorting *sorting, const worker *self, range fibre) {
  void *elements = self->memory + sorting->elements_at;
  uint64_t *keys = (uint64_t *)(self->memory + sorting->keys_at);
  entry *heap = (entry *)(self->memory + sorting->heap_at);
  for (int64_t position = 0; position < sorting->length; position += PIECE) {
    const range piece = {position, MIN(PIECE, sorting->length - position)};
    formula_run(sorting->operand, self, region_of(fibre, piece), elements, 0);
    lane_keys(sorting->lane, keys, elements, piece.count, sorting->descending, false);
    for (int64_t i = 0; i < piece.count; i++) offer(heap, sorting->kept, (entry){keys[i], position + i});
  }
  for (int64_t count = sorting->kept - 1; count > 0; count--) {
    const entry last = heap[count];
    heap[count] = heap[0];
    sink(heap, count, 0, last);
  }
  for (int64_t position = 0; position < sorting->kept; position += PIECE) {
    const range piece = {position, MIN(PIECE, sorting->kept - position)};
    for (int64_t i = 0; i < piece.count; i++) ((int64_t *)elements)[i] = heap[position + i].position;
    formula_run(sorting->epilogue, self, region_of(fibre, piece), elements, 0);
  }
}

static void run_sort(const void *state, worker *self, int64_t item) {
  const sorting *sorting = state;
  const range fibres = part_of(&sorting->fibres, item);
  for (int64_t f = 0; f < fibres.count; f++) sort_fibre(sorting, self, (range){fibres.first + f, 1});
}

void record_sort(recorder *in, const kernel *chosen, stage *const *stages) {
  (void)chosen;
  const stage *work = stages[0];
  const expression *x = work->operands.items;
  const axis_set axis = AXIS(work->as.sort.axis);
  const axis_list across = axes_by_stride(in, x, axes_between(0, x->space.rank) & ~axis);
  const int64_t fibres = count_along(in, &x->space, ~axis);
  sorting *state = NEW(in->arena, sorting);
  *state = (sorting){.lane = operand_lane(work, 0),
                     .descending = work->as.sort.descending,
                     .length = count_along(in, &x->space, axis)};
  state->kept = MIN(count_along(in, &work->epilogue.space, axis), state->length);
  if (!state->kept) return;
  state->operand = formula_compile(in, x, across, list_axes(axis), state->lane);
  state->epilogue = formula_compile(in, &work->epilogue, across, list_axes(axis), LANE_I64);
  state->fibres = partition_by_length(fibres, 1, PIECE / state->length);
  state->elements_at = reserve(in, PIECE, 8);
  state->keys_at = reserve(in, PIECE, 8);
  state->heap_at = reserve(in, state->kept, sizeof(entry));
  add_job(in, run_sort, state, state->fibres.parts,
          (double)fibres * (5 * (double)state->length + 100 * (double)state->kept));
}
