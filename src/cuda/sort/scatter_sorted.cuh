// A scatter whose updates merge_sort.cuh has sorted by target. One thread applies all those for a target, in their
// order. The COLUMNS of a row have the same indices.
#include "combine.cuh"
#include "sorting.cuh"

KERNEL(THREADS) {
  begin_kernel();
  const Index thread = (Index)blockIdx.x * THREADS + threadIdx.x;
  if (thread >= ROWS * LENGTH * COLUMNS) return;
  const Index column = thread % (Index)COLUMNS, first = thread / (Index)COLUMNS % LENGTH,
              row = thread / (Index)COLUMNS / LENGTH;
  const Entry *sorted = entries_of(p, SORTED_PART, row);
  const Key target = sorted[first].key;
  const auto hits = [&](Index i) { return i >= 0 && i < LENGTH && sorted[i].key == target; };
  const auto update = [&](Index i) { return Updates::run(p, row, column, sorted[i].position)[0]; };
  if (target == Key(-1)) return;  // out of range

  if constexpr (COMBINER == REPLACE) {
    if (!hits(first + 1)) Epilogue::run(p, row, column, target, {update(first)});
  } else if (!hits(first - 1)) {
    constexpr int BUNCH = 8;  // whose loads are in flight together
    auto value = Target::run(p, row, column, target)[0];
    Index i = first;
    for (; hits(i + BUNCH - 1); i += BUNCH)
      UNROLLED (int j = 0; j < BUNCH; j++) value = combine<COMBINER>(value, update(i + j));
    for (; hits(i); i++) value = combine<COMBINER>(value, update(i));
    Epilogue::run(p, row, column, target, {value});
  }
}
