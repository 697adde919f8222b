// Which tilings of a product are worth timing: all that fit are ranked by wgmma_estimate.c.
#include <stdlib.h>

#include "cuda/product/wgmma.h"

enum { L1_FOR_STREAMS = 64 * 1024 };
enum { MOST_SLOTS = 18, MOST_COPIED_SLOTS = 5, MOST_CANDIDATES = 1536 };

typedef struct candidate {
  tiling tiling;
  double clocks;
  int order;
} candidate;

typedef struct search {
  const site *site;
  product problem;
  bool skips_store, skips_normed, streams;
  int count;
  candidate found[MOST_CANDIDATES];
} search;

// A block's share of a multiprocessor's shared memory.
static int64_t shared_room(const search *state, int blocks_per_sm) {
  return (shared_memory_limit(&state->site->plan->target) + SHARED_RESERVE) / blocks_per_sm - SHARED_RESERVE;
}

// Gives the ring what shared memory is left, and no more than it can use. False if that is too little.
static bool fit_slots(const search *state, tiling *tile, int64_t rounds) {
  const product *problem = &state->problem;
  const int64_t steps = ceil_div(tile_steps(problem, tile), tile->split);
  tile->slots = 0;
  const int64_t room = shared_room(state, tile->blocks_per_sm) - tiling_shared_bytes(problem, tile);
  int64_t useful = rounds == 1 && dim_is_constant(problem->rows) ? steps : MAX(steps * rounds, 2);
  if (by_copies(tile)) useful = MIN(useful + 1, MOST_COPIED_SLOTS);
  int64_t slots = MIN(MIN(room / slot_bytes(problem, tile), MOST_SLOTS), useful);
  // What shared memory leaves is L1, where an epilogue's loads need room while they are in flight.
  const int64_t modest = (room - L1_FOR_STREAMS / tile->blocks_per_sm) / slot_bytes(problem, tile);
  if (state->streams && rounds > 1) slots = MIN(slots, MAX(modest, MAX(2 * steps, 3)));
  // Of two patches, the older one must be done with by the time that the ring asks for a third.
  if (streams_past_patch(tile)) slots = MIN(slots, plane_taps(problem) + 1);
  // Consumers with slots of their own need not wait for each other.
  if (tile->alternate && slots >= tile->consumers * steps) slots -= slots % (tile->consumers * steps);
  tile->slots = (uint16_t)MAX(slots, 0);
  return slots >=
         MIN(useful,
             (tile->feed == FEED_PATCH && tile->resident) || (by_copies(tile) && tile->blocks_per_sm > 1) ? 2 : 3);
}

// Each block needs some steps, or patches, to multiply, and an even share of the tile's units to finish.
static bool can_split(const product *problem, const tiling *tile) {
  const int64_t shares = tile_steps(problem, tile) / (tile->feed == FEED_PATCH ? plane_taps(problem) : 1);
  return tile->split <= shares && tile->columns % 32 == 0 && tile->bands == 1 && tile->consumers <= 2 &&
         !tile->alternate && !tile->paired && !tile->resident &&
         tile_rows(tile) / 8 * (tile->columns / 32) % tile->split == 0;
}

// With no clusters to split the depth, a product that cannot fill the GPU is left to mma.c.
static bool suits_copies(const product *problem, const tiling *tile, bool fills_gpu) {
  return fills_gpu && !tile->alternate && !tile->paired && tile->split == 1 &&
         (tile->feed != FEED_IM2COL || problem->taps <= 32);
}

static bool suits_batch(const search *state, const tiling *tile) {
  const matrix_batch *batch = &state->problem.batch;
  return !tile->resident && !tile->paired && !tile->full_rows && (!batch->across || tile->columns % 64 == 0) &&
         tile_rows(tile) - 64 < size_at(state->site, batch->rows);
}

static int loader_registers(const product *problem, const tiling *tile) {
  return !by_copies(tile) ? 0 : 12 + (tile->feed == FEED_PATCH ? 0 : tile->bands * problem->row_bytes / 16);
}

// A layer of a few microseconds, which the wait for its weights would double. Timed alone, it would not show that.
static bool is_brief(const search *state) {
  enum { MOST_ROWS = 256, RESULTS_A_BLOCK = 64 * 96, FEWEST_CHANNELS = 256 };
  const product *problem = &state->problem;
  const target *gpu = &state->site->plan->target;
  const int64_t rows = size_at(state->site, problem->rows);
  return uses_hopper_family(gpu) && problem->work->op == OP_MATMUL && type_bits(problem->type) == 16 &&
         problem->sequel.kind != SEQUEL_ATTENTION && problem->sequel.kind != SEQUEL_PRODUCT && !problem->batch.rows &&
         rows <= MOST_ROWS && problem->channels >= FEWEST_CHANNELS &&
         round_up(rows, 64) * problem->columns <= (int64_t)RESULTS_A_BLOCK * gpu->processors;
}

