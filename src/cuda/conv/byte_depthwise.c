// Depthwise convolution of 8-bit integers: which tilings are worth timing, and writing one. byte_depthwise.cuh explains
// the terms.
#include <math.h>
#include <stdlib.h>

#include "cuda/codegen/pack.h"
#include "cuda/conv/depthwise.h"

enum { GROUP = 16, TILE_X = 8, THREAD_CHANNELS = 4 };
enum { MOST_TAPS = 25, LONGEST_STEP = 4, MOST_WARPS = 9, MOST_ROUNDS = 16 };

typedef struct byte_tiling {
  int groups, tile_y, region[2], rounds, images;
  int gathers_stores;
  int skips_squeezed;  // only the squeeze-excite reads the first store
} byte_tiling;

// The weights must fit a warp's registers, and a patch shared memory.
static bool suits_window(const window *taps) {
  bool suits = taps->rank == 2 && size_product(taps->size, 2) <= MOST_TAPS;
  for (int axis = 0; suits && axis < 2; axis++)
    suits = taps->stride[axis] <= LONGEST_STEP && window_span(taps, axis, 1) <= 1 + LONGEST_STEP * LONGEST_STEP;
  return suits;
}

bool suits_byte_depthwise(const node *conv) {
  const int64_t groups = conv->as.conv.groups;
  return !conv->as.conv.transposed && dim_is(dim_of(result_of(conv), 1), groups) && groups % THREAD_CHANNELS == 0 &&
         suits_window(&conv->as.conv.window);
}

// ---- Sizes ----

static int teams_of(const byte_tiling *tile) { return tile->region[0] * tile->region[1] / 2; }
static int threads_of(const byte_tiling *tile) { return 32 * tile->groups * teams_of(tile); }
static int64_t region_size(const byte_tiling *tile, int axis) {
  return (int64_t)tile->region[axis] * (axis ? TILE_X : tile->tile_y);
}

static int64_t channel_blocks(const stage *conv, const byte_tiling *tile) {
  return ceil_div(channels_of(conv), (int64_t)GROUP * tile->groups);
}

static dim region_count(const stage *conv, const byte_tiling *tile) {
  const dim *out = conv->epilogue.space.dims;
  return dim_mul(dim_ceil_over(out[2], region_size(tile, 0)), dim_ceil_over(out[3], region_size(tile, 1)));
}

static dim part_count(const stage *conv, const byte_tiling *tile) {
  const dim regions = region_count(conv, tile);
  return dim_max(dim_ceil_over(regions, tile->rounds), dim_constant(regions->table, 1));
}

static dim blocks_per_image(const stage *conv, const byte_tiling *tile) {
  return dim_times(part_count(conv, tile), channel_blocks(conv, tile));
}

// The room for one group of so many pixels, such that the threads of a copy meet different banks.
static int64_t plane_size(const byte_tiling *tile, int64_t pixels) {
  const int64_t skew = ceil_div(8, tile->groups);
  return round_up(pixels - skew, 8) + skew;
}

static int64_t patch_plane(const stage *conv, const byte_tiling *tile) {
  const window *taps = &conv->as.conv.window;
  return plane_size(tile, window_span(taps, 0, region_size(tile, 0)) *
                              round_up(window_span(taps, 1, region_size(tile, 1)), taps->stride[1]));
}

static int64_t result_plane(const byte_tiling *tile) {
  return tile->gathers_stores ? plane_size(tile, region_size(tile, 0) * region_size(tile, 1)) : 0;
}

// `first_layer` is that of the squeeze-excite, or NULL.
static int64_t shared_bytes(const plan *plan, const stage *conv, const stage *first_layer, const byte_tiling *tile) {
  const int channels = GROUP * tile->groups;
  return (patch_plane(conv, tile) + result_plane(tile)) * channels +
         (first_layer ? squeeze_shared_bytes(plan, first_layer, channels, teams_of(tile), threads_of(tile)) : 0);
}

static int blocks_per_sm(const plan *plan, const stage *conv, const stage *first_layer, const byte_tiling *tile) {
  const int64_t registers = size_product(conv->as.conv.window.size, 2) > 9 ? 128 : 96;
  const int64_t room = shared_memory_limit(&plan->target) + SHARED_RESERVE;
  return (int)MIN(65536 / registers / threads_of(tile),
                  room / (shared_bytes(plan, conv, first_layer, tile) + SHARED_RESERVE));
}

// ---- Searching ----

typedef struct candidate {
  byte_tiling tiling;
  double cost;
} candidate;

typedef struct search {
  const site *site;
  const stage *conv, *first_layer;
  VEC(candidate) found;
} search;

static int cheapest_first(const void *left, const void *right) {
  const candidate *a = left, *b = right;
  return a->cost != b->cost ? (a->cost > b->cost) - (a->cost < b->cost) : memcmp(a, b, sizeof a->tiling);
}

