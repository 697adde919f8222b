// Which tilings of a product are worth timing: all that fit are ranked by a rough model of the hardware.
#include <math.h>
#include <stdlib.h>

#include "cuda/wgmma.h"
#include "passes/saturation.h"

enum { SHARED_PER_SM = 228 * 1024, RESERVED_PER_BLOCK = 1024, MOST_SLOTS = 18, MOST_CANDIDATES = 1024 };

typedef struct candidate {
  tiling tiling;
  double clocks;
  int order;
} candidate;

typedef struct search {
  const site *at;
  product problem;
  int norm;  // as in a tiling
  int count;
  candidate found[MOST_CANDIDATES];
} search;

// Gives the ring what shared memory is left, and no more than it can use. False if that is too little.
static bool fit_slots(const product *problem, tiling *tile, int64_t rounds) {
  const int64_t steps = ceil_div(tile_steps(problem, tile), tile->split);
  tile->slots = 0;
  const int64_t room = SHARED_PER_SM / tile->blocks_per_sm - RESERVED_PER_BLOCK - tiling_shared_bytes(problem, tile);
  const int64_t useful = rounds == 1 && dim_is_constant(problem->rows) ? steps : MAX(steps * rounds, 2);
  int64_t slots = MIN(MIN(room / slot_bytes(problem, tile), MOST_SLOTS), useful);
  // Consumers with slots of their own need not wait for each other.
  if (tile->alternate && slots >= tile->consumers * steps) slots -= slots % (tile->consumers * steps);
  tile->slots = (int)slots;
  return slots >= MIN(useful, tile->feed == FEED_PATCH ? 2 : 3);
}

static int cost_in_terms(const expression *of) {
  enum { SATURATION_TERMS = 6 };
  int count = of->terms.count;
  EACH (next, of->terms) count -= saturated_term(of, &next) >= 0 ? SATURATION_TERMS - 1 : 0;
  return count;
}

static double estimate_clocks(const search *state, const tiling *tile, int64_t tiles) {
  const product *problem = &state->problem;
  const double processors =
                   (double)MAX(resident_blocks(&state->at->plan->target, problem, tile) / tile->blocks_per_sm, 1),
               rows = tile_rows(tile), columns = tile->columns;
  const double blocks = (double)tiles * tile->split * (1 + tile->paired), per_sm = ceil(blocks / processors);
  const double steps = ceil((double)tile_steps(problem, tile) / tile->split);
  const double slices = problem->row_bytes / 32.0 * (tile->feed == FEED_PATCH ? (double)problem->taps : 1);

  // A product is bound by the tensor cores when it is wide, and by reading shared memory when it is narrow.
  const double multiply =
      steps * slices * rows / 64 * fmax(columns / 2, 20 + columns / 4) + (problem->staged ? steps * 200 : 0);
  const double bytes = (double)slot_bytes(problem, tile) - (tile->paired ? columns * problem->row_bytes / 2 : 0);
  const double load = steps * bytes / (blocks > processors ? 44 : 90);
  // A short ring holds too little of one tile to cover the next one's latency.
  const double starved =
      blocks > processors && steps > tile->slots && (double)tile->slots * bytes * tile->blocks_per_sm < 64e3 ? 1.35 : 1;
  const double stall = steps > tile->slots ? steps / tile->slots * 500 / fmin(per_sm, tile->blocks_per_sm) : 0;
  const double body = starved * fmax(fmax(multiply, load), stall) + 0.15 * fmin(multiply, load);
  const double epilogue =
      rows * columns / tile->split * (0.06 + 0.008 * cost_in_terms(&site_stage(state->at)->epilogue));

  const bool overlaps = per_sm > 1 && (tile->alternate || tile->blocks_per_sm > 1);
  const double exchange =
      tile->split > 1 ? 900 + rows * columns / 6 + (blocks > processors * 0.8 ? 100 * tile->split : 0) : 0;
  return exchange +
         (overlaps ? per_sm * (fmax(body, epilogue) + 100) + fmin(body, epilogue) : per_sm * (body + epilogue + 300));
}

static void consider(search *state, tiling tile, int64_t tiles) {
  const product *problem = &state->problem;
  const int processors = state->at->plan->target.processors;
  const int64_t blocks = tiles * tile.split * (1 + tile.paired), steps = tile_steps(problem, &tile);
  const int64_t rounds = MAX(ceil_div(blocks, MAX(resident_blocks(&state->at->plan->target, problem, &tile), 1)), 1);
  const bool crowded = blocks > processors;
  bool borrowed;

  if (problem->merged_groups && (tile.columns != problem->group_columns || tile.paired)) return;
  // Clusters of more than two cannot fill every multiprocessor.
  if (tile.norm &&
      (problem->columns % tile.columns || problem->columns / tile.columns > (crowded ? 2 : MIN(processors, 8)) ||
       tile.paired || tile.split > 1))
    return;

  if (tile.columns - 32 >= problem->columns || tile_rows(&tile) - 64 >= MAX(size_at(state->at, problem->rows), 1))
    return;
  if (tile.bands * tile.columns / 2 + (problem->staged ? 64 : 44) > consumer_registers(&tile, &borrowed)) return;
  if ((tile.alternate || tile.paired || tile.blocks_per_sm > 2) && !crowded) return;
  if (tile.split > 1 && (tile.split > steps || tile.bands > 1 || tile.consumers > 2 || tile.alternate || tile.paired ||
                         tile.resident || blocks > processors * 3 / 2))
    return;
  if (tile.paired && (tile.resident || tile.blocks_per_sm > 1 || steps < 8 || tile.columns < 128)) return;
  if (tile.resident ? (!crowded && tile.feed != FEED_PATCH) ||
                          ceil_div(problem->columns, tile.columns) > MIN(processors, problem->merged_groups ? 64 : 12)
                    : tile.feed == FEED_PATCH)
    return;
  if (!fit_slots(problem, &tile, tile.split > 1 ? 1 : rounds) || state->count == MOST_CANDIDATES) return;
  // Where the next kernel's blocks fit beside this one's, they start early and fetch their weights.
  if (!crowded && tile.blocks_per_sm == 1 &&
      tiling_shared_bytes(problem, &tile) <= SHARED_PER_SM / 2 - RESERVED_PER_BLOCK && tile.consumers == 1)
    return;
  const double penalty = !crowded && tile.blocks_per_sm == 1 ? 150 : 0;
  state->found[state->count] = (candidate){tile, estimate_clocks(state, &tile, tiles) + penalty, state->count};
  state->count++;
}