// For a brief layer: deals its rows out evenly, which leaves more room for slots, and keeps its blocks apart.
static void fit_to_brief_layer(const search *state, tiling *tile) {
  enum { FEWEST_ROWS = 32, ONES = 8 };
  const product *problem = &state->problem;
  tile->spread = spread_for(&state->site->plan->target, problem->channels, problem->columns);
  if (tile->consumers > 1 || tile->bands > 1 || problem->sequel.kind) return;
  const int64_t rows = MAX(size_at(state->site, problem->rows), FEWEST_ROWS),
                height = ceil_div(rows, ceil_div(rows, 64));
  tile->short_rows = (uint8_t)(height % 64);
  if (measures_own_rows(problem))
    tile->gram_columns = (uint16_t)(round_up(height, 8) + (problem->prelude.norm->as.norm.centred ? ONES : 0));
}

// A loop's bookkeeping takes longer than a narrow step's products. But long code misses the instruction cache, and the
// compiler's time grows fast with the registers that all those products name.
static bool is_worth_unrolling(const product *problem, const tiling *tile) {
  enum { MOST_PRODUCTS = 36, MOST_COLUMNS = MOST_PRODUCTS * 64 };
  const int64_t steps = tile_steps(problem, tile) / tile->split;
  const int64_t products = steps * step_taps(problem, tile) * tile->bands;
  const int64_t whole_patches = (int64_t)tile->split * (streams_past_patch(tile) ? plane_taps(problem) : 1);
  return !by_warps(tile) && !tile->alternate && !tile->scaled && !problem->staged && !sweeps(problem) &&
         (!measures_own_rows(problem) || tile->gram_columns) && tile_steps(problem, tile) % whole_patches == 0 &&
         tile->slots <= steps && products <= MOST_PRODUCTS &&
         products * (tile->gram_columns + tile->columns) <= MOST_COLUMNS;
}

static bool suits_pairs(const search *state, const tiling *tile) {
  const product *problem = &state->problem;
  if (by_warps(tile) || tile->resident || tile_steps(problem, tile) < (type_bits(problem->type) == 8 ? 6 : 8))
    return false;
  if (tile->spread)
    return tile_steps(problem, tile) > 8 && tile->consumers == 1 &&
           size_at(state->site, problem->rows) > row_step(problem, tile);
  return tile->blocks_per_sm == 1 && tile->columns >= 128;
}

static void consider(search *state, tiling tile, int64_t tiles) {
  const product *problem = &state->problem;
  const int processors = state->site->plan->target.processors;
  const int64_t blocks = tiles * tile.split * (1 + tile.paired), steps = tile_steps(problem, &tile);
  const int64_t rounds = round_count(&state->site->plan->target, problem, &tile, tiles);
  const bool crowded = blocks > processors;
  bool borrowed;

  if (tile.spread && (tile.blocks_per_sm != 2 || tile.full_rows || tile.resident ||
                      blocks > processors_for_clusters(&state->site->plan->target, tile.split * (1 + tile.paired))))
    return;
  if (tile.gram_columns + tile.columns > WIDEST_TILE) return;
  if (problem->measures_for && (tile.full_rows || measured_parts(problem, &tile) > MOST_MOMENT_PARTS)) return;
  if (by_copies(&tile) && !suits_copies(problem, &tile, blocks * 3 >= processors * 2)) return;
  // A warpgroup multiplies nothing while it scales, so another must be at work on the same steps.
  if (tile.scaled && (tile.alternate || (crowded && tile.consumers * tile.blocks_per_sm < 2))) return;
  if (tile.feed == FEED_BATCH && !suits_batch(state, &tile)) return;
  if (problem->merged_groups && (tile.columns != problem->group_columns || tile.paired)) return;
  if (!sequel_suits(&state->site->plan->target, problem, &tile, crowded)) return;
  if (tile.columns - 32 >= problem->columns || tile_rows(&tile) - 64 >= MAX(size_at(state->site, problem->rows), 1))
    return;
  if (sum_registers(&tile) +
          (problem->staged ? 64
           : tile.scaled   ? 36
                           : 44) +
          20 * by_warps(&tile) + loader_registers(problem, &tile) + prelude_registers(problem, &tile) >
      consumer_registers(&tile, &borrowed))
    return;
  if ((tile.alternate || (tile.paired && ((steps < 24 && !tile.spread) || blocks * 2 < processors)) ||
       tile.blocks_per_sm > 2) &&
      !crowded)
    return;
  if (tile.split > 1 && (problem->prelude.norm || !can_split(problem, &tile) || blocks > processors * 3 / 2)) return;
  if (tile.paired && !suits_pairs(state, &tile)) return;
  if (tile.resident ? (!crowded && tile.feed != FEED_PATCH) ||
                          ceil_div(problem->columns, tile.columns) > MIN(processors, problem->merged_groups ? 64 : 12)
                    : tile.feed == FEED_PATCH && plane_taps(problem) < 3)
    return;
  if (!fit_slots(state, &tile, tile.split > 1 ? 1 : rounds) || state->count == MOST_CANDIDATES) return;
  // Where the next kernel's blocks fit beside this one's, they start early and fetch their weights.
  if (!crowded && tile.blocks_per_sm == 1 && tiling_shared_bytes(problem, &tile) <= shared_room(state, 2) &&
      tile.consumers == 1)
    return;
  tile.unrolled = rounds == 1 && is_worth_unrolling(problem, &tile);
  const double penalty = (!crowded && tile.blocks_per_sm == 1 ? 150 : 0);
  state->found[state->count] =
      (candidate){tile, estimate_clocks(&state->site->plan->target, problem, &tile, tiles) + penalty, state->count};
  state->count++;
}

