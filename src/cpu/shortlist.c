#include "cpu/shortlist.h"

void shortlist_start(shortlist *best, const instruction_set *isa, int64_t wanted, bool descending) {
  best->kernels = isa->fibres, best->descending = descending, best->wanted = wanted, best->count = 0, best->worst = 0;
}

// Copies those that beat the worst, and returns how many. `ties` gets the positions of those that equal it.
static int64_t set_ties_aside(const shortlist *best, uint32_t *keys, uint32_t *positions, uint32_t *ties) {
  const uint32_t worst = best->worst;
  int64_t better = 0, tied = 0, i = 0;
  do {
    const uint32_t key = keys[better] = best->keys[i];
    positions[better] = ties[tied] = best->positions[i];
    better += key < worst, tied += key == worst;
  } while (++i < best->count);
  return better;
}

// Masked elements fill a list with infinities, which are in order already and need no rank.
static void keep_the_best(shortlist *best) {
  uint32_t ranks[SHORTLIST_ROOM], keys[SHORTLIST_ROOM], positions[SHORTLIST_ROOM], ties[SHORTLIST_ROOM];
  int64_t ranked = best->count;
  if (isinf(float_of_key(best->descending ? ~best->worst : best->worst))) {
    ranked = set_ties_aside(best, keys, positions, ties);
    best->kernels->rank(ranks, keys, ranked);
  } else {
    best->kernels->rank(ranks, best->keys, ranked);
    memcpy(keys, best->keys, (size_t)ranked * sizeof *keys);
    memcpy(positions, best->positions, (size_t)ranked * sizeof *positions);
  }
  for (int64_t i = 0; i < ranked; i++) best->keys[ranks[i]] = keys[i], best->positions[ranks[i]] = positions[i];
  best->count = best->wanted;
  for (int64_t i = ranked; i < best->count; i++) best->keys[i] = best->worst, best->positions[i] = ties[i - ranked];
  best->worst = best->keys[best->count - 1];
}

static inline uint32_t key_at(const char *x, int64_t index, uint32_t flip) {
  float element;
  memcpy(&element, x + 4 * index, sizeof element);
  return key_of_float(element, UINT32_MAX) ^ flip;
}

void shortlist_offer(shortlist *best, const char *x, range positions) {
  enum { FEW = 32 };  // as cheap to rank as to sift
  const uint32_t flip = best->descending ? UINT32_MAX : 0;
  const int64_t unsifted = MIN(MAX(best->wanted, FEW) - positions.first, positions.count);
  uint32_t worst = best->worst;
  for (int64_t i = 0, first = positions.first; i < unsifted; i++) {
    best->positions[first + i] = (uint32_t)(first + i), best->keys[first + i] = key_at(x, i, flip);
    worst = MAX(worst, best->keys[first + i]);
  }
  if (unsifted > 0) best->worst = worst, best->count += unsifted;
  for (int64_t i = MAX(unsifted, 0); i < positions.count; i += SHORTLIST_STEP) {
    if (best->count >= MAX(2 * best->wanted, FEW)) keep_the_best(best);
    int64_t count = best->count;
    uint64_t marks = best->kernels->mark_beyond((const float *)(x + 4 * i), MIN(positions.count - i, SHORTLIST_STEP),
                                                float_of_key(best->worst ^ flip), best->descending);
    for (; marks; marks &= marks - 1, count++) {
      const int64_t index = i + __builtin_ctzll(marks);
      best->positions[count] = (uint32_t)(positions.first + index), best->keys[count] = key_at(x, index, flip);
    }
    best->count = count;
  }
}

void shortlist_finish(shortlist *best, int64_t *positions) {
  keep_the_best(best);
  for (int64_t i = 0; i < best->count; i++) positions[i] = best->positions[i];
}
