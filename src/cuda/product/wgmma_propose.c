// Which stages a product's kernel is proposed for: its own alone, or with a prelude or a sequel.
#include "cuda/product/wgmma.h"

static void propose_tiling(const site *site, const product *problem, tiling tile, kernel_list *proposals) {
  kernel *proposal = propose_kernel(site, proposals, ROUTINE_WGMMA, tiling_name(site->plan->arena, problem, &tile));
  SETTINGS(tiling, proposal) = tile;
  proposal->stage_count = stages_of(problem);
  proposal->scratch_bytes = sequel_scratch(&site->plan->target, problem, &tile);
  if (problem->unfolds)
    proposal->scratch_bytes = dim_times(problem->rows, round_up(problem->channels * type_size(problem->type), 16));
}

static bool may_prefetch(const site *site, const product *problem, const tiling *tile) {
  return site->effort && !by_copies(tile) && tile->split == 1 && tile->bands <= 2 && byte_stream(problem) &&
         size_at(site, tile_count(problem, tile)) > 4 * (int64_t)site->plan->target.processors;
}

static int64_t rounds_at(const site *site, const product *problem, const tiling *tile) {
  return round_count(&site->plan->target, problem, tile, size_at(site, tile_count(problem, tile)));
}

// Makes the tiles 16 columns narrower, if they then fit the result exactly and take no more rounds. Their stores are
// narrower too, and their weights in an order of their own, which other schedules may not share.
static bool trim(const site *site, const product *problem, tiling *tile) {
  enum { STEP = 16, NARROWEST = 112, WIDEST = 176 };
  if (!site->effort || by_warps(tile) || problem->work->op != OP_MATMUL || type_bits(problem->type) != 16 ||
      !dim_is_constant(problem->rows) || problem->prelude.norm || tile->has_sequel || tile->feed != FEED_MATRIX ||
      tile->split > 1 || tile->full_rows || tile->spread || tile->resident)
    return false;
  const int64_t rounds = rounds_at(site, problem, tile);
  tile->columns -= STEP;
  return tile->columns >= NARROWEST && tile->columns <= WIDEST && tile->columns % 32 &&
         problem->columns % tile->columns == 0 && rounds_at(site, problem, tile) <= rounds;
}

static void propose_best(const site *site, const product *problem, int wanted, kernel_list *proposals) {
  const tiling_list best = find_tilings(site, problem, wanted);
  for (int i = 0; i < best.count; i++) {
    tiling tile = best.items[i], trimmed = tile;
    propose_tiling(site, problem, tile, proposals);
    if (trim(site, problem, &trimmed)) propose_tiling(site, problem, trimmed, proposals);
    tile.prefetches = true;
    if (i < MAX(wanted / 2, 1) && may_prefetch(site, problem, &tile)) propose_tiling(site, problem, tile, proposals);
  }
}

static bool nearly_fills(int64_t size, int64_t tile) { return size * 8 >= round_up(size, tile) * 6; }

// Where a sequel has always been the faster: it saves a trip through memory, and its tiles are full and fill the GPU.
static bool is_sure_gain(const site *site, const product *problem) {
  enum { SMALL_WEIGHTS = 80 * 1024, LARGE_SHARE = 32 * 1024 };
  const sequel *next = &problem->sequel;
  const int64_t rows = size_at(site, problem->rows), processors = site->plan->target.processors;
  if (next->kind == SEQUEL_MAP) return maps_whole_vectors(problem);
  if (next->kind == SEQUEL_SCALING) return rows * problem->columns >= processors * 64 * next->columns;
  if (next->kind == SEQUEL_ATTENTION)
    return nearly_fills(next->tokens, 64) &&
           rows / next->tokens * (problem->columns / 3 / next->head_size) >= processors;
  if (next->kind == SEQUEL_MOMENTS)
    return size_at(site, next->image.pixel_count) * problem->columns >= LARGE_SHARE * processors;
  if (rows < 256 * processors ||
      problem->taps * problem->channels * problem->columns * type_size(problem->type) > SMALL_WEIGHTS)
    return false;
  const dim *out = site_stage(site)->epilogue.space.dims;
  if (next->kind == SEQUEL_POOL)
    return nearly_fills(size_at(site, out[2]), 8) && nearly_fills(size_at(site, out[3]), 8);
  return next->kind == SEQUEL_PRODUCT && !sweeps(problem) && !problem->windowed &&
         problem->columns > problem->channels && next->weight_bytes <= SMALL_WEIGHTS && !reads_stream(site_stage(site));
}

// Every block leaves sums for every image, which small images are not worth.
static bool may_gain(const site *site, const product *problem) {
  enum { FEWEST_PIXELS = 1024 };
  return problem->sequel.kind != SEQUEL_MOMENTS || size_at(site, problem->sequel.image.pixel_count) >= FEWEST_PIXELS;
}

// Only timing can tell whether that gains: every tile of columns measures the rows again.
static void propose_after_norm(const site *site, int wanted, kernel_list *proposals) {
  const stage *work = stage_ahead(site, 1);
  product alone;
  if (proposals->count || !work || !describe_product(site->plan, work, &alone) ||
      !describe_prelude(site_stage(site), &alone))
    return;
  product longer = alone;
  propose_best(site, &alone, wanted, proposals);
  if (describe_sequel_after_norm(site->plan, stage_ahead(site, 2), &longer))
    propose_best(site, &longer, wanted / 2, proposals);
}

// Smaller matrices are left to mma.c.
static bool fills_tiles(const site *site, const product *problem) {
  return size_at(site, problem->batch.rows) >= 48 && problem->columns >= 32 && problem->channels >= 32;
}

void propose_wgmma(const site *site, kernel_list *proposals) {
  static const int wanted[] = {1, 4, 8, 40};
  const stage *work = site_stage(site);
  if (!target_abilities(&site->plan->target).async_copy) return;
  if (work->op == OP_NORM && site->effort) propose_after_norm(site, wanted[site->effort] * 3 / 4, proposals);
  product alone;
  if (!describe_product(site->plan, work, &alone)) {
    if (describe_batch(site->plan, work, &alone) && fills_tiles(site, &alone))
      propose_best(site, &alone, wanted[site->effort], proposals);
    return;
  }
  product longer = alone;
  const bool goes_on = describe_scaling_sequel(stage_ahead(site, 1), stage_ahead(site, 2), &longer) ||
                       (describe_sequel(site->plan, work, stage_ahead(site, 1), &longer) && may_gain(site, &longer));
  const bool surely = goes_on && is_sure_gain(site, &longer);
  const int before = proposals->count, half = MAX(wanted[site->effort] / 2, 1);
  // A sure map, moments or scales change little but the epilogue, so the search is for them.
  const bool replaces = surely && (longer.sequel.kind == SEQUEL_MAP || longer.sequel.kind == SEQUEL_MOMENTS ||
                                   longer.sequel.kind == SEQUEL_SCALING);
  if (surely) propose_best(site, &longer, replaces ? wanted[site->effort] : half, proposals);
  propose_best(site, &alone, replaces && proposals->count > before ? half : wanted[site->effort], proposals);
  if (goes_on && site->effort) describe_subsampling(stage_ahead(site, 2), &longer);
  if (goes_on && (!surely || longer.sequel.subsampling) && site->effort)
    propose_best(site, &longer, wanted[site->effort] / 2, proposals);
}
