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
  int chunks;  // of 16 channels, in the depth of the expansion that the kernel starts with; or 0
  int excite_width, gathers_stores;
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

// The room for 16 channels of so many pixels, such that the threads of a copy meet different banks.
static int64_t plane_size(int planes, int64_t pixels) {
  const int64_t skew = ceil_div(8, planes);
  return round_up(pixels - skew, 8) + skew;
}

static int64_t patch_size(const stage *conv, const byte_tiling *tile, int axis) {
  return window_span(&conv->as.conv.window, axis, region_size(tile, axis));
}

// An expansion needs one more pixel, for its results that have no place.
static int64_t patch_plane(const stage *conv, const byte_tiling *tile) {
  const int64_t pitch = round_up(patch_size(conv, tile, 1), conv->as.conv.window.stride[1]);
  return plane_size(tile->groups, patch_size(conv, tile, 0) * pitch + (tile->chunks > 0));
}

// How much of a patch can be inside the image.
static int64_t narrow_size(const stage *conv, const byte_tiling *tile, int axis) {
  return MAX(MIN(patch_size(conv, tile, axis), conv->operands.items->space.dims[2 + axis]->high), 1);
}

static int64_t narrow_pixels(const stage *conv, const byte_tiling *tile) {
  return round_up(narrow_size(conv, tile, 0) * narrow_size(conv, tile, 1), 32);
}

static int64_t narrow_bytes(const stage *conv, const byte_tiling *tile) {
  const int64_t pixels = narrow_pixels(conv, tile);
  return tile->chunks ? plane_size(tile->chunks, pixels) * tile->chunks * GROUP + 2 * pixels : 0;
}

static int64_t result_plane(const byte_tiling *tile) {
  return tile->gathers_stores ? plane_size(tile->groups, region_size(tile, 0) * region_size(tile, 1)) : 0;
}

// `first_layer` is that of the squeeze-excite, or NULL.
static int64_t shared_bytes(const plan *plan, const stage *conv, const stage *first_layer, const byte_tiling *tile) {
  const int channels = GROUP * tile->groups;
  return (patch_plane(conv, tile) + result_plane(tile)) * channels + narrow_bytes(conv, tile) +
         (first_layer ? squeeze_shared_bytes(plan, first_layer, channels, teams_of(tile), threads_of(tile)) : 0);
}

