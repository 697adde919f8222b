// One PASS over rows that are cut into PIECES of SPAN elements, with a block for each.
//
// A block takes one row, in vectors along it; or, BY_COLUMNS, ACROSS vectors of neighbouring rows.
#include "summary.cuh"

// As in long_rows.c.
#define SUMMARISE 0
#define MERGE 1
#define APPLY 2

constexpr int V = X::WIDTH, HELD = BY_COLUMNS ? V : 1, LANES = THREADS / ACROSS, WARPS = THREADS / 32;
typedef Vec<Summary, HELD> Summaries;

template <class Expression, class... Result>
INLINE auto run_at(const Params &p, Index row, Index position, Result... result) {
  return Expression::run(p, BY_COLUMNS ? position : row, BY_COLUMNS ? row : position, result...);
}

// The summary of the whole row takes the place of its first piece's.
INLINE Summary &summary_of(const Params &p, Index row, Index piece) { return SUMMARIES[piece * ROWS + row]; }

// Adds up the lanes of each row, in a fixed order. Returns the summary of the block's row numbered threadIdx.x.
INLINE Summary across_block(Summaries own) {
  __shared__ Summary of_warp[WARPS][ACROSS * HELD];
  UNROLLED (int v = 0; v < HELD; v++) {
    UNROLLED (int mask = 16; mask >= ACROSS; mask /= 2) {
      auto words = bit_cast<Vec<u32, sizeof(Summary) / 4>>(own[v]);
      UNROLLED (int i = 0; i < sizeof(Summary) / 4; i++) words[i] = shuffle_xor(words[i], mask);
      own[v].add(bit_cast<Summary>(words));
    }
    if (threadIdx.x % 32 < ACROSS) of_warp[threadIdx.x / 32][threadIdx.x % 32 * HELD + v] = own[v];
  }
  __syncthreads();
  Summary all = empty_summary();
  UNROLLED (int warp = 0; warp < WARPS && threadIdx.x < ACROSS * HELD; warp++) all.add(of_warp[warp][threadIdx.x]);
  return all;
}

KERNEL(THREADS) {
  begin_kernel();
  const u32 bands = (ROWS + ACROSS * HELD - 1) / (ACROSS * HELD), block = BLOCK_INDEX, lane = threadIdx.x / ACROSS;
  const Index piece = block / bands, first_row = block % bands * (ACROSS * HELD);
  const Index row = first_row + threadIdx.x % ACROSS * HELD;
  const Index first = piece * SPAN + lane * (V / HELD),
              end = row < ROWS ? min((i64)(piece + 1) * SPAN, (i64)LENGTH) : 0;
  Summaries own = splat<HELD>(empty_summary());

#if PASS == APPLY
  UNROLLED (int v = 0; v < HELD && row < ROWS; v++) own[v] = summary_of(p, row + v, 0);
  UNROLLED_BY (4, Index position = first; position < end; position += LANES * (V / HELD)) {
    auto x = run_at<X>(p, row, position);
    UNROLLED (int v = 0; v < V; v++) x[v] = own[v % HELD].apply(x[v]);
    run_at<Epilogue>(p, row, position, x);
  }
#else
  if constexpr (PASS == SUMMARISE) {
    UNROLLED_BY (4, Index position = first; position < end; position += LANES * (V / HELD)) {
      const auto x = run_at<X>(p, row, position);
      UNROLLED (int v = 0; v < V; v++) own[v % HELD].add(x[v], position + v / HELD);
    }
  } else {
    for (Index next = lane; next < PIECES && row < ROWS; next += LANES)
      UNROLLED (int v = 0; v < HELD; v++) own[v].add(summary_of(p, row + v, next));
  }

  const Summary all = across_block(own);
  if (threadIdx.x >= ACROSS * HELD || first_row + threadIdx.x >= ROWS) return;
#if FINISHES
  if (PASS == MERGE || PIECES == 1) {
    Epilogue::run(p, first_row + threadIdx.x, {(Epilogue::Result)all.result()});
    return;
  }
#endif
  summary_of(p, first_row + threadIdx.x, piece) = all;
#endif
}