// In clocks of one warp's scheduler.
static double round_clocks(const stage *conv, const byte_tiling *tile) {
  const window *taps = &conv->as.conv.window;
  const double results = 8.0 * tile->tile_y, copies = (double)patch_plane(conv, tile) / (32 * teams_of(tile));
  // A block with an odd number of groups shares sectors with its neighbours.
  const double waste = channel_blocks(conv, tile) > 1 ? (double)(tile->groups + tile->groups % 2) / tile->groups : 1;
  return results * (8 + 0.25 * (double)size_product(taps->size, 2)) + (copies + results / 16) * 40 * waste +
         (double)(window_span(taps, 0, tile->tile_y) * taps->size[1]) * 3 + 120;
}

static double estimate_clocks(const search *state, const byte_tiling *tile, int64_t regions, int at_once) {
  const stage *conv = state->conv;
  const int64_t blocks = ceil_div(size_at(state->site, conv->epilogue.space.dims[0]), tile->images) *
                         ceil_div(regions, tile->rounds) * channel_blocks(conv, tile);
  const double each = ceil((double)blocks / state->site->plan->target.processors), warps = threads_of(tile) / 128.0;
  const double setup = 6.0 * (double)size_product(conv->as.conv.window.size, 2) + 100;
  const double squeezes = state->first_layer ? tile->images : 0, rounds = tile->rounds * tile->images;
  const double busy = (rounds * round_clocks(conv, tile) + squeezes * 200 + setup) * warps;
  // Only other blocks can hide the waits for weights, for patches and at barriers.
  const double alone = busy * fmax(2 / warps, 1) + 1500 * (1 + rounds) + 600 * squeezes;
  return fmax(each * busy, ceil(each / at_once) * alone) + 0.3 * (alone + each / at_once * alone);
}

// Completes the tiling with its rounds and images, and keeps it if it fits.
static void consider(search *state, byte_tiling tile) {
  const int at_once = blocks_per_sm(state->site->plan, state->conv, state->first_layer, &tile);
  if (!at_once || (state->first_layer && threads_of(&tile) < hidden_count(state->first_layer))) return;
  const int64_t regions = MAX(size_at(state->site, region_count(state->conv, &tile)), 1);
  candidate best = {.cost = INFINITY};
  for (int in_all = 1; in_all <= MOST_ROUNDS; in_all++) {
    tile.rounds = (int)MIN(in_all, regions), tile.images = in_all / tile.rounds;
    const double cost = estimate_clocks(state, &tile, regions, at_once);
    if (cost < best.cost) best = (candidate){tile, cost};
  }
  PUSH(state->site->plan->arena, state->found, best);
}

static void consider_all(search *state, byte_tiling tile) {
  static const int heights[] = {2, 4, 7, 8, 14, 16};
  const int64_t groups = ceil_div(channels_of(state->conv), GROUP);
  for (tile.groups = 1; tile.groups <= MIN(groups, MOST_WARPS); tile.groups++)
    for (int tiles = 2; tiles / 2 * tile.groups <= MOST_WARPS; tiles *= 2)
      for (tile.region[1] = 1; tile.region[1] <= MIN(tiles, 4); tile.region[1] *= 2)
        for (int i = 0; i < COUNT_OF(heights); i++) {
          tile.region[0] = tiles / tile.region[1];
          tile.tile_y = heights[i];
          consider(state, tile);
        }
}

// What the kernel must store of an epilogue.
static expression with_needed_stores(const stage *conv, const byte_tiling *tile) {
  expression needed = conv->epilogue;
  needed.stores.items += tile->skips_squeezed, needed.stores.count -= tile->skips_squeezed;
  return needed;
}

// The kernel then also computes what lies past the image's edge, so the epilogue may read only by channel.
static bool can_gather_stores(const stage *conv, const byte_tiling *tile) {
  const expression needed = with_needed_stores(conv, tile);
  EACH (next, needed.terms)
    for (int axis = 0; has_view(&next) && axis < next.view.shape.rank; axis++)
      if (next.kind == TERM_GATHER || !is_packable(&next.view) || (axis != 1 && !dim_is(next.view.strides[axis], 0)))
        return false;
  const store *only = needed.stores.items;
  return needed.stores.count == 1 && type_size(only->view.type) == 1 && channels_of(conv) % GROUP == 0 &&
         view_is_aligned(&only->view, 1, GROUP);
}

static void propose_best(const site *site, bool excited, int wanted, kernel_list *proposals) {
  const stage *conv = site_stage(site);
  search state = {.site = site, .conv = conv, .first_layer = excited ? stage_ahead(site, 2) : NULL};
  const buffer *squeezed = conv->epilogue.stores.items->view.buffer;
  byte_tiling first = {.skips_squeezed =
                           excited && conv->epilogue.stores.count > 1 && is_private_to(site, EXCITE_STAGES, squeezed)};
  first.gathers_stores = can_gather_stores(conv, &first);
  consider_all(&state, first);

  candidate *found = state.found.items;
  for (int i = 0; i < MIN(state.found.count, wanted); i++) {
    qsort(found + i, (size_t)(state.found.count - i), sizeof *found, cheapest_first);
    const byte_tiling *next = &found[i].tiling;
    for (int j = i + 1; j < state.found.count; j++)
      found[j].cost *= 1 + 0.05 * ((found[j].tiling.groups == next->groups) + (found[j].tiling.tile_y == next->tile_y));
    const char *name = format(site->plan->arena, "int8 depthwise%s %dx%dx%d in %dx%d, %d rounds",
                              excited ? " and squeeze-excite" : "", next->tile_y, TILE_X, GROUP * next->groups,
                              next->region[0], next->region[1], next->rounds * next->images);
    kernel *proposal = propose_kernel(site, proposals, ROUTINE_BYTE_DEPTHWISE, name);
    SETTINGS(byte_tiling, proposal) = *next;
    if (!excited) continue;
    proposal->stage_count = EXCITE_STAGES;
    proposal->scratch_bytes = dim_times(dim_mul(conv->epilogue.space.dims[0], blocks_per_image(conv, next)),
                                        hidden_count(state.first_layer) * 4);
  }
}

