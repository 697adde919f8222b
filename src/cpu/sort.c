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

static void sort_fibre(const sorting *of, const worker *self, range fibre) {
  void *elements = self->memory + of->elements_at;
  uint64_t *keys = (uint64_t *)(self->memory + of->keys_at);
  entry *heap = (entry *)(self->memory + of->heap_at);
  for (int64_t at = 0; at < of->length; at += PIECE) {
    const range piece = {at, MIN(PIECE, of->length - at)};
    formula_run(of->operand, self, region_of(fibre, piece), elements, 0);
    lane_keys(of->lane, keys, elements, piece.count, of->descending, false);
    for (int64_t i = 0; i < piece.count; i++) offer(heap, of->kept, (entry){keys[i], at + i});
  }
  for (int64_t count = of->kept - 1; count > 0; count--) {
    const entry last = heap[count];
    heap[count] = heap[0];
    sink(heap, count, 0, last);
  }
  for (int64_t at = 0; at < of->kept; at += PIECE) {
    const range piece = {at, MIN(PIECE, of->kept - at)};
    for (int64_t i = 0; i < piece.count; i++) ((int64_t *)elements)[i] = heap[at + i].position;
    formula_run(of->epilogue, self, region_of(fibre, piece), elements, 0);
  }
}

static void run_sort(const void *state, worker *self, int64_t item) {
  const sorting *of = state;
  const range fibres = part_of(&of->fibres, item);
  for (int64_t f = 0; f < fibres.count; f++) sort_fibre(of, self, (range){fibres.first + f, 1});
}

void record_sort(recorder *in, const kernel *chosen, stage *const *stages) {
  (void)chosen;
  const stage *of = stages[0];
  const expression *x = of->operands.items;
  const axis_set axis = AXIS(of->as.sort.axis);
  const axis_list across = axes_by_stride(in, x, axes_between(0, x->space.rank) & ~axis);
  const int64_t fibres = count_along(in, &x->space, ~axis);
  sorting *state = NEW(in->arena, sorting);
  *state = (sorting){
      .lane = operand_lane(of, 0), .descending = of->as.sort.descending, .length = count_along(in, &x->space, axis)};
  state->kept = MIN(count_along(in, &of->epilogue.space, axis), state->length);
  if (!state->kept) return;
  state->operand = formula_compile(in, x, across, list_axes(axis), state->lane);
  state->epilogue = formula_compile(in, &of->epilogue, across, list_axes(axis), LANE_I64);
  state->fibres = partition_by_length(fibres, 1, PIECE / state->length);
  state->elements_at = reserve(in, PIECE, 8);
  state->keys_at = reserve(in, PIECE, 8);
  state->heap_at = reserve(in, state->kept, sizeof(entry));
  add_job(in, run_sort, state, state->fibres.parts,
          (double)fibres * (5 * (double)state->length + 100 * (double)state->kept));
}
