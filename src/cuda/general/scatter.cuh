// The general scatter: a thread applies one row's updates in order, so the result never depends on timing. Where no
// two updates meet, each has a thread of its own.
#include "combine.cuh"

KERNEL(THREADS) {
  begin_kernel();
  const Index thread = (Index)blockIdx.x * THREADS + threadIdx.x, share = DISTINCT && LENGTH > 0 ? LENGTH : 1;
  const bool rows_first = DISTINCT && ROWS_ARE_ADJACENT;
  const Index row = rows_first ? thread % ROWS : thread / share, first = rows_first ? thread / ROWS : thread % share;
  const Index end = DISTINCT ? min(first + 1, (Index)LENGTH) : LENGTH;
  for (Index i = first; row < ROWS && i < end; i++) {
    const i64 to = checked_index(Indices::run(p, row, i)[0], LIMIT, FAULT);
    if (to >= 0) Epilogue::run(p, row, to, {combine<COMBINER>(Target::run(p, row, to)[0], Updates::run(p, row, i)[0])});
  }
}
