// Sorting. The top few of a long fibre go through a shortlist or a heap of the best so far, and cost little more than
// reading it. More go through a radix sort of them all.
#include "cpu/routine.h"
#include "cpu/shortlist.h"

enum { PIECE = 1024, BLOCK_ELEMENTS = 8192, FIBRES_IN_A_LINE = 16, FEWEST_FOR_RADIX = 96, HEAP_SHARE = 48 };

typedef struct sorting {
  const instruction_set *isa;
  lane lane;
  bool descending;
  enum { BY_SHORTLIST, BY_HEAP, BY_RADIX } method;
  const formula *operand, *epilogue;
  partition fibres;
  int64_t length, piece, kept;
  int64_t elements_at, keys_at, entries_at, positions_at;
} sorting;

static range piece_from(const sorting *work, int64_t first) {
  return (range){first, MIN(work->piece, work->length - first)};
}

static void sort_by_shortlists(const sorting *work, const worker *self, range fibres, int64_t *positions) {
  shortlist *lists = (shortlist *)(self->memory + work->entries_at);
  for (int64_t position = 0; position < work->length; position += work->piece) {
    const range piece = piece_from(work, position);
    const row_set rows = formula_read(work->operand, self, region_of(fibres, piece), self->memory + work->elements_at);
    for (int64_t f = 0; f < fibres.count; f++) {
      shortlist *best = &lists[piece.count < work->length ? f : 0];
      if (!position) shortlist_start(best, work->isa, work->kept, work->descending);
      shortlist_offer(best, row_of(rows, f), piece);
      if (position + piece.count == work->length) shortlist_finish(best, positions + f * work->kept);
    }
  }
}

// ---- By a heap ----

// The key is in the high half, and the position in the low.
typedef unsigned __int128 entry;

// Puts `moved` at or below `hole`, in a heap whose root is its worst entry.
static inline void sink(entry *heap, int64_t count, int64_t hole, entry moved) {
  for (int64_t child; (child = 2 * hole + 1) < count; hole = child) {
    child += (child + 1 < count) & (heap[MIN(child + 1, count - 1)] > heap[child]);
    if (heap[child] < moved) break;
    heap[hole] = heap[child];
  }
  heap[hole] = moved;
}

// The heap fills from its leaves up.
static inline void offer(entry *heap, int64_t capacity, uint64_t key, int64_t position) {
  const entry next = (entry)key << 64 | (uint64_t)position;
  if (position < capacity || next < *heap) sink(heap, capacity, MAX(capacity - 1 - position, 0), next);
}

static void offer_by_keys(const sorting *work, const worker *self, entry *heap, const void *x, range piece) {
  uint64_t *keys = (uint64_t *)(self->memory + work->keys_at);
  lane_keys(work->lane, keys, x, piece.count, work->descending, false);
  for (int64_t i = 0; i < piece.count; i++) {
    const uint64_t worst = piece.first + i < work->kept ? UINT64_MAX : (uint64_t)(*heap >> 64);
    while (i + 1 < piece.count && keys[i] > worst) i++;
    offer(heap, work->kept, keys[i], piece.first + i);
  }
}

// Once the heap is full, vectors pass over the elements that cannot beat its worst.
static void offer_floats(const sorting *work, entry *heap, const char *x, range piece) {
  const uint32_t flip = work->descending ? UINT32_MAX : 0;
  for (int64_t i = 0, count; i < piece.count; i += count) {
    const int64_t position = piece.first + i, vacant = work->kept - position;
    count = MIN(MIN(piece.count - i, 64), vacant > 0 ? vacant : MAX(position, 16));
    uint64_t marks = UINT64_MAX >> (64 - count);
    if (vacant <= 0)
      marks = work->isa->fibres->mark_beyond((const float *)(x + 4 * i), count,
                                             float_of_key((uint32_t)(*heap >> 64) ^ flip), work->descending);
    for (; marks; marks &= marks - 1) {
      float element;
      memcpy(&element, x + 4 * (i + __builtin_ctzll(marks)), sizeof element);
      offer(heap, work->kept, key_of_float(element, UINT32_MAX) ^ flip, position + __builtin_ctzll(marks));
    }
  }
}

