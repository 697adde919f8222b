// What becomes of the sums of matvec.cuh: a thread takes each of a tile's results.
#pragma once

struct Totals {
  float parts[PARTS] = {};

  // Rows of one parity share their banks, so each pair of rows is turned by its number.
  static INLINE float &share(int turn, int warp, int part, u32 row, u32 column) {
    return (
        &SHARED.sums[turn % SUM_SETS][warp][part][0][0])[(row * 16 + column) ^ (ROW_TILE > 1 ? row / 2 % 4 * 8 : 0)];
  }

  // Over the block's warps.
  INLINE Totals(const Sums &sums, int turn) {
    if (SUM_SETS == 1) __syncthreads();
    UNROLLED (int i = 0; i < PARTS * ROW_BLOCKS * 4; i++) {
      const int part = i / 4 % PARTS, r = i / 4 / PARTS, row = r * 8 + threadIdx.x % 4 * 2 + i % 2;
      float sum = sums[0][part][r][i % 4] + sums[1][part][r][i % 4];
      UNROLLED (int lanes = 1; lanes < 4 && SUMS_CODES && i % 2 == 0; lanes *= 2) sum += shuffle_xor(sum, lanes);
      if (row < ROW_TILE) share(turn, threadIdx.x / 32, part, row, i / 2 % 2 * 8 + threadIdx.x % 32 / 4) = sum;
    }
    __syncthreads();
    UNROLLED (int i = 0; i < PARTS * WARPS && threadIdx.x < 16 * ROW_TILE; i++)
      parts[i % PARTS] += share(turn, i / PARTS, i % PARTS, threadIdx.x / 16, threadIdx.x % 16);
  }
};

struct Ending {
  int row, column;
  bool exists;
  Epilogue::Fixed fixed;
  Epilogue::Loaded loaded;

  INLINE Ending(const Params &p, const Job &job, int tile) : row(job.first_row + threadIdx.x / 16) {
    column = tile * 16 + threadIdx.x % 16;
    if (SWIZZLED) column = (column & ~30) | (column & 6) << 2 | (column & 24) >> 2;  // undoes shuffled_column
    exists = threadIdx.x < 16 * ROW_TILE && row < job.end_row && column < COLUMNS;
    if (exists) fixed = Epilogue::fixed(p, column), loaded = Epilogue::load(p, row, column);
  }

  INLINE void finish(const Params &p, const float (&totals)[PARTS]) {
    if (!exists) return;
#if PARTS == 2
    loaded.GATE_TERM = Gate::run(p, row, column, {totals[0]});
#endif
    Epilogue::finish(p, row, column, fixed, loaded, {totals[PARTS - 1]});
  }
};

#if SPLIT > 1
#define CLUSTER __cluster_dims__(SPLIT, 1, 1)

// The blocks finish the tiles in turn.
INLINE void send_total(float total, u32 turn) {
  const u32 to = shared_address(&SHARED.mail[turn / SPLIT][blockIdx.x % SPLIT][threadIdx.x]);
  asm volatile("st.shared::cluster.f32 [%0], %1;" ::"r"(address_in(turn % SPLIT, to)), "f"(total) : "memory");
}

INLINE void finish_own_tiles(const Params &p, Ending &ending, const Job &job, int tile) {
  asm volatile("barrier.cluster.arrive.release; barrier.cluster.wait.acquire;" ::: "memory");
  ROLLED (int round = 0; tile < TILES; round++, tile += SPLIT * TILE_STEP) {
    if (round) ending = Ending(p, job, tile);
    float total = 0;
    UNROLLED (int i = 0; i < SPLIT; i++) total += SHARED.mail[round][i][threadIdx.x];
    ending.finish(p, {total});
  }
}
#else
#define CLUSTER
#endif