void propose_byte_depthwise(const site *site, kernel_list *proposals) {
  static const int wanted[] = {1, 3, 6, 24};
  const stage *conv = site_stage(site);
  if (!is_depthwise(conv) || !suits_window(&conv->as.conv.window)) return;
  const view *x = plain_load(conv->operands.items);
  const coordinate channels = one_axis(1);
  if (!type_is_integer(x->type) || !view_is_aligned(x, 1, GROUP) ||
      !multiplies_bytes(&site->plan->target, x->type, plain_load(&conv->operands.items[1])->type) ||
      widest_vector(site->plan->program->dims, &conv->epilogue, &channels, THREAD_CHANNELS) < THREAD_CHANNELS)
    return;
  const bool excited = is_excited(site);
  if (excited) propose_best(site, true, wanted[site->effort], proposals);
  propose_best(site, false, wanted[excited ? 0 : site->effort], proposals);
}

// ---- Writing ----

static void define_results(writer *w, const byte_tiling *tile, bool excited) {
  const stage *conv = w->stages[0];
  const walk elements = {WALK(one_axis(0), one_axis(2), one_axis(3), one_axis(1)), .width = THREAD_CHANNELS};
  expression part = with_needed_stores(conv, tile);
  walk how = elements;
  how.keep = how.returns_stored = tile->gathers_stores;
  define_expression(w, "Epilogue", &part, how);
  define_number(w, "GATHERS_STORES", tile->gathers_stores);
  define_number(w, "RESULT_PLANE", result_plane(tile));
  if (tile->gathers_stores)
    define_address(w, "output_at", &part.stores.items->view, (walk){WALK(one_axis(0), one_axis(2), one_axis(3))});
  if (!excited) return;
  part = conv->epilogue, part.stores.count = 1;
  how = elements, how.keep = true;
  define_expression(w, "Squeezed", &part, how);
}

void write_byte_depthwise(writer *w) {
  const byte_tiling *tile = &SETTINGS(byte_tiling, w->kernel);
  const stage *conv = w->stages[0], *first_layer = w->kernel->stage_count > 1 ? w->stages[2] : NULL;
  const view *x = plain_load(conv->operands.items);
  const int64_t room = shared_bytes(w->plan, conv, first_layer, tile);

  w->narrow_index = true;
  define_text(w, "Element", "%s", stored_type_code(x->type));
  define_int(w, "IN_Y", x->shape.dims[2]);
  define_int(w, "IN_X", x->shape.dims[3]);
  define_int(w, "PARTS", part_count(conv, tile));
  define_direction(w);
  define_number(w, "CHANNELS", channels_of(conv));
  define_variable(w, "ZERO_POINT", writer_dim(w, conv->as.conv.zero_point));
  define_number(w, "GROUPS", tile->groups);
  define_number(w, "TILE_Y", tile->tile_y);
  define_number(w, "REGION_Y", tile->region[0]);
  define_number(w, "REGION_X", tile->region[1]);
  define_number(w, "ROUNDS", tile->rounds);
  define_number(w, "OWN_IMAGES", tile->images);
  define_int(w, "IMAGES", x->shape.dims[0]);
  define_number(w, "PATCH_PLANE", patch_plane(conv, tile));
  define_number(w, "SHARED_BYTES", room);
  define_number(w, "HIDDEN", first_layer ? hidden_count(first_layer) : 0);
  define_number(w, "BLOCKS_PER_SM", MIN(blocks_per_sm(w->plan, conv, first_layer, tile), 1024 / threads_of(tile)));
  define_window(w, "", &conv->as.conv.window, &conv->epilogue.space);
  define_pointer(w, "WEIGHTS", pack_depthwise_filters(w, conv, STOKER_INT8), "const u32");
  define_address(w, "input_at", x, (walk){WALK(one_axis(0), one_axis(2), one_axis(3))});
  define_results(w, tile, first_layer);
  if (first_layer) define_squeeze(w, w->stages, channel_blocks(conv, tile) * GROUP * tile->groups);
  finish_launch(w, "byte_depthwise.cuh",
                dim_mul(dim_ceil_over(conv->epilogue.space.dims[0], tile->images), blocks_per_image(conv, tile)),
                threads_of(tile), (int)room);
  if (first_layer) write_excite(w, w->stages, blocks_per_image(conv, tile));
}