// Where a few tiles are left over after the last full round.
static void consider_tail(search *state, tiling tile, int64_t tiles) {
  const product *problem = &state->problem;
  if (by_copies(&tile) || tile.feed == FEED_PATCH || tile.split > 1 || problem->sequel.kind || problem->merged_groups ||
      problem->prelude.norm || !dim_is_constant(problem->rows) || problem->rows->value > INT32_MAX)
    return;
  const int64_t round = MAX(state->site->plan->target.processors / (1 + tile.paired), 1), rounds = tiles / round;
  if (!rounds || rounds > 8 || tiles % round == 0 || tiles % round > MAX(round / 6, 1)) return;
  const int64_t column_tiles = ceil_div(problem->columns, tile.columns), bands = rounds * round / column_tiles;
  tile.full_rows = (int)(bands * tile_rows(&tile) * (1 + tile.paired));
  if (bands) consider(state, tile, bands * column_tiles);
}

static void consider_shape(search *state, tiling tile) {
  int64_t tiles[2];
  if (is_brief(state)) fit_to_brief_layer(state, &tile);
  for (tile.paired = 0; tile.paired <= 1; tile.paired++)
    tiles[tile.paired] = size_at(state->site, tile_count(&state->problem, &tile));
  for (tile.blocks_per_sm = 1; tile.blocks_per_sm <= 3; tile.blocks_per_sm++)
    for (tile.resident = 0; tile.resident <= 1; tile.resident++)
      for (tile.paired = 0; tile.paired <= 1; tile.paired++)
        for (tile.split = 1; tile.split <= 8; tile.split += tile.split < 4 ? 1 : 2) {
          consider(state, tile, tiles[tile.paired]);
          consider_tail(state, tile, tiles[tile.paired]);
        }
}

static void consider_feed(search *state, feed way) {
  static const struct {
    int bands, consumers, alternate;
  } crews[] = {{1, 1, 0}, {1, 2, 0}, {1, 3, 0}, {2, 2, 0}, {1, 2, 1},
               {2, 2, 1}, {1, 3, 1}, {1, 4, 1}, {2, 1, 0}, {4, 1, 0}};  // the last two for mma.sync
  const kernel_family family = target_abilities(&state->site->plan->target).family;
  // Finer tiles fill more of the GPU, but need their weights in an order of their own. Those after a norm are a copy
  // anyway.
  const product *problem = &state->problem;
  const bool is_fine =
      is_brief(state) && (dim_is_constant(problem->rows) || problem->prelude.norm) && !problem->sequel.kind;
  for (int columns = 32; columns <= WIDEST_TILE; columns += is_fine ? 16 : 32)
    for (int i = 0; i < COUNT_OF(crews) - (family == FAMILY_HOPPER ? 2 : 0); i++)
      consider_shape(state,
                     (tiling){.feed = way,
                              .family = family,
                              .scaled = state->problem.work->op == OP_SCALED_MATMUL,
                              .has_sequel = state->problem.sequel.kind && state->problem.sequel.kind != SEQUEL_MAP,
                              .skips_store = state->skips_store,
                              .skips_normed = state->skips_normed,
                              .columns = columns,
                              .bands = crews[i].bands,
                              .consumers = crews[i].consumers,
                              .alternate = crews[i].alternate});
}

static int fastest_first(const void *left, const void *right) {
  const candidate *a = left, *b = right;
  return a->clocks != b->clocks ? (a->clocks > b->clocks) - (a->clocks < b->clocks) : a->order - b->order;
}