static void consider_shape(search *state, tiling tile) {
  int64_t tiles[2];
  for (tile.paired = 0; tile.paired <= 1; tile.paired++)
    tiles[tile.paired] = size_at(state->at, tile_count(site_stage(state->at), &state->problem, &tile));
  for (tile.blocks_per_sm = 1; tile.blocks_per_sm <= 3; tile.blocks_per_sm++)
    for (tile.resident = 0; tile.resident <= 1; tile.resident++)
      for (tile.paired = 0; tile.paired <= 1; tile.paired++)
        for (tile.split = 1; tile.split <= 8; tile.split *= 2) consider(state, tile, tiles[tile.paired]);
}

static void consider_feed(search *state, feed way) {
  static const struct {
    int bands, consumers, alternate;
  } crews[] = {{1, 1, 0}, {1, 2, 0}, {1, 3, 0}, {2, 2, 0}, {1, 2, 1}, {2, 2, 1}, {1, 3, 1}, {1, 4, 1}};
  for (int columns = 32; columns <= 256; columns += 32)
    for (int i = 0; i < COUNT_OF(crews); i++)
      consider_shape(state, (tiling){.feed = way,
                                     .norm = state->norm,
                                     .columns = columns,
                                     .bands = crews[i].bands,
                                     .consumers = crews[i].consumers,
                                     .alternate = crews[i].alternate});
}

static int fastest_first(const void *left, const void *right) {
  const candidate *a = left, *b = right;
  return a->clocks != b->clocks ? (a->clocks > b->clocks) - (a->clocks < b->clocks) : a->order - b->order;
}

static const char *tiling_name(arena *arena, const tiling *tile) {
  text name = {.arena = arena};
  text_add(&name, "wgmma %dx%d%s, %d %s, %d slots, %d a multiprocessor", tile_rows(tile), tile->columns,
           tile->feed == FEED_PATCH ? " patch" : "", tile->consumers, tile->alternate ? "alternating" : "sharing",
           tile->slots, tile->blocks_per_sm);
  if (tile->resident) text_add(&name, ", resident");
  if (tile->norm) text_add(&name, ", with norm");
  if (tile->paired) text_add(&name, ", paired");
  if (tile->split > 1) text_add(&name, ", split %d", tile->split);
  return name.chars;
}

static bool same_kind(const tiling *a, const tiling *b) {
  return a->feed == b->feed && a->alternate == b->alternate && a->paired == b->paired && a->split == b->split &&
         a->blocks_per_sm == b->blocks_per_sm && a->resident == b->resident;
}

static void propose_best(search *state, int wanted, kernel_list *proposals) {
  const product *problem = &state->problem;
  state->count = 0;
  consider_feed(state, problem->window ? FEED_IM2COL : FEED_MATRIX);
  if (problem->window && problem->taps > 1 && problem->taps <= 25 &&
      problem->window->stride[0] * problem->window->stride[1] == 1)
    consider_feed(state, FEED_PATCH);

  // The model is better within a kind of tiling than between kinds, so each choice makes its kind look worse.
  candidate *found = state->found;
  for (int i = 0; i < MIN(state->count, wanted); i++) {
    qsort(found + i, (size_t)(state->count - i), sizeof *found, fastest_first);
    const tiling *next = &found[i].tiling;
    for (int j = i + 1; j < state->count; j++) found[j].clocks *= same_kind(next, &found[j].tiling) ? 1.12 : 1;

    kernel *proposal = propose_kernel(state->at, proposals, ROUTINE_WGMMA, tiling_name(state->at->plan->arena, next));
    SETTINGS(tiling, proposal) = *next;
    proposal->stage_count = next->norm ? 2 : 1;
    if (problem->unfolds)
      proposal->scratch_bytes = dim_times(problem->rows, round_up(problem->channels * type_size(problem->type), 16));
  }
}

void propose_wgmma(const site *at, kernel_list *proposals) {
  static const int wanted[] = {1, 4, 8, 40};
  const stage *work = site_stage(at);
  search state = {.at = at};
  if (!uses_hopper_family(&at->plan->target) || !describe_product(at->plan, work, &state.problem)) return;
  propose_best(&state, wanted[at->effort], proposals);
  if (!at->effort || !norm_follows(work, &state.problem, stage_ahead(at, 1))) return;
  state.norm = is_private_to(at, 2, work->epilogue.stores.items->view.buffer) ? NORM_ONLY : NORM_TOO;
  propose_best(&state, wanted[at->effort] / 2, proposals);
}
