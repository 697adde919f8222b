// One LEVEL of a merge sort, which makes sorted runs of SPAN entries. Only the first TAKEN of each run are kept.
//
// Level 0 sorts each run in a block's shared memory. Later ones merge runs that are FAN times shorter: a thread finds
// one entry's place by a binary search in each. The level whose run is the whole row gives the result.
#include "sorting.cuh"

INLINE void deliver(const Params &p, Index row, Index first, Index place, Entry entry) {
  if (place >= TAKEN) return;
  if (!LAST_LEVEL && LENGTH > SPAN) {
    entries_of(p, LEVEL % 2, row)[first + place] = entry;
    return;
  }
#ifdef LIMIT
  entries_of(p, SORTED_PART, row)[place] = entry;
#else
  Epilogue::run(p, row, place, {(i64)entry.position});
#endif
}

#if LEVEL == 0
INLINE Key key_at(const Params &p, Index row, Index position) {
  const auto x = X::run(p, row, position)[0];
#ifdef LIMIT
  return checked_index(x, LIMIT, FAULT);
#else
  return DESCENDING ? ~key_of<Key>(x) : key_of<Key>(x);
#endif
}

KERNEL(THREADS) {
  begin_kernel();
  __shared__ Entry entries[2 * THREADS];
  const u32 runs = (LENGTH + SPAN - 1) / SPAN;
  const Index row = blockIdx.x / runs, first = blockIdx.x % runs * SPAN;
  const int count = min((i64)SPAN, (i64)LENGTH - first);
  for (int i = threadIdx.x; i < count; i += THREADS) entries[i] = {Key(first + i), key_at(p, row, first + i)};
  sort_shared(entries, count);
  for (int i = threadIdx.x; i < count; i += THREADS) deliver(p, row, first, i, entries[i]);
}

#else
constexpr int SHORT_SPAN = SPAN / FAN;

// How many entries come before `mine` in the FAN runs from `first` on. The searches go in step, to overlap their loads.
INLINE int count_before(const Params &p, const Entry *row, i64 first, Entry mine) {
  const int kept = min(TAKEN, SHORT_SPAN), left = min(LENGTH - first, (i64)SPAN);
  const Entry *runs = row + first;
  int before[FAN] = {}, sum = 0;
  ROLLED (int step = 1 << (31 - __clz(kept)); step; step /= 2)
    UNROLLED (int run = 0; run < FAN; run++) {
      const int probe = before[run] + step;
      const bool exists = probe <= min(kept, left - run * SHORT_SPAN);
      const Entry found = runs[exists ? run * SHORT_SPAN + probe - 1 : 0];
      if (exists & (found < mine)) before[run] = probe;
    }
  UNROLLED (int run = 0; run < FAN; run++) sum += before[run];
  return sum;
}

KERNEL(THREADS) {
  begin_kernel();
  const u32 blocks_per_run = (min(TAKEN, SHORT_SPAN) + THREADS - 1) / THREADS, runs = (LENGTH - 1) / SHORT_SPAN + 1;
  const u32 run = blockIdx.x / blocks_per_run % runs, i = blockIdx.x % blocks_per_run * THREADS + threadIdx.x;
  const Index row = blockIdx.x / blocks_per_run / runs, first = LAST_LEVEL ? 0 : run / FAN * SPAN;
  if (i >= TAKEN || run * SHORT_SPAN + i >= LENGTH) return;
  const Entry *from = entries_of(p, (LEVEL - 1) % 2, row), mine = from[run * SHORT_SPAN + i];
  // The last level merges however many runs there are.
  Index place = 0;
  for (i64 next = first; next < (LAST_LEVEL ? LENGTH : first + 1) && place < TAKEN; next += SPAN)
    place += count_before(p, from, next, mine);
  deliver(p, row, first, place, mine);
}
#endif
