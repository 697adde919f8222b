// Sorting. The top few of a long fibre go through a heap of the best so far, and cost little more than reading it.
// More go through a radix sort of them all.
#include "cpu/routine.h"

enum { PIECE = 1024, FEWEST_FOR_RADIX = 96, HEAP_SHARE = 24, DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS };

typedef struct entry {
  uint64_t key;
  int64_t position;
} entry;

typedef struct sorting {
  lane lane;
  bool descending, by_radix;
  const formula *operand, *epilogue;
  partition fibres;
  int64_t length, kept;
  int64_t elements_at, keys_at, entries_at;
} sorting;

static void *load_piece(const sorting *sorting, const worker *self, range fibre, range piece) {
  void *elements = self->memory + sorting->elements_at;
  formula_run(sorting->operand, self, region_of(fibre, piece), elements, 0);
  return elements;
}

static const uint64_t *keys_of(const sorting *sorting, const worker *self, const void *elements, int64_t count) {
  uint64_t *keys = (uint64_t *)(self->memory + sorting->keys_at);
  lane_keys(sorting->lane, keys, elements, count, sorting->descending, false);
  return keys;
}

// ---- By a heap ----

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

static const entry *sort_by_heap(const sorting *sorting, const worker *self, range fibre) {
  entry *heap = (entry *)(self->memory + sorting->entries_at);
  for (int64_t position = 0; position < sorting->length; position += PIECE) {
    const range piece = {position, MIN(PIECE, sorting->length - position)};
    const uint64_t *keys = keys_of(sorting, self, load_piece(sorting, self, fibre, piece), piece.count);
    for (int64_t i = 0; i < piece.count; i++) offer(heap, sorting->kept, (entry){keys[i], position + i});
  }
  for (int64_t count = sorting->kept - 1; count > 0; count--) {
    const entry last = heap[count];
    heap[count] = heap[0];
    sink(heap, count, 0, last);
  }
  return heap;
}

// ---- By radix ----

static void sort_by_digit(const entry *from, entry *to, int64_t count, int shift) {
  int64_t starts[DIGITS + 1] = {0};
  for (int64_t i = 0; i < count; i++) starts[(from[i].key >> shift) % DIGITS + 1]++;
  for (int digit = 1; digit < DIGITS; digit++) starts[digit] += starts[digit - 1];
  for (int64_t i = 0; i < count; i++) to[starts[(from[i].key >> shift) % DIGITS]++] = from[i];
}

// From the lowest digit up, leaving out the bits in which all keys agree.
static const entry *sort_by_radix(const sorting *sorting, const worker *self, range fibre) {
  entry *sorted = (entry *)(self->memory + sorting->entries_at), *spare = sorted + sorting->length;
  uint64_t differing = 0;
  for (int64_t position = 0; position < sorting->length; position += PIECE) {
    const range piece = {position, MIN(PIECE, sorting->length - position)};
    const uint64_t *keys = keys_of(sorting, self, load_piece(sorting, self, fibre, piece), piece.count);
    for (int64_t i = 0; i < piece.count; i++) {
      sorted[position + i] = (entry){keys[i], position + i};
      differing |= keys[i] ^ sorted->key;
    }
  }
  while (differing) {
    const int shift = __builtin_ctzll(differing);
    entry *const from = sorted;
    sort_by_digit(from, spare, sorting->length, shift);
    sorted = spare, spare = from;
    differing &= ~((uint64_t)(DIGITS - 1) << shift);
  }
  return sorted;
}

// ---- Items ----

static void sort_fibre(const sorting *sorting, const worker *self, range fibre) {
  const entry *sorted = (sorting->by_radix ? sort_by_radix : sort_by_heap)(sorting, self, fibre);
  int64_t *positions = (int64_t *)(self->memory + sorting->elements_at);
  for (int64_t position = 0; position < sorting->kept; position += PIECE) {
    const range piece = {position, MIN(PIECE, sorting->kept - position)};
    for (int64_t i = 0; i < piece.count; i++) positions[i] = sorted[position + i].position;
    formula_run(sorting->epilogue, self, region_of(fibre, piece), positions, 0);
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
  state->by_radix = state->kept >= FEWEST_FOR_RADIX && state->kept >= state->length / HEAP_SHARE;
  state->entries_at =
      reserve(in, state->by_radix ? state->length : state->kept, (state->by_radix ? 2 : 1) * sizeof(entry));
  add_job(in, run_sort, state, state->fibres.parts,
          (double)fibres * (5 * (double)state->length + 100 * (double)state->kept));
}
