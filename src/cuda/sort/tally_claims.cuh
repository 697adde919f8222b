// A scatter that replaces, or takes a minimum or a maximum: the update of the highest rank wins. In turn 0 any update
// claims its target, in turn 1 those of higher rank take it over, and then the winners are applied.
#include "sorting.cuh"
#include "tally.cuh"

INLINE u64 rank_of(T x, u32 position) {
  if constexpr (COMBINER == REPLACE)
    return position;
  else if constexpr (sizeof(T) == 8)
    return COMBINER == MAXIMUM ? key_of<u64>(x) : ~key_of<u64>(x);
  else
    return u64(COMBINER == MAXIMUM || x != x ? key_of<u32>(x) : ~key_of<u32>(x)) << 32 | position;
}

KERNEL(THREADS) {
  begin_kernel();
  const Count thread = (Count)blockIdx.x * THREADS + threadIdx.x;
  if (thread >= COUNT) return;
  const Place own(p, thread, LENGTH, COMBINER == REPLACE && PHASE == ENTER ? 1 : COLUMNS);
  const i64 target = own.target(p);
  if (target < 0) return;
  u64 &claim = TALLIES[COMBINER == REPLACE ? own.line(p, target) : own.line(p, target) * COLUMNS + own.column];
  const T x = own.update(p);
  const u64 rank = rank_of(x, own.position);
#if PHASE == ENTER
  if (TURN == 0) claim = rank;
  if (TURN == 1 && rank > claim) atomicMax(&claim, rank);
#else
  if (claim == rank)
    Epilogue::run(p, own.row, target, own.column,
                  {combine<COMBINER>(Target::run(p, own.row, target, own.column)[0], x)});
#endif
}
