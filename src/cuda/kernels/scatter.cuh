// The general scatter: a thread applies one row's updates in order, so the result never depends on timing.
#include "combine.cuh"

KERNEL(THREADS) {
  begin_kernel();
  const Index row = (Index)blockIdx.x * THREADS + threadIdx.x;
  for (Index i = 0; row < ROWS && i < LENGTH; i++) {
    const i64 to = checked_index(Indices::run(p, row, i)[0], LIMIT, FAULT);
    if (to >= 0) Epilogue::run(p, row, to, {combine<COMBINER>(Target::run(p, row, to)[0], Updates::run(p, row, i)[0])});
  }
}