static void empty_heap(entry *heap, int64_t count, int64_t *positions) {
  for (; count; count--) {
    positions[count - 1] = (int64_t)*heap;
    sink(heap, count - 1, 0, heap[count - 1]);
  }
}

static void sort_by_heaps(const sorting *work, const worker *self, range fibres, int64_t *positions) {
  entry *heaps = (entry *)(self->memory + work->entries_at);
  for (int64_t position = 0; position < work->length; position += work->piece) {
    const range piece = piece_from(work, position);
    const row_set rows = formula_read(work->operand, self, region_of(fibres, piece), self->memory + work->elements_at);
    for (int64_t f = 0; f < fibres.count; f++)
      work->lane == LANE_F32 ? offer_floats(work, heaps + f * work->kept, row_of(rows, f), piece)
                             : offer_by_keys(work, self, heaps + f * work->kept, row_of(rows, f), piece);
  }
  for (int64_t f = 0; f < fibres.count; f++) empty_heap(heaps + f * work->kept, work->kept, positions + f * work->kept);
}

// ---- By radix ----

// Sorts words by the low `bits` of their high halves, from the lowest digit up. Returns which of the two holds them.
static uint64_t *sort_words(uint64_t *words, uint64_t *spare, int64_t count, int bits) {
  enum { MOST_DIGIT_BITS = 11 };
  const int passes = (int)ceil_div(bits, count < 4 << MOST_DIGIT_BITS ? 8 : MOST_DIGIT_BITS),
            width = (int)ceil_div(bits, passes);
  const uint32_t mask = (1u << width) - 1;
  for (int shift = 32; shift < 32 + bits; shift += width) {
    uint32_t starts[1 << MOST_DIGIT_BITS], total = 0;
    memset(starts, 0, (mask + 1) * sizeof *starts);
    for (int64_t i = 0; i < count; i++) starts[words[i] >> shift & mask]++;
    for (uint32_t digit = 0; digit <= mask; digit++) total += starts[digit], starts[digit] = total - starts[digit];
    for (int64_t i = 0; i < count; i++) spare[starts[words[i] >> shift & mask]++] = words[i];
    uint64_t *const sorted = spare;
    spare = words, words = sorted;
  }
  return words;
}

// A word has 32 bits of a key above its position. Bits in which all keys agree are left out.
static void sort_by_radix(const sorting *work, const worker *self, range fibre, int64_t *positions) {
  const int64_t length = work->length;
  uint64_t *keys = (uint64_t *)(self->memory + work->keys_at), differing = 0;
  uint64_t *const both = (uint64_t *)(self->memory + work->entries_at), *words = both;
  for (int64_t position = 0; position < length; position += work->piece) {
    const range piece = piece_from(work, position);
    const row_set row = formula_read(work->operand, self, region_of(fibre, piece), self->memory + work->elements_at);
    lane_keys(work->lane, keys + position, row.data, piece.count, work->descending, false);
  }
  for (int64_t i = 0; i < length; i++) differing |= keys[i] ^ keys[0], words[i] = (uint64_t)i;
  while (differing) {
    const int shift = __builtin_ctzll(differing);
    for (int64_t i = 0; i < length; i++) words[i] = keys[(uint32_t)words[i]] >> shift << 32 | (uint32_t)words[i];
    words = sort_words(words, words == both ? both + length : both, length,
                       32 - __builtin_clz((uint32_t)(differing >> shift)));
    differing &= ~((uint64_t)UINT32_MAX << shift);
  }
  for (int64_t i = 0; i < work->kept; i++) positions[i] = (uint32_t)words[i];
}

// ---- Of bools, which is how the positions of true elements are found ----

// Lists those of a piece that are `wanted`, and returns how many there are.
static int64_t list_positions(const uint8_t *x, range piece, bool wanted, int64_t *positions) {
  int64_t count = 0, i = 0;
  for (uint64_t word; i + 8 <= piece.count; i += 8) {
    memcpy(&word, x + i, sizeof word);
    if (wanted && !word) continue;
#pragma GCC unroll 8
    for (int64_t k = i; k < i + 8; k++) positions[count] = piece.first + k, count += (x[k] != 0) == wanted;
  }
  for (; i < piece.count; i++) positions[count] = piece.first + i, count += (x[i] != 0) == wanted;
  return count;
}