static int blocks_per_sm(const plan *plan, const stage *conv, const stage *first_layer, const byte_tiling *tile) {
  const int64_t registers = size_product(conv->as.conv.window.size, 2) > 9 ? 128 : 96;
  const int64_t room = shared_memory_limit(&plan->target) + SHARED_RESERVE;
  // Each of four schedulers has 512 registers a lane.
  return (int)MIN(512 / registers * 128 / threads_of(tile),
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
  const double results = 8.0 * tile->tile_y;
  const double copies = tile->chunks ? (double)(narrow_pixels(conv, tile) * tile->chunks) / threads_of(tile)
                                     : (double)patch_plane(conv, tile) / (32 * teams_of(tile));
  const int64_t pieces = ceil_div(narrow_pixels(conv, tile), 32 * teams_of(tile));
  const double expansion = tile->chunks ? (double)pieces * (130 + 12 * tile->chunks) + 150 : 0;
  // A block with an odd number of groups shares sectors with its neighbours.
  const double waste = channel_blocks(conv, tile) > 1 ? (double)(tile->groups + tile->groups % 2) / tile->groups : 1;
  return results * (8 + 0.25 * (double)size_product(taps->size, 2)) + (copies + results / 16) * 40 * waste +
         (double)(window_span(taps, 0, tile->tile_y) * taps->size[1]) * 3 + 120 + expansion;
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
  if (!at_once || (tile.chunks && patch_plane(state->conv, &tile) * GROUP > UINT16_MAX) ||
      (state->first_layer && threads_of(&tile) < hidden_count(state->first_layer)))
    return;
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

bool reads_by_channel(const expression *epilogue) {
  EACH (next, epilogue->terms)
    for (int axis = 0; has_view(&next) && axis < next.view.shape.rank; axis++)
      if (next.kind == TERM_GATHER || !is_packable(&next.view) || (axis != 1 && !dim_is(next.view.strides[axis], 0)))
        return false;
  return true;
}

// The kernel then also computes what lies past the image's edge, so the epilogue may read only by channel.
static bool can_gather_stores(const stage *conv, const byte_tiling *tile) {
  const expression needed = with_needed_stores(conv, tile);
  const store *only = needed.stores.items;
  return reads_by_channel(&needed) && needed.stores.count == 1 && type_size(only->view.type) == 1 &&
         channels_of(conv) % GROUP == 0 && view_is_aligned(&only->view, 1, GROUP);
}

static void propose_best(const site *site, bool expanded, bool excited, int wanted, kernel_list *proposals) {
  const stage *conv = stage_ahead(site, expanded);
  const int stage_count = expanded + (excited ? EXCITE_STAGES : 1);
  search state = {.site = site, .conv = conv, .first_layer = excited ? stage_ahead(site, expanded + 2) : NULL};
  const buffer *squeezed = conv->epilogue.stores.items->view.buffer;
  byte_tiling first = {
      .chunks = expanded ? (int)ceil_div(depth_of(site_stage(site)), GROUP) : 0,
      .skips_squeezed = excited && conv->epilogue.stores.count > 1 && is_private_to(site, stage_count, squeezed)};
  first.gathers_stores = can_gather_stores(conv, &first);
  consider_all(&state, first);

  candidate *found = state.found.items;
  for (int i = 0; i < MIN(state.found.count, wanted); i++) {
    qsort(found + i, (size_t)(state.found.count - i), sizeof *found, cheapest_first);
    const byte_tiling *next = &found[i].tiling;
    for (int j = i + 1; j < state.found.count; j++)
      found[j].cost *= 1 + 0.05 * ((found[j].tiling.groups == next->groups) + (found[j].tiling.tile_y == next->tile_y));
    const char *name = format(site->plan->arena, "%sint8 depthwise%s %dx%dx%d in %dx%d, %d rounds",
                              expanded ? "expanded " : "", excited ? " and squeeze-excite" : "", next->tile_y, TILE_X,
                              GROUP * next->groups, next->region[0], next->region[1], next->rounds * next->images);
    kernel *proposal = propose_kernel(site, proposals, ROUTINE_BYTE_DEPTHWISE, name);
    SETTINGS(byte_tiling, proposal) = *next;
    proposal->stage_count = stage_count;
    if (!excited) continue;
    SETTINGS(byte_tiling, proposal).excite_width =
        excite_width(site, state.first_layer, stage_ahead(site, expanded + 3));
    proposal->scratch_bytes = dim_times(dim_mul(conv->epilogue.space.dims[0], blocks_per_image(conv, next)),
                                        hidden_count(state.first_layer) * 4);
  }
}

void propose_byte_depthwise(const site *where, kernel_list *proposals) {
  static const int wanted[] = {1, 3, 6, 24};
  const bool expanded = is_byte_expansion(where);
  site own = *where;
  own.stage += expanded;
  const stage *conv = site_stage(&own);
  if (!is_depthwise(conv) || !suits_window(&conv->as.conv.window)) return;
  const view *x = plain_load(conv->operands.items);
  const coordinate channels = one_axis(1);
  if (!type_is_integer(x->type) || !view_is_aligned(x, 1, GROUP) ||
      !multiplies_bytes(&own.plan->target, x->type, plain_load(&conv->operands.items[1])->type) ||
      widest_vector(own.plan->program->dims, &conv->epilogue, &channels, THREAD_CHANNELS) < THREAD_CHANNELS)
    return;
  const bool excited = is_excited(&own);
  if (excited) propose_best(where, expanded, true, wanted[own.effort], proposals);
  if (!excited || !expanded) propose_best(where, expanded, false, wanted[excited ? 0 : own.effort], proposals);
}

// ---- Writing ----

static void define_results(writer *w, const stage *conv, const byte_tiling *tile, bool excited) {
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

static void define_narrow(writer *w, const stage *conv, const byte_tiling *tile) {
  define_number(w, "NARROW_Y", narrow_size(conv, tile, 0));
  define_number(w, "NARROW_X", narrow_size(conv, tile, 1));
  define_number(w, "NARROW_PIXELS", narrow_pixels(conv, tile));
  define_number(w, "NARROW_PLANE", plane_size(tile->chunks, narrow_pixels(conv, tile)));
  define_byte_expansion(w);
}

void write_byte_depthwise(writer *w) {
  const byte_tiling *tile = &SETTINGS(byte_tiling, w->kernel);
  const bool expanded = tile->chunks;
  stage *const *stages = w->stages + expanded;
  const stage *conv = stages[0], *first_layer = w->kernel->stage_count > 1 + expanded ? stages[2] : NULL;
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
  define_number(w, "CHUNKS", tile->chunks);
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
  if (expanded)
    define_narrow(w, conv, tile);
  else
    define_address(w, "input_at", x, (walk){WALK(one_axis(0), one_axis(2), one_axis(3))});
  define_results(w, conv, tile, first_layer);
  if (first_layer) define_squeeze(w, stages, channel_blocks(conv, tile) * GROUP * tile->groups);
  finish_launch(w, "byte_depthwise.cuh",
                dim_mul(dim_ceil_over(conv->epilogue.space.dims[0], tile->images), blocks_per_image(conv, tile)),
                threads_of(tile), (int)room);
  if (first_layer) write_excite(w, stages, blocks_per_image(conv, tile), tile->excite_width);
}
