#include "cuda/matvec/tier.h"

#include "graph/packed.h"

enum { DEEPEST_RING = 16, LARGEST_BATCH = 4, GROUP_BLOCK_BYTES = 128 << 10 };

static int64_t unit_depth(const weighted_product *product) {
  return 1024 / (product->bits ? product->bits : type_bits(product->type));
}

// How many blocks must share the depth for each to hold its part of the rows in registers. 0 if they cannot.
static int blocks_to_hold(const plan *plan, const layer *fused, int rows) {
  enum { HELD_BYTES_OF_A_ROW = 4096, LARGEST_CLUSTER = 8, MOST_TURNS = 16 };
  const weighted_product *product = fused->products;
  const int64_t blocks = ceil_div(product->depth * type_size(product->type), HELD_BYTES_OF_A_ROW);
  // Eight warps take a unit each.
  if (rows < MOST_ROWS || 8 * unit_depth(product) * type_size(product->type) > HELD_BYTES_OF_A_ROW) return 0;
  if (blocks == 1) return 1;
  return uses_hopper_family(&plan->target) && !fused->norm && blocks <= MIN(LARGEST_CLUSTER, plan->target.processors) &&
                 (product->groups ||
                  fused->parts * product->columns / 16 * blocks <= MOST_TURNS * (int64_t)plan->target.processors)
             ? (int)blocks
             : 0;
}

// Of a column's unit, for each of four threads.
static int64_t own_blocks(const weighted_product *product) {
  return product->bits ? ceil_div(256 / product->bits, product->work->as.packed.block) : 0;
}

bool has_paired_blocks(const layer *fused) {
  const weighted_product *product = fused->products;
  bool paired =
      product->bits && own_blocks(product) % 2 == 0 && product->depth / product->work->as.packed.block % 2 == 0;
  for (int part = 0; part < fused->parts; part++)
    for (int i = PACKED_SCALES; paired && i < product->operands; i++) {
      const view *by_block = plain_load(&product[part].work->operands.items[i]);
      paired = type_size(by_block->type) == 2 && view_is_aligned(by_block, 1, 4);
    }
  return paired;
}

// Gives the ring what shared memory the rest of `Shared` leaves. Rows that are too long to stage go through it too.
static void fit_ring(const plan *plan, const layer *fused, int rows, int64_t turns, tier *found) {
  const weighted_product *product = fused->products;
  const int64_t unit_row_bytes = unit_depth(product) * type_size(product->type),
                limit = shared_memory_limit(&plan->target);
  const int64_t row_bytes = rows * ((int64_t)found->warps * found->units * unit_row_bytes + 64);
  if (found->way != HELD && !fused->norm && row_bytes > limit / 3) found->way = STREAMED;
  const int64_t words = own_blocks(product) / (1 + has_paired_blocks(fused)) * (product->operands - PACKED_SCALES);
  const int64_t slot_bytes =
      found->warps * (fused->parts * (2048 + 256 * words) + 8 + (found->way == STREAMED ? rows * unit_row_bytes : 0));
  const int64_t rest = (int64_t)found->warps *
                           (fused->parts * rows * 64 * found->batch * found->sum_sets +
                            4 * (1 + (fused->norm && fused->norm->as.norm.centred)) * (found->way == HELD ? rows : 1)) +
                       (found->way == STAGED ? row_bytes + 32 : 0) +
                       (found->split > 1 ? round_up(turns, found->split) * fused->parts * 128 * found->warps : 0);
  // What is left is for the next kernel, which then starts to fetch its weights.
  const int64_t room =
      MIN(found->blocks_per_sm == 1 ? 160 << 10 : MAX(half_of_shared(&plan->target), 112 << 10), limit) - rest;
  const int64_t fewest = rest + 2 * slot_bytes <= limit ? 2 : 1;
  found->ring = (int)MIN(MIN(MAX(room / slot_bytes, fewest), DEEPEST_RING), turns * found->units);
  found->shared_bytes = rest + found->ring * slot_bytes;
}

tier plan_matvec_tier(const plan *plan, const layer *fused, int rows) {
  const weighted_product *product = fused->products;
  const int64_t all_units = ceil_div(product->depth, unit_depth(product));
  const int holders = blocks_to_hold(plan, fused, rows);
  tier found = {.tiles = ceil_div(stored_columns(plan, product), 16), .split = MAX(holders, 1)};
  found.warps = rows > 4 || all_units > 4 ? 8 : 4;
  found.units = (int)ceil_div(all_units, (int64_t)found.warps * found.split);
  found.blocks_per_sm = rows < MOST_ROWS || holders ? 2 : 1;
  const bool doubles = found.tiles > 2000 && found.blocks_per_sm > 1;
  if (found.blocks_per_sm > 1 && !doubles && !product->groups)
    found.spread = spread_for(&plan->target, product->depth, product->columns);
  const int64_t most_teams = MAX(processors_for_clusters(&plan->target, found.split) * (1 + doubles) / found.split, 1);
  // The rows have many groups, which fill the GPU between them.
  const int64_t turns =
      product->groups
          ? MIN(ceil_div((int64_t)GROUP_BLOCK_BYTES * found.split, fused->parts * weight_bytes(product) / found.tiles),
                found.tiles)
          : ceil_div(found.tiles, most_teams);
  found.teams = ceil_div(found.tiles, turns);
  found.batch = rows == 1 ? (int)MIN(turns, LARGEST_BATCH) : 1;
  found.sum_sets = rows < MOST_ROWS && turns > found.batch ? 2 : 1;
  found.way = holders ? HELD : STAGED;
  fit_ring(plan, fused, rows, turns, &found);
  return found;
}
