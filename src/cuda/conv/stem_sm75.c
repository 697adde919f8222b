// Convolution of an image with few channels, and the max-pool after it. stem_sm75.cuh explains the terms.
#include "cuda/conv/stem.h"

enum { MOST_CHANNELS = 16, MOST_STEPS = 32, MOST_PASSES = 11 };

typedef struct stem_settings {
  int tile[2], columns, bands, warps;
} stem_settings;

static bool describe(const plan *plan, const stage *conv, const stage *pool, stem *found) {
  if (conv->op != OP_CONV || conv->as.conv.window.rank != 2 || conv->as.conv.groups != 1 || conv->as.conv.transposed ||
      !is_packable(plain_load(&conv->operands.items[1])))
    return false;
  *found = (stem){.conv = conv,
                  .pool = pool,
                  .type = tensor_core_type(&plan->target, conv->precision, conv->result_type),
                  .weights = constant_layout(plain_load(&conv->operands.items[1]))};
  if (!found->type) return false;
  const int64_t *sizes = found->weights.sizes;
  found->unit = 8 / type_size(found->type);
  found->groups = ceil_div(sizes[1], found->unit);
  found->steps = ceil_div(found->groups * sizes[2] * sizes[3], 4);
  return sizes[0] && sizes[1] && sizes[1] <= MOST_CHANNELS && sizes[2] * sizes[3] > 1 && found->steps <= MOST_STEPS;
}

static bool pools_result(const site *site, const stem *problem, const stage *pool) {
  if (!pool || pool->op != OP_POOL || pool->as.pool.combiner != COMBINE_MAX ||
      problem->conv->epilogue.stores.count != 1)
    return false;
  const view *between = &problem->conv->epilogue.stores.items->view, *pooled = plain_load(pool->operands.items);
  return pooled && view_equal(pooled, between) && between->type == problem->type &&
         pool->as.pool.window.dilation[0] == 1 && pool->as.pool.window.dilation[1] == 1 &&
         is_private_to(site, 2, between->buffer) && !expression_reads(&pool->epilogue, between->buffer);
}

bool find_stem(const site *site, stem *found) {
  if (!describe(site->plan, site_stage(site), NULL, found)) return false;
  if (pools_result(site, found, stage_ahead(site, 1))) found->pool = stage_ahead(site, 1);
  return true;
}

static int64_t conv_size(const stem *problem, const stem_settings *settings, int axis) {
  return problem->pool ? window_span(&problem->pool->as.pool.window, axis, settings->tile[axis]) : settings->tile[axis];
}

static int64_t patch_units(const stem *problem, const stem_settings *settings) {
  const window *taps = &problem->conv->as.conv.window;
  return window_span(taps, 0, conv_size(problem, settings, 0)) * window_span(taps, 1, conv_size(problem, settings, 1)) *
         problem->groups;
}

static int64_t shared_bytes(const stem *problem, const stem_settings *settings) {
  const int64_t kept = problem->pool ? conv_size(problem, settings, 0) * conv_size(problem, settings, 1) : 1;
  return problem->steps * settings->columns * 32 + round_up(patch_units(problem, settings), 2) * 8 +
         kept * (settings->columns * type_size(problem->type) + 16);
}

static dim tile_count(const stem *problem, const stem_settings *settings) {
  const dim *out = (problem->pool ? problem->pool : problem->conv)->epilogue.space.dims;
  return dim_mul(out[0], dim_mul(dim_ceil_over(out[2], settings->tile[0]), dim_ceil_over(out[3], settings->tile[1])));
}

// A signal is an image of one row or column, so a tile's pixels all go along the other axis.
static int64_t fitted_side(const stem *problem, const int sides[2], int axis) {
  const dim *out = problem->conv->epilogue.space.dims + 2;
  return dim_is(out[axis], 1) ? 1 : dim_is(out[!axis], 1) ? sides[0] * sides[1] : sides[axis];
}

