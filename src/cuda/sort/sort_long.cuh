// The first few of a long row, by one block: a radix search finds the last element taken, and a bitonic network sorts
// those up to it in shared memory. An entry is an element's key and then its position, so no two are equal.
#include "sorting.cuh"

INLINE u64 entry_at(const Params &p, Index position) {
  const u32 key = key_of<u32>(X::run(p, blockIdx.x, position)[0]);
  return (u64)(DESCENDING ? ~key : key) << 32 | (u64)position;
}

// A bound that exactly TAKEN entries do not pass. It is found a byte at a time, from the top.
INLINE u64 find_bound(const Params &p) {
  __shared__ unsigned counts[256];
  u64 prefix = 0;
  unsigned wanted = TAKEN;
  for (int shift = 56;; shift -= 8) {
    if (threadIdx.x < 256) counts[threadIdx.x] = 0;
    __syncthreads();
    unsigned digit = 0, run = 0;  // counting runs keeps a row of equal scores off one counter
    UNROLLED_BY (4, Index i = threadIdx.x; i < LENGTH; i += THREADS) {
      const u64 difference = (entry_at(p, i) ^ prefix) >> shift;
      if (difference > 255) continue;
      if (difference != digit && run) atomicAdd(&counts[digit], run), run = 0;
      digit = difference, run++;
    }
    if (run) atomicAdd(&counts[digit], run);
    __syncthreads();
    for (digit = 0; counts[digit] < wanted; digit++) wanted -= counts[digit];
    prefix |= (u64)digit << shift;
    if (counts[digit] == wanted) return prefix | (((u64)1 << shift) - 1);
    __syncthreads();
  }
}

// A bitonic network over shared memory, for the whole block. Every exchange is ascending, so the entries that a power
// of two would add at the end can be left out.
INLINE void sort_shared(u64 *entries, int count) {
  __syncthreads();
  for (int half = 1; half < count; half *= 2)
    for (int reach = half; reach; reach /= 2) {
      for (int pair = threadIdx.x, i; (i = pair + (pair & -reach)) < count; pair += THREADS) {
        const int other = i ^ (reach == half ? 2 * half - 1 : reach);
        if (other >= count) continue;
        const u64 low = entries[i], high = entries[other];
        if (high < low) entries[i] = high, entries[other] = low;
      }
      __syncthreads();
    }
}

KERNEL(THREADS) {
  begin_kernel();
  __shared__ u64 entries[CAPACITY];
  __shared__ unsigned filled;
  if (TAKEN == 0) return;
  if (!threadIdx.x) filled = 0;
  const u64 bound = find_bound(p);
  for (Index i = threadIdx.x; i < LENGTH; i += THREADS) {
    const u64 entry = entry_at(p, i);
    if (entry <= bound) entries[atomicAdd(&filled, 1u)] = entry;
  }
  sort_shared(entries, TAKEN);
  for (int i = threadIdx.x; i < TAKEN; i += THREADS) Epilogue::run(p, blockIdx.x, i, {(i64)(unsigned)entries[i]});
}