const char *tiling_name(arena *arena, const product *problem, const tiling *tile) {
  text name = {.arena = arena};
  text_add(&name, "%s %dx%d%s, %d %s, %d slots, %d a multiprocessor",
           by_copies(tile)  ? "async"
           : by_warps(tile) ? "tma"
                            : "wgmma",
           tile->short_rows ? tile->short_rows : tile_rows(tile), tile->columns,
           tile->feed == FEED_PATCH ? " patch" : "", tile->consumers, tile->alternate ? "alternating" : "sharing",
           tile->slots, tile->blocks_per_sm);
  if (tile->spread) text_add(&name, ", spread");
  if (tile->resident) text_add(&name, ", resident");
  if (tile->paired) text_add(&name, ", paired");
  if (tile->split > 1) text_add(&name, ", split %d", tile->split);
  if (tile->prefetches) text_add(&name, ", prefetching");
  if (tile->full_rows) text_add(&name, ", and a tail");
  if (problem->measures_for) text_add(&name, ", measuring");
  if (problem->prelude.norm) text_add(&name, ", after norm");
  if (problem->sequel.kind)
    text_add(&name, ", with %s",
             problem->sequel.kind == SEQUEL_MOMENTS   ? "image norm"
             : problem->sequel.kind == SEQUEL_SCALING ? "scales"
                                                      : op_name(problem->sequel.stage->op));
  if (problem->sequel.subsampling) text_add(&name, " and subsampling");
  return name.chars;
}

static bool same_kind(const tiling *a, const tiling *b) {
  return a->feed == b->feed && a->alternate == b->alternate && a->paired == b->paired && a->split == b->split &&
         a->blocks_per_sm == b->blocks_per_sm && a->resident == b->resident && !a->full_rows == !b->full_rows;
}

bool reads_stream(const stage *work) {
  EACH (next, work->epilogue.terms)
    if (next.kind == TERM_LOAD && next.view.buffer && is_large_stream(&next.view)) return true;
  return false;
}

static bool suits_patches(const product *problem) {
  enum { MOST_TAPS = 49, WIDEST_SPAN = 32 };
  const window *taps = &problem->conv.taps;
  for (int axis = taps->rank - 2; axis < taps->rank; axis++)
    if (taps->stride[axis] > 1 || window_span(taps, axis, 1) > WIDEST_SPAN) return false;
  return plane_taps(problem) <= MOST_TAPS;
}

static bool can_store_normed(const product *problem) {
  const stage *norm = problem->prelude.norm;
  const coordinate channels = one_axis(norm->epilogue.space.rank - 1);
  return widest_vector(problem->rows->table, &norm->epilogue, &channels, 8) == 8 && !problem->sequel.kind;
}

int stages_of(const product *problem) {
  return 1 + (problem->prelude.norm != NULL) + (problem->sequel.kind != NO_SEQUEL) +
         (problem->sequel.kind == SEQUEL_SCALING || problem->sequel.subsampling);
}

tiling_list find_tilings(const site *site, const product *problem, int wanted) {
  tiling_list best = {0};
  search state = {.site = site, .problem = *problem};
  const stage *norm = problem->prelude.norm;
  state.skips_normed = norm && is_private_to(site, 2, norm->epilogue.stores.items->view.buffer);
  if (norm && (!has_room_for_prelude(site, problem) || (!state.skips_normed && !can_store_normed(problem))))
    return best;
  state.streams = reads_stream(problem->work) || (problem->sequel.kind && reads_stream(problem->sequel.stage));
  state.skips_store = problem->sequel.kind && problem->sequel.kind != SEQUEL_MOMENTS &&
                      is_private_to(site, stages_of(problem), problem->work->epilogue.stores.items->view.buffer);
  const bool pools = problem->sequel.kind == SEQUEL_POOL;
  if (!pools) consider_feed(&state, problem->batch.rows ? FEED_BATCH : problem->windowed ? FEED_IM2COL : FEED_MATRIX);
  if (problem->windowed && (plane_taps(problem) > 1 || pools) && suits_patches(problem))
    consider_feed(&state, FEED_PATCH);

  // The model is better within a kind of tiling than between kinds, so each choice makes its kind look worse.
  candidate *found = state.found;
  for (int i = 0; i < MIN(state.count, wanted); i++) {
    qsort(found + i, (size_t)(state.count - i), sizeof *found, fastest_first);
    const tiling *next = &found[i].tiling;
    for (int j = i + 1; j < state.count; j++) found[j].clocks *= same_kind(next, &found[j].tiling) ? 1.12 : 1;
    PUSH(site->plan->arena, best, *next);
  }
  return best;
}
