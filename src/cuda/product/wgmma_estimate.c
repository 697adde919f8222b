// A rough model of the hardware, which only has to put a product's tilings in order.
#include <math.h>

#include "cuda/product/wgmma.h"
#include "stage/saturation.h"

static double clocks_per_result(const stage *work) {
  enum { SATURATION_TERMS = 6 };
  const expression *expression = &work->epilogue;
  int terms = expression->terms.count;
  EACH (next, expression->terms) terms -= saturated_term(expression, &next) >= 0 ? SATURATION_TERMS - 1 : 0;
  return 0.06 + 0.008 * terms;
}

static double sequel_clocks_per_row(const product *problem, const tiling *tile) {
  const sequel *next = &problem->sequel;
  if (next->kind != SEQUEL_PRODUCT) return 0.15 * (double)next->tokens;
  const double clocks = (double)next->weight_bytes / 4096 + (double)next->columns * clocks_per_result(next->stage);
  return sweeps(problem) ? clocks * tile->columns / (double)problem->columns : clocks;
}

// For 64 rows and 32 bytes of depth. Tensor cores bound a wide product, and reading shared memory a narrow one.
static double band_clocks(const target *gpu, const tiling *tile) {
  const double columns = tile->gram_columns + tile->columns;
  // Streamed weights are also written there, once for all the tile's bands.
  if (!by_warps(tile))
    return fmax(columns / 2, 20 + columns / 4 + (tile->resident ? 0 : 16.0 * tile->columns / tile_rows(tile)));
  const double rate = MIN(usual_abilities(gpu->architecture).flops_per_clock, 2560);
  // Each warp reads all of the weights, once for all its bands.
  return fmax(columns * 2048 / rate, 20 + columns / tile->bands);
}

static double launch_clocks(const target *gpu, const product *problem, const tiling *tile, int64_t tiles) {
  const int64_t at_once = resident_blocks(gpu, problem, tile);
  const double processors =
      (double)MAX(MIN(at_once / tile->blocks_per_sm, processors_for_clusters(gpu, tile->split)), 1);
  const double rows = tile_rows(tile), columns = tile->columns;
  const double blocks = (double)tiles * tile->split * (1 + tile->paired), per_sm = ceil(blocks / processors);
  const double steps = ceil((double)tile_steps(problem, tile) / tile->split);
  const double slices = problem->row_bytes / 32.0 * (double)step_taps(problem, tile);

  const double scaling = tile->scaled ? rows * columns / 32 : 0;
  const double multiply = steps * (slices * rows / 64 * band_clocks(gpu, tile) + scaling + (problem->staged ? 200 : 0));
  const int64_t of_patch = streams_past_patch(tile) ? activation_bytes(problem, tile) / plane_taps(problem) : 0;
  const double bytes =
      (double)(slot_bytes(problem, tile) + of_patch) - (tile->paired ? columns * problem->row_bytes / 2 : 0);
  // L2 gives a multiprocessor about 36 bytes a clock, but much of a ring's first fill comes early.
  const double early = blocks > processors ? 0 : fmin(steps, tile->slots);
  const double early_bytes = tile->spread ? columns * problem->row_bytes / (1 + tile->paired) : 0.6 * bytes;
  const double load = (steps * bytes - early * early_bytes) / 36;
  // A short ring holds too little of one tile to cover the next one's latency.
  const double starved =
      blocks > processors && steps > tile->slots && (double)tile->slots * bytes * tile->blocks_per_sm < 64e3 ? 1.35 : 1;
  const double stall = steps > tile->slots ? steps / tile->slots * 500 / fmin(per_sm, tile->blocks_per_sm) : 0;
  // Threads that load do not multiply meanwhile, and four warps alone leave the tensor cores idle between steps.
  const double lag = by_warps(tile) && tile->consumers * fmin(per_sm, tile->blocks_per_sm) < 2 ? 1.3 : 1;
  const double body =
      starved * fmax(fmax(lag * multiply, load), stall) + (by_copies(tile) ? 0.4 : 0.15) * fmin(multiply, load);
  const double epilogue =
      rows * columns / tile->split * clocks_per_result(problem->work) + rows * sequel_clocks_per_row(problem, tile);

  const bool overlaps = per_sm > 1 && (tile->alternate || tile->blocks_per_sm > 1);
  const double exchange =
      tile->split > 1 ? 900 + rows * columns / 6 + (blocks > processors * 0.8 ? 100 * tile->split : 0) : 0;
  return exchange +
         (overlaps ? per_sm * (fmax(body, epilogue) + 100) + fmin(body, epilogue) : per_sm * (body + epilogue + 300));
}

static double tail_clocks(const target *gpu, const product *problem, const tiling *whole) {
  enum { LAUNCH_CLOCKS = 3500 };
  if (!whole->full_rows) return 0;
  const tiling tail = tail_tiling(gpu, problem, whole);
  const int64_t tiles =
      ceil_div(problem->rows->value - whole->full_rows, tile_rows(&tail)) * ceil_div(problem->columns, tail.columns);
  return LAUNCH_CLOCKS + launch_clocks(gpu, problem, &tail, tiles);
}

double estimate_clocks(const target *gpu, const product *problem, const tiling *tile, int64_t tiles) {
  return launch_clocks(gpu, problem, tile, tiles) + tail_clocks(gpu, problem, tile);
}
