// Numbers the distinct elements of a list, through a hash table that grows with them and so stays in the cache.
#include "cpu/routine.h"

enum { PIECE = 1024, FIRST_BITS = 10, SPARSENESS = 8 };

typedef struct numbering {
  lane lane;
  const formula *operand, *epilogue;
  int64_t length;
  int most_bits;
  int64_t slots_at, keys_at;
} numbering;

// Open addressing. A slot has a number plus one, or 0 if it is free.
typedef struct key_set {
  int64_t *slots;
  uint64_t *keys;  // by number
  int64_t count;
  int bits;
} key_set;

static inline int64_t *find_slot(const key_set *seen, uint64_t key) {
  const uint64_t mask = ((uint64_t)1 << seen->bits) - 1, golden = 0x9e3779b97f4a7c15;
  uint64_t place = (key ^ key >> 32) * golden >> (64 - seen->bits);
  while (seen->slots[place] && seen->keys[seen->slots[place] - 1] != key) place = (place + 1) & mask;
  return &seen->slots[place];
}

static void resize(key_set *seen, int bits) {
  seen->bits = bits;
  memset(seen->slots, 0, sizeof *seen->slots << bits);
  for (int64_t number = 0; number < seen->count; number++) *find_slot(seen, seen->keys[number]) = number + 1;
}

static void run_distinct(const void *state, worker *self, int64_t item) {
  (void)item;
  const numbering *work = state;
  const bool floats = work->lane == LANE_F32 || work->lane == LANE_F64;
  const uint64_t key_of_nan = work->lane == LANE_F32 ? UINT32_MAX : UINT64_MAX;
  key_set seen = {.slots = (int64_t *)(self->memory + work->slots_at),
                  .keys = (uint64_t *)(self->memory + work->keys_at)};
  uint64_t elements[PIECE], keys[PIECE];
  resize(&seen, MIN(FIRST_BITS, work->most_bits));
  for (int64_t first = 0; first < work->length; first += PIECE) {
    const region where = region_of((range){0, 1}, (range){first, MIN(PIECE, work->length - first)});
    lane_keys(work->lane, keys, formula_read(work->operand, self, where, elements).data, where.columns.count, false,
              false);
    for (int64_t i = 0; i < where.columns.count; i++) {
      const int64_t found = *find_slot(&seen, keys[i]);
      if (__builtin_expect(found && !(floats && keys[i] == key_of_nan), 1)) {
        elements[i] = (uint64_t)found - 1;
        continue;
      }
      elements[i] = (uint64_t)seen.count;
      *find_slot(&seen, keys[i]) = seen.count + 1;
      seen.keys[seen.count++] = keys[i];
      if ((seen.count * SPARSENESS) >> seen.bits && seen.bits < work->most_bits)
        resize(&seen, MIN(seen.bits + 2, work->most_bits));
    }
    formula_run(work->epilogue, self, where, elements, 0);
  }
}

void record_distinct(recorder *in, const kernel *chosen, stage *const *stages) {
  (void)chosen;
  const expression *x = stages[0]->operands.items;
  numbering *work = NEW(in->arena, numbering);
  *work = (numbering){operand_lane(stages[0], 0), .length = size_of(in, x->space.dims[0])};
  work->operand = formula_compile(in, x, list_axes(0), list_axes(AXIS(0)), work->lane);
  work->epilogue = formula_compile(in, &stages[0]->epilogue, list_axes(0), list_axes(AXIS(0)), LANE_I64);
  work->most_bits = 65 - __builtin_clzll((uint64_t)work->length);  // at most half full
  work->slots_at = reserve(in, (int64_t)1 << work->most_bits, sizeof(int64_t));
  work->keys_at = reserve(in, work->length, sizeof(uint64_t));
  add_job(in, run_distinct, work, 1, 6 * (double)work->length);
}
