// Reduce, softmax and norm along rows: LANES threads share each of ROWS rows of LENGTH elements.
// With HELD > 0, each thread's share of a row is that many vectors, which are read once and kept in registers.
// With ROUNDS > 1, they take so many rows in turn, and read the epilogue's constants once for all.
// With SCALES it scales each row by its peak: the operand's in place of a reduction, or the result's after a norm.
#include "combine.cuh"
#if SCALES
#include "scaling.cuh"
#endif

typedef X::Value T;
constexpr int V = X::WIDTH;

struct Row {
  const Params &p;
  Index row;
  int lane;
  bool exists;
  Vec<T, V> held[HELD ? HELD : 1];

  // visit(i, column) for this thread's vectors.
  template <class Visit> INLINE void each(Visit visit) const {
    if constexpr (HELD > 0) {
      UNROLLED (int i = 0; i < HELD; i++)
        if (exists && (HELD * LANES * V == LENGTH || (i * LANES + lane) * V < LENGTH)) visit(i, (i * LANES + lane) * V);
    } else if (exists) {
      UNROLLED_BY (4, Index column = lane * V; column < LENGTH; column += LANES * V) visit(0, column);
    }
  }

  INLINE Vec<T, V> vector_at(int i, Index column) const { return HELD ? held[i] : X::run(p, row, column); }

  template <int HOW, class Transform> INLINE Total<HOW, T> total(T start, Transform transform) const {
    Total<HOW, T> sum = {start, -1};
    each([&](int i, Index column) {
      const auto x = vector_at(i, column);
      UNROLLED (int v = 0; v < V; v++) sum.add(transform(x[v]), column + v);
    });
    return across_lanes<LANES>(sum);
  }
};

#if REDUCE
struct Constants {
  INLINE void load(const Row &) {}
};
#else
// What the epilogue reads by column: ahead of its turn, if there is room for it or several rows use it.
struct Constants {
  static constexpr bool EARLY = ROUNDS > 1 || (HELD > 0 && HELD * sizeof(Epilogue::Fixed) <= 128);
  Epilogue::Fixed fixed[HELD ? HELD : 1];

  INLINE void load(const Row &row) {
    if (EARLY) row.each([&](int i, Index column) { fixed[i] = Epilogue::fixed(row.p, column); });
  }
  INLINE auto of_vector(const Params &p, int i, Index column) const {
    return EARLY ? fixed[i] : Epilogue::fixed<CONSTANT>(p, column);
  }
};
#endif

INLINE void finish_row(const Params &p, Row &row, const Constants &constants) {
  const Index index = row.row;
  const auto itself = [](T x) { return x; };

#if REDUCE && !SCALES
  const auto total = row.total<COMBINER>(IDENTITY, itself);
  if (row.exists && !row.lane) Epilogue::run(p, index, {(Epilogue::Result)total.result()});
#elif !REDUCE
#if SOFTMAX
  const T peak = row.total<MAXIMUM>(-INFINITE, itself).value;
  const T sum = row.total<SUM>(0, [&](T x) { return exp(x - peak); }).value;
  const T adjustment = LOGARITHM ? log(sum) : 1 / sum;
  const auto result = [&](T x) { return LOGARITHM ? x - peak - adjustment : exp(x - peak) * adjustment; };
#else
  const T mean = CENTRED ? row.total<SUM>(0, itself).value / LENGTH : 0;
  const T scale = rsqrt(row.total<SUM>(0, [&](T x) { return (x - mean) * (x - mean); }).value / LENGTH + T(EPSILON));
  const auto result = [&](T x) { return (x - mean) * scale; };
#endif
  row.each([&](int i, Index column) {
    auto x = row.vector_at(i, column);
    UNROLLED (int v = 0; v < V; v++) x[v] = result(x[v]);
    const auto finished =
        Epilogue::finish(p, index, column, constants.of_vector(p, i, column), Epilogue::load(p, index, column), x);
#if SCALES
    row.held[i] = finished;
#endif
  });
#endif

#if SCALES
  const float peak = row.total<MAXIMUM>(-INFINITE, [](float x) { return magnitude_of(x); }).value;
  const auto scaled = RowScale::of_peak(p, index, peak, row.exists && !row.lane);
  row.each([&](int i, Index column) { scaled.store(p, column, row.vector_at(i, column)); });
#endif
}

KERNEL(THREADS) {
  let_next_kernel_start();
  const auto row_in = [&](int round) {
    const Index index = ((Index)BLOCK_INDEX * ROUNDS + round) * (THREADS / LANES) + threadIdx.x / LANES;
    return Row{p, index, (int)threadIdx.x % LANES, index < ROWS};
  };
  X::Loaded loaded[HELD ? HELD : 1];
  const auto fetch = [&](const Row &row) {
    if (HELD) row.each([&](int i, Index column) { loaded[i] = X::load(p, row.row, column); });
  };
  Constants constants;
  constants.load(row_in(0));
  await_previous_kernel();
  fetch(row_in(0));
  ROLLED (int round = 0; round < ROUNDS; round++) {
    Row row = row_in(round);
    if (HELD)
      row.each(
          [&](int i, Index column) { row.held[i] = X::finish(p, row.row, column, X::fixed(p, column), loaded[i]); });
    if (round + 1 < ROUNDS) fetch(row_in(round + 1));
    finish_row(p, row, constants);
  }
}
