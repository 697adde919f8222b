// One level of a merge sort, which makes sorted runs of SPAN entries. Only the first TAKEN of each run are kept.
//
// A block makes a tile of a run, with ITEMS entries for each thread. At the FIRST_LEVEL a tile is a whole run; at the
// others it is a stretch of the merge of two. The level whose run is the whole row gives the result.
#include "sorting.cuh"

constexpr int TILE = THREADS * ITEMS;
__shared__ Entry tile[TILE + ITEMS + 1];  // a merge reads ahead

// Two sorted lists.
struct Pair {
  const Entry *a, *b;
  int a_count, b_count;

  // How many of the first `count` of their merge come from `a`. If LANES is 32, a whole warp searches together.
  template <int LANES> INLINE int split(int count) const {
    int low = max(count - b_count, 0), high = min(count, a_count);
    while (low < high) {
      const int step = LANES > 1 ? (high - low + LANES) / (LANES + 1) : (high - low + 1) / 2;
      const int probe = low + (threadIdx.x % LANES + 1) * step - 1;
      bool comes_first = false;
      if (probe < high) {
        const Entry mine = a[probe], rival = b[count - 1 - probe];
        comes_first = mine < rival;
      }
      const int passed = LANES > 1 ? __popc(__ballot_sync(~0u, comes_first)) : comes_first;
      if (passed < LANES) high = min(high, low + (passed + 1) * step - 1);
      low += passed * step;
    }
    return low;
  }
};

// Merges the tile's entries from `first` to `middle` with those from there to `end`. All threads must call it.
INLINE void merge_in_tile(int first, int middle, int end) {
  const int own = threadIdx.x * ITEMS;
  Entry merged[ITEMS];
  __syncthreads();
  if (own < end) {
    int i = first + Pair{tile + first, tile + middle, middle - first, end - middle}.split<1>(own - first);
    int j = middle + own - i;
    Entry a = tile[i], b = tile[j];
    UNROLLED (int k = 0; k < ITEMS; k++) {
      const bool takes_a = (j >= end) | ((i < middle) & (a < b));
      merged[k] = choose(takes_a, a, b);
      i += takes_a, j += !takes_a;
      const Entry next = tile[takes_a ? i : j];
      a = choose(takes_a, next, a), b = choose(takes_a, b, next);
    }
  }
  __syncthreads();
  UNROLLED (int k = 0; k < ITEMS && own < end; k++) tile[own + k] = merged[k];
}

// Stores `count` entries of the tile, from `start` on in the run that begins at `first`.
INLINE void deliver(const Params &p, Index row, i64 first, int start, int count) {
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += THREADS) {
    const Entry entry = tile[i];
    if (LENGTH > SPAN) {
      entries_of(p, PART, row)[first + start + i] = entry;
      continue;
    }
#ifdef LIMIT
    entries_of(p, SORTED_PART, row)[start + i] = entry;
#else
    Epilogue::run(p, row, start + i, {(i64)entry.position});
#endif
  }
}

#if FIRST_LEVEL
INLINE Key sort_key(const Params &p, X::Value x) {
#ifdef LIMIT
  return checked_index(x, LIMIT, FAULT);
#else
  return DESCENDING ? ~key_of<Key>(x) : key_of<Key>(x);
#endif
}

// A thread's own entries, by odd-even transposition.
INLINE void sort_items(Entry *items) {
  Entry own[ITEMS];
  UNROLLED (int k = 0; k < ITEMS; k++) own[k] = items[k];
  UNROLLED (int round = 0; round < ITEMS; round++)
    UNROLLED (int k = round % 2; k + 1 < ITEMS; k += 2) {
      const Entry a = own[k], b = own[k + 1];
      own[k] = choose(a < b, a, b), own[k + 1] = choose(a < b, b, a);
    }
  UNROLLED (int k = 0; k < ITEMS; k++) items[k] = own[k];
}

KERNEL(THREADS) {
  begin_kernel();
  const u32 runs = (LENGTH + TILE - 1) / TILE;
  const Index row = blockIdx.x / runs;
  const int first = blockIdx.x % runs * TILE, count = min(TILE, LENGTH - first);
  X::Value values[ITEMS];
  UNROLLED (int k = 0; k < ITEMS; k++)
    values[k] = X::run(p, row, first + min(k * THREADS + (int)threadIdx.x, count - 1))[0];
  UNROLLED (int k = 0; k < ITEMS; k++) {
    const int i = k * THREADS + threadIdx.x;
    tile[i] = {Key(first + i), i < count ? sort_key(p, values[k]) : ~Key(0)};
  }
  __syncthreads();
  sort_items(tile + threadIdx.x * ITEMS);
  ROLLED (int team = 1; team * ITEMS < count; team *= 2) {
    const int start = (threadIdx.x & -2 * team) * ITEMS;
    merge_in_tile(start, min(start + team * ITEMS, count), min(start + 2 * team * ITEMS, count));
  }
  deliver(p, row, first, 0, min(count, TAKEN));
}

#else
KERNEL(THREADS) {
  begin_kernel();
  const u32 half = SPAN / 2, runs = (LENGTH - 1) / half / 2 + 1, tiles = (min((i64)TAKEN, SPAN) + TILE - 1) / TILE;
  const Index row = blockIdx.x / tiles / runs;
  const i64 first = blockIdx.x / tiles % runs * SPAN;
  const int kept = min(TAKEN, (int)half), left = LENGTH - first;
  const Entry *from = entries_of(p, 1 - PART, row) + first;
  const Pair halves = {from, from + half, min(kept, left), max(min(kept, left - (int)half), 0)};
  const int start = blockIdx.x % tiles * TILE, count = min(TILE, min(TAKEN, halves.a_count + halves.b_count) - start);
  if (count <= 0) return;

  __shared__ int splits[2];
  if (threadIdx.x < 64) {
    const int found = halves.split<32>(start + threadIdx.x / 32 * count);
    if (threadIdx.x % 32 == 0) splits[threadIdx.x / 32] = found;
  }
  __syncthreads();
  const int a_start = splits[0], middle = splits[1] - a_start;
  Entry loaded[ITEMS];
  UNROLLED (int k = 0; k < ITEMS; k++) {
    const int i = min(k * THREADS + (int)threadIdx.x, count - 1);
    loaded[k] = from[i < middle ? a_start + i : half + start - a_start + i - middle];
  }
  UNROLLED (int k = 0; k < ITEMS; k++) tile[k * THREADS + threadIdx.x] = loaded[k];
  merge_in_tile(0, middle, count);
  deliver(p, row, first, start, count);
}
#endif
