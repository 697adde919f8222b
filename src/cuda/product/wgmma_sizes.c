// What a tiling of a product comes to: tiles, blocks, shared memory and registers.
#include "cuda/product/wgmma.h"

int64_t resident_blocks(const target *gpu, const product *problem, const tiling *tiling) {
  const int64_t column_tiles = ceil_div(problem->columns, tiling->columns);
  const int64_t all = (int64_t)gpu->processors * tiling->blocks_per_sm;
  // A block that holds weights or moments must meet the same columns in every tile, and a norm's cluster spans them
  // all.
  const bool keeps_columns =
      tiling->resident || problem->sequel.kind == SEQUEL_NORM || problem->sequel.kind == SEQUEL_MOMENTS;
  const int64_t multiple = (keeps_columns ? column_tiles : 1) * (1 + tiling->paired);
  return all / multiple * multiple;
}

int64_t round_count(const target *gpu, const product *problem, const tiling *tiling, int64_t tiles) {
  const int64_t blocks = tiles * tiling->split * (1 + tiling->paired);
  return MAX(ceil_div(blocks, MAX(resident_blocks(gpu, problem, tiling), 1)), 1);
}

static dim patch_count(const product *problem, const tiling *tiling) {
  const shape *out = &problem->conv.positions;
  const dim planes = out->rank == 5 ? dim_mul(out->dims[0], out->dims[2]) : out->dims[0];
  return dim_mul(planes, dim_mul(dim_ceil_over(out->dims[out->rank - 2], tile_rows(tiling) / 8),
                                 dim_ceil_over(out->dims[out->rank - 1], 8)));
}

dim tile_count(const product *problem, const tiling *tiling) {
  const matrix_batch *batch = &problem->batch;
  const dim bands =
      batch->rows ? dim_mul(dim_mul(batch->sizes[0], batch->sizes[1]), dim_ceil_over(batch->rows, tile_rows(tiling)))
      : tiling->feed == FEED_PATCH ? dim_ceil_over(patch_count(problem, tiling), 1 + tiling->paired)
                                   : dim_ceil_over(problem->rows, row_step(problem, tiling) * (1 + tiling->paired));
  return dim_times(bands, ceil_div(problem->columns, tiling->columns));
}

dim block_count(const target *gpu, const product *problem, const tiling *tiling) {
  const int cluster = tiling->split * (1 + tiling->paired);
  const dim tiles = tile_count(problem, tiling);
  if (tiling->split > 1) return dim_times(tiles, cluster);
  const dim at_once = dim_constant(tiles->table, resident_blocks(gpu, problem, tiling) / cluster);
  return dim_times(dim_min(sweeps(problem) ? dim_over(tiles, problem->columns / tiling->columns) : tiles, at_once),
                   cluster);
}

tiling tail_tiling(const target *gpu, const product *problem, const tiling *whole) {
  enum { LARGEST_CLUSTER = 8, MOST_SLOTS = 4 };
  tiling tail = {.feed = problem->windowed ? FEED_IM2COL : FEED_MATRIX,
                 .columns = 64,
                 .bands = 1,
                 .consumers = 1,
                 .split = LARGEST_CLUSTER,
                 .blocks_per_sm = 1,
                 .family = whole->family,
                 .scaled = whole->scaled};
  const int64_t steps = tile_steps(problem, &tail);
  const int64_t tiles = ceil_div(problem->rows->value - whole->full_rows, 64) * ceil_div(problem->columns, 64);
  while (tail.split > 1 &&
         (tiles * tail.split > processors_for_clusters(gpu, tail.split) || 2 * (int64_t)tail.split > steps))
    tail.split /= 2;
  tail.slots = (int)MIN(ceil_div(steps, tail.split), MOST_SLOTS * (1 + (shared_memory_limit(gpu) > 200 * 1024)));
  return tail;
}

int64_t activation_bytes(const product *problem, const tiling *tiling) {
  return round_up(MAX(loaded_rows(problem, tiling), tiling->gram_columns) * problem->row_bytes, 1024);
}

int64_t slot_bytes(const product *problem, const tiling *tiling) {
  return (streams_past_patch(tiling) ? 0 : activation_bytes(problem, tiling)) +
         (tiling->resident ? 0 : tiling->columns * problem->row_bytes);
}

int64_t room_bytes(const product *problem, const tiling *tiling) {
  if (tiling->split == 1) return sequel_bytes(problem, tiling);
  return round_up(ceil_div(row_step(problem, tiling), 8) * tiling->columns / 32, tiling->split) * 8 * 32 * 4;
}

int64_t tiling_shared_bytes(const product *problem, const tiling *tiling) {
  enum { BARRIER_BYTES = 640 };
  const int64_t weights =
      tiling->resident ? product_chunks(problem) * problem->taps * tiling->columns * problem->row_bytes : 0;
  const int64_t patches = streams_past_patch(tiling) ? 2 * activation_bytes(problem, tiling) : 0;
  return tiling->slots * slot_bytes(problem, tiling) + patches + weights + room_bytes(problem, tiling) + BARRIER_BYTES;
}

// Each quarter of a multiprocessor divides a lane's registers among the warps that it holds.
int consumer_registers(const tiling *tiling, bool *borrowed) {
  enum { LANE_REGISTERS = 512, GRAIN = 8, MOST = 248, AMPLE_SPARE = 80 };
  const int warps = (int)ceil_div((int64_t)(4 * tiling->consumers + !by_copies(tiling)) * tiling->blocks_per_sm, 4);
  const bool needs_more = tiling->has_sequel || sum_registers(tiling) + AMPLE_SPARE > LANE_REGISTERS / warps;
  *borrowed = needs_more && !by_copies(tiling) && tiling->blocks_per_sm == 1 && tiling->consumers > 1;
  const int even_share = LANE_REGISTERS / warps / GRAIN * GRAIN;
  return *borrowed ? (even_share * warps - PRODUCER_REGISTERS) / tiling->consumers / GRAIN * GRAIN
                   : MIN(even_share, MOST);
}

int prelude_registers(const product *problem, const tiling *tiling) {
  if (!problem->prelude.norm) return 0;
  const int moments = tiling->gram_columns ? 0 : measures_own_rows(problem) ? 12 : problem->moment_parts;
  return tiling->bands * moments + (tiling->skips_normed ? 0 : 12 + 8 * tiling->bands);
}