static void run_sort_bools(const void *state, worker *self, int64_t item) {
  const sorting *work = state;
  int64_t *positions = (int64_t *)(self->memory + work->positions_at), done = 0;
  for (int pass = 0; pass < 2; pass++)
    for (int64_t position = 0; position < work->length && done < work->kept; position += work->piece) {
      const range fibre = {item, 1}, piece = piece_from(work, position);
      const row_set x = formula_read(work->operand, self, region_of(fibre, piece), self->memory + work->elements_at);
      const int64_t found = list_positions(row_of(x, 0), piece, work->descending == !pass, positions);
      const range listed = {done, MIN(found, work->kept - done)};
      formula_run(work->epilogue, self, region_of(fibre, listed), positions, 0);
      done += listed.count;
    }
}

// ---- Items ----

static void run_sort(const void *state, worker *self, int64_t item) {
  const sorting *work = state;
  const range fibres = part_of(&work->fibres, item);
  int64_t *positions = (int64_t *)(self->memory + work->positions_at);
  (work->method == BY_RADIX  ? sort_by_radix
   : work->method == BY_HEAP ? sort_by_heaps
                             : sort_by_shortlists)(work, self, fibres, positions);
  formula_run(work->epilogue, self, region_of(fibres, (range){0, work->kept}), positions, work->kept);
}

void record_sort(recorder *in, const kernel *chosen, stage *const *stages) {
  (void)chosen;
  const stage *sort = stages[0];
  const expression *x = sort->operands.items;
  const axis_set all = axes_between(0, x->space.rank), axis = AXIS(sort->as.sort.axis);
  const axis_list across = axes_by_stride(in, x, all & ~axis);
  const int64_t fibres = count_along(in, &x->space, ~axis), length = count_along(in, &x->space, axis);
  const int64_t kept = MIN(count_along(in, &sort->epilogue.space, axis), length);
  if (!kept) return;
  const bool by_shortlist = operand_lane(sort, 0) == LANE_F32 && kept <= LONGEST_SHORTLIST && length <= INT32_MAX;
  const bool by_radix = !by_shortlist && kept >= FEWEST_FOR_RADIX && kept >= length / HEAP_SHARE && length <= INT32_MAX;
  sorting *work = NEW(in->arena, sorting);
  *work = (sorting){in->isa,
                    operand_lane(sort, 0),
                    sort->as.sort.descending,
                    by_shortlist ? BY_SHORTLIST
                    : by_radix   ? BY_RADIX
                                 : BY_HEAP,
                    .length = length,
                    .kept = kept};
  const bool of_bools = LAST(x->terms).type == STOKER_BOOL;
  work->operand = formula_compile_as(in, x, across, list_axes(axis), of_bools ? STOKER_BOOL : lane_type(work->lane));
  work->epilogue = formula_compile(in, &sort->epilogue, across, list_axes(axis), LANE_I64);
  work->elements_at = reserve(in, BLOCK_ELEMENTS, 8);
  if (of_bools) {
    work->piece = 2 * PIECE, work->positions_at = reserve(in, work->piece, 8);
    add_job(in, run_sort_bools, work, fibres, (double)fibres * (double)length);
    return;
  }
  // Fibres that lie across memory are taken a cache line's worth at a time.
  const bool adjacent = HAS_AXIS(axis, axes_by_stride(in, x, all).axes[x->space.rank - 1]);
  work->fibres = partition_by_length(fibres, adjacent || by_radix ? 1 : FIBRES_IN_A_LINE,
                                     by_radix ? 1 : BLOCK_ELEMENTS / 2 / length);
  const int64_t together = longest_part(&work->fibres);
  work->piece = MIN(PIECE, BLOCK_ELEMENTS / together);
  work->keys_at = reserve(in, by_radix ? length : PIECE, 8);
  work->entries_at = by_shortlist ? reserve(in, work->piece < length ? together : 1, sizeof(shortlist))
                                  : reserve(in, by_radix ? length : together * kept, sizeof(entry));
  work->positions_at = by_radix ? work->keys_at : reserve(in, together * kept, 8);
  add_job(in, run_sort, work, work->fibres.parts, (double)fibres * ((double)length + 100 * (double)kept));
}