static void propose_tiles(const site *site, const stem *problem, kernel_list *proposals) {
  // Largest first, in the convolution's pixels.
  static const int shapes[][2] = {{16, 32}, {14, 16}, {14, 14}, {8, 32}, {8, 16}, {8, 8}, {4, 8}, {4, 4}};
  const target *gpu = &site->plan->target;
  const int first = proposals->count;
  for (int i = 0; i < COUNT_OF(shapes) && proposals->count - first < 1 + 2 * site->effort; i++) {
    stem_settings settings = {.columns = problem->weights.sizes[0] > 32 ? 64 : 32};
    for (int axis = 0; axis < 2; axis++)
      settings.tile[axis] = (int)MAX(
          fitted_side(problem, shapes[i], axis) / (problem->pool ? problem->pool->as.pool.window.stride[axis] : 1), 1);
    const int64_t tiles = size_at(site, tile_count(problem, &settings));
    const int64_t pixels = conv_size(problem, &settings, 0) * conv_size(problem, &settings, 1);
    if (tiles * 4 < gpu->processors && i < COUNT_OF(shapes) - 3) continue;
    settings.bands = tiles > gpu->processors ? 2 : 1;
    const int64_t pieces = ceil_div(pixels, (int64_t)16 * settings.bands);
    settings.warps = (int)MAX(ceil_div(pieces, ceil_div(pieces, settings.bands == 1 ? 12 : pixels > 400 ? 8 : 4)), 4);
    if (patch_units(problem, &settings) > (int64_t)MOST_PASSES * 32 * settings.warps ||
        shared_bytes(problem, &settings) > MAX(shared_memory_limit(gpu) / 2, 64 * 1024))
      continue;

    kernel *proposal = propose_kernel(site, proposals, ROUTINE_STEM,
                                      format(site->plan->arena, "stem%s %dx%d", problem->pool ? " and pool" : "",
                                             settings.tile[0], settings.tile[1]));
    SETTINGS(stem_settings, proposal) = settings;
    proposal->stage_count = problem->pool ? 2 : 1;
  }
}

void propose_stem(const site *site, kernel_list *proposals) {
  stem problem;
  if (find_stem(site, &problem)) propose_tiles(site, &problem, proposals);
}

stem define_stem(writer *w) {
  dim_table *dims = w->plan->program->dims;
  stem problem;
  ASSERT(describe(w->plan, w->stages[0], w->kernel->stage_count > 1 ? w->stages[1] : NULL, &problem));
  const stage *conv = problem.conv, *pool = problem.pool;
  const expression *x = conv->operands.items;
  const coordinate pixels = {3, {0, 2, 3}}, channels = one_axis(1);
  w->narrow_index = true;
  define_text(w, "Element", "%s", stored_type_code(problem.type));
  define_int(w, "ROWS", coordinate_size(dims, &conv->epilogue.space, &pixels));
  define_int(w, "IN_Y", x->space.dims[2]);
  define_int(w, "IN_X", x->space.dims[3]);
  define_number(w, "COLUMNS", problem.weights.sizes[0]);
  define_number(w, "CHANNELS", problem.weights.sizes[1]);
  define_direction(w);
  define_window(w, "", &conv->as.conv.window, &conv->epilogue.space);
  define_window(w, "POOL_", pool ? &pool->as.pool.window : NULL, pool ? &pool->epilogue.space : NULL);
  define_expression(w, "X", x,
                    (walk){WALK(one_axis(0), one_axis(2), one_axis(3), channels),
                           .width = widest_vector(dims, x, &channels, (int)problem.unit)});
  define_rounding_check(w, "check_units", x, problem.type);
  for (int i = 0; i < w->kernel->stage_count; i++) {
    const expression *epilogue = &w->stages[i]->epilogue;
    walk how = {WALK(pixels, channels), .width = widest_vector(dims, epilogue, &channels, 8), .keep = pool && !i};
    if (how.keep) how.rounded_to = problem.type;
    define_expression(w, i ? "Pooled" : "Epilogue", epilogue, how);
  }
  return problem;
}

void write_stem(writer *w) {
  const stem_settings *settings = &SETTINGS(stem_settings, w->kernel);
  const stem problem = define_stem(w);
  const int bytes = (int)shared_bytes(&problem, settings);
  const int registers = 80 + settings->bands * settings->columns / 2 + settings->columns / 4;
  const int blocks_per_sm =
      MAX(MIN(shared_memory_limit(&w->plan->target) / (bytes + 1024), 512 / registers * 4 / settings->warps), 1);
  define_int(w, "TILES", tile_count(&problem, settings));
  define_number(w, "TILE_Y", settings->tile[0]);
  define_number(w, "TILE_X", settings->tile[1]);
  define_number(w, "TILE_COLUMNS", settings->columns);
  define_number(w, "BANDS", settings->bands);
  define_number(w, "BLOCKS_PER_SM", blocks_per_sm);
  define_number(w, "POOLED", problem.pool != NULL);
  define_pointer(w, "WEIGHTS",
                 pack_fragments(w, plain_load(&problem.conv->operands.items[1]), problem.type, settings->columns),
                 "const uint4");
  const int64_t column_tiles = ceil_div(problem.weights.sizes[0], settings->columns);
  const dim at_once = writer_dim(w, MAX((int64_t)w->plan->target.processors * blocks_per_sm / column_tiles, 1));
  finish_launch(w, "stem_sm75.cuh", dim_times(dim_min(tile_count(&problem, settings), at_once), column_tiles),
                32 * settings->warps, bytes);
}
