// Two matmuls with a LayerNorm or RMSNorm between them, as two launches of wgmma.cuh. The first leaves the moments of
// its result's rows, and the second has the norm as its prelude, so that nothing reads the rows only to measure them.
#include "cuda/product/wgmma.h"

typedef struct two_products {
  product before, after;
} two_products;

typedef struct two_tilings {
  tiling before, after;
  int moment_parts;
} two_tilings;

static bool describe_both(const plan *plan, const stage *before, const stage *norm, const stage *after,
                          two_products *found) {
  if (!after || norm->op != OP_NORM || !describe_product(plan, before, &found->before)) return false;
  product longer = found->before;
  found->before.measures_for = norm;
  return describe_sequel(plan, before, norm, &longer) && longer.sequel.kind == SEQUEL_NORM &&
         describe_product(plan, after, &found->after) && describe_prelude(norm, &found->after);
}

static void propose_one(const site *site, const two_products *both, two_tilings settings, bool reuses_code,
                        kernel_list *proposals) {
  arena *arena = site->plan->arena;
  kernel *proposal = propose_kernel(site, proposals, ROUTINE_AROUND_NORM,
                                    format(arena, "%s; %s", tiling_name(arena, &both->before, &settings.before),
                                           tiling_name(arena, &both->after, &settings.after)));
  SETTINGS(two_tilings, proposal) = settings;
  proposal->stage_count = 1 + stages_of(&both->after);
  proposal->scratch_bytes = dim_times(both->before.rows, (int64_t)8 * settings.moment_parts);
  proposal->reuses_code = reuses_code;
}

// Every pair of tilings, in an order that needs each one's code as late as can be.
static void propose_pairs(const site *site, const two_products *both, tiling_list firsts, int wanted,
                          kernel_list *proposals) {
  struct site at_norm = *site;
  at_norm.stage++;
  const tiling_list seconds = find_tilings(&at_norm, &both->after, wanted);
  if (!seconds.count) return;
  for (int newest = 0; newest < MAX(firsts.count, seconds.count); newest++) {
    const int earlier = proposals->count;
    for (int i = MIN(newest, firsts.count - 1); i >= 0; i--)
      for (int j = MIN(newest, seconds.count - 1); j >= 0 && MAX(i, j) == newest; j--)
        propose_one(site, both, (two_tilings){firsts.items[i], seconds.items[j], both->after.moment_parts},
                    proposals->count > earlier, proposals);
  }
}

// Only timing can tell whether it gains.
void propose_around_norm(const site *site, kernel_list *proposals) {
  static const int wanted[] = {0, 3, 7, 14};
  two_products both;
  if (!site->effort || !target_abilities(&site->plan->target).async_copy ||
      !describe_both(site->plan, site_stage(site), stage_ahead(site, 1), stage_ahead(site, 2), &both) ||
      !has_room_for_prelude(site, &both.after))
    return;
  const tiling_list firsts = find_tilings(site, &both.before, wanted[site->effort]);
  if (!firsts.count) return;
  EACH (tile, firsts)
    both.after.moment_parts = MAX(both.after.moment_parts, (int)round_up(measured_parts(&both.before, &tile), 8));
  propose_pairs(site, &both, firsts, wanted[site->effort], proposals);
  if (describe_sequel_after_norm(site->plan, stage_ahead(site, 3), &both.after))
    propose_pairs(site, &both, firsts, wanted[site->effort] / 2, proposals);
}

// In multiplications, since the two launches' tiles differ.
static dim launch_load(const target *gpu, const product *problem, const tiling *tile) {
  return dim_times(product_load(gpu, problem, tile), problem->channels * tile_rows(tile) * tile->columns / tile->split);
}

void write_around_norm(writer *w) {
  const two_tilings *settings = &SETTINGS(two_tilings, w->kernel);
  const target *gpu = &w->plan->target;
  two_products both;
  ASSERT(describe_both(w->plan, w->stages[0], w->stages[1], w->stages[2], &both) &&
         (w->kernel->stage_count == 3 || describe_sequel_after_norm(w->plan, w->stages[3], &both.after)));
  both.before.moment_parts = both.after.moment_parts = settings->moment_parts;
  w->kernel->load =
      dim_add(launch_load(gpu, &both.before, &settings->before), launch_load(gpu, &both.after, &settings->after));
  write_product(w, &both.before, &settings->before);
  write_product(w, &both.after, &settings->after);
}
