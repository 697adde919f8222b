// What becomes of the sums of matvec.cuh: a thread takes each result of a BATCH of tiles.
#pragma once

constexpr int RESULTS = 16 * ROW_TILE;  // of a tile

// Rows of one parity share their banks, so each pair of rows is turned by its number.
INLINE float &share_of(u32 turn, int warp, int part, u32 row, u32 column) {
  float *tile = &SHARED.sums[turn / BATCH % SUM_SETS][turn % BATCH][warp][part][0][0];
  return tile[(row * 16 + column) ^ (ROW_TILE > 1 ? row / 2 % 4 * 8 : 0)];
}

INLINE void hand_in(const Sums &sums, u32 turn) {
  if (SUM_SETS == 1 && (HELD || TURNS > BATCH)) __syncthreads();
  UNROLLED (int i = 0; i < PARTS * ROW_BLOCKS * 4; i++) {
    const int part = i / 4 % PARTS, r = i / 4 / PARTS, row = r * 8 + threadIdx.x % 4 * 2 + i % 2;
    float sum = sums[0][part][r][i % 4] + sums[1][part][r][i % 4];
    UNROLLED (int lanes = 1; lanes < 4 && SUMS_CODES && i % 2 == 0; lanes *= 2) sum += shuffle_xor(sum, lanes);
    if (row < ROW_TILE) share_of(turn, threadIdx.x / 32, part, row, i / 2 % 2 * 8 + threadIdx.x % 32 / 4) = sum;
  }
}

// Over the block's warps, for the batch that ends with this turn.
struct Totals {
  float parts[PARTS] = {};

  INLINE Totals(u32 turn) {
    __syncthreads();
    const u32 own_turn = turn / BATCH * BATCH + threadIdx.x / RESULTS;
    UNROLLED (int i = 0; i < PARTS * WARPS && threadIdx.x < BATCH * RESULTS; i++)
      parts[i % PARTS] += share_of(own_turn, i / PARTS, i % PARTS, threadIdx.x % RESULTS / 16, threadIdx.x % 16);
  }
  Totals() = default;
};

struct Ending {
  int row, column;
  bool exists;
  Epilogue::Fixed fixed;
  Epilogue::Loaded loaded;

  INLINE Ending(const Params &p, const RowTile &job, int first_tile) : row(job.first_row + threadIdx.x % RESULTS / 16) {
    column = (first_tile + threadIdx.x / RESULTS * TILE_STEP) * 16 + threadIdx.x % 16;
    if (SWIZZLED) column = (column & ~30) | (column & 6) << 2 | (column & 24) >> 2;  // undoes shuffled_column
    exists = threadIdx.x < BATCH * RESULTS && row < job.end_row && column < COLUMNS;
    if (exists) fixed = Epilogue::fixed(p, column), loaded = Epilogue::load(p, row, column);
  }

  INLINE void finish(const Params &p, const Totals &totals) {
    if (!exists) return;
#if PARTS == 2
    loaded.GATE_TERM = Gate::run(p, row, column, {totals.parts[0]});
#endif
    Epilogue::finish(p, row, column, fixed, loaded, {totals.parts[PARTS - 1]});
  }
};

#if SPLIT > 1
#define CLUSTER __cluster_dims__(SPLIT, 1, 1)

// The blocks finish the tiles in turn.
INLINE void send_totals(const Totals &totals, u32 turn) {
  UNROLLED (int part = 0; part < PARTS; part++) {
    const u32 to =
        address_in(turn % SPLIT, shared_address(&SHARED.mail[turn / SPLIT][blockIdx.x % SPLIT][part][threadIdx.x]));
    asm volatile("st.shared::cluster.f32 [%0], %1;" ::"r"(to), "f"(totals.parts[part]) : "memory");
  }
}

INLINE void finish_own_tiles(const Params &p, Ending &ending, const RowTile &job, int tile) {
  asm volatile("barrier.cluster.arrive.release; barrier.cluster.wait.acquire;" ::: "memory");
  ROLLED (int round = 0; tile < TILES; round++, tile += SPLIT * TILE_STEP) {
    if (round) ending = Ending(p, job, tile);
    Totals totals;
    UNROLLED (int i = 0; i < SPLIT * PARTS; i++)
      totals.parts[i % PARTS] += SHARED.mail[round][i / PARTS][i % PARTS][threadIdx.x];
    ending.finish(p, totals);
  }
}
#else
#define CLUSTER
#endif
