// A scatter whose updates merge_sort.cuh has sorted by target. One thread applies all those for a target, in their
// order. The COLUMNS of a row have the same indices.
#include "combine.cuh"
#include "sorting.cuh"

constexpr int V = Updates::WIDTH;

KERNEL(THREADS) {
  begin_kernel();
  const Index thread = ((Index)blockIdx.x * THREADS + threadIdx.x) * V;
  if (thread >= ROWS * LENGTH * COLUMNS) return;
  const Index column = thread % (Index)COLUMNS, first = thread / (Index)COLUMNS % LENGTH,
              row = thread / (Index)COLUMNS / LENGTH;
  const Entry *sorted = entries_of(p, SORTED_PART, row);
  const Key target = sorted[first].key;
  const auto hits = [&](Index i) { return i >= 0 && i < LENGTH && sorted[i].key == target; };
  const auto update = [&](Index i) { return Updates::run(p, row, sorted[i].position, column); };
  if (target == Key(-1)) return;  // out of range

  if constexpr (COMBINER == REPLACE) {
    if (!hits(first + 1)) Epilogue::run(p, row, target, column, update(first));
  } else if (!hits(first - 1)) {
    constexpr int BUNCH = 8;  // whose loads are in flight together
    auto value = Target::run(p, row, target, column);
    const auto apply = [&](Index i) {
      const auto x = update(i);
      UNROLLED (int v = 0; v < V; v++) value[v] = combine<COMBINER>(value[v], x[v]);
    };
    Index i = first;
    for (; hits(i + BUNCH - 1); i += BUNCH)
      UNROLLED (int j = 0; j < BUNCH; j++) apply(i + j);
    for (; hits(i); i++) apply(i);
    Epilogue::run(p, row, target, column, value);
  }
}
