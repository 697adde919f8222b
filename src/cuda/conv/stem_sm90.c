// A stem and its max-pool, both of stride 2, with wgmma. stem_sm90.cuh explains the terms.
#include "cuda/codegen/sm90.h"
#include "cuda/conv/stem.h"

enum { BAND_WIDTH = 56, WIDEST_WINDOW = 8, MOST_COLUMNS = 64 };
// A plane has a pair of pixels for each pooled result of a band, and a few for the last one's windows.
enum { RING_ROWS = 16, PLANE_BYTES = (BAND_WIDTH + 4) * 16 };

typedef struct hopper_stem {
  int blocks_per_sm;
} hopper_stem;

static int64_t tile_columns(const stem *problem) { return round_up(problem->weights.sizes[0], 32); }
static int64_t weight_bytes(const stem *problem) { return problem->weights.sizes[2] * 2 * tile_columns(problem) * 32; }

// A line is one row of pooled results in one band.
static dim line_count(const stem *problem) {
  const dim *out = problem->pool->epilogue.space.dims;
  return dim_mul(dim_mul(out[0], out[2]), dim_ceil_over(out[3], BAND_WIDTH));
}

static bool suits(const stem *problem) {
  if (!problem->pool || type_bits(problem->type) != 16 || problem->groups > 1) return false;
  const window *taps = &problem->conv->as.conv.window, *pool = &problem->pool->as.pool.window;
  for (int axis = 0; axis < 2; axis++)
    if (taps->stride[axis] != 2 || taps->dilation[axis] != 1 || taps->size[axis] > WIDEST_WINDOW ||
        pool->stride[axis] != 2 || pool->size[axis] < 2 || pool->size[axis] > 3)
      return false;
  const coordinate channels = one_axis(1);
  dim_table *dims = problem->pool->epilogue.space.dims[0]->table;
  return problem->weights.sizes[0] <= MOST_COLUMNS &&
         widest_vector(dims, &problem->conv->epilogue, &channels, 8) == 8 &&
         widest_vector(dims, &problem->pool->epilogue, &channels, 8) == 8;
}

void propose_hopper_stem(const site *site, kernel_list *proposals) {
  stem problem;
  if (!uses_hopper_family(&site->plan->target) || !find_stem(site, &problem) || !suits(&problem)) return;
  const bool crowded = size_at(site, line_count(&problem)) > site->plan->target.processors;
  if (!crowded && !site->effort) return;
  for (int blocks = 3; blocks >= (crowded && site->effort ? 2 : 3); blocks--) {
    const char *name = format(site->plan->arena, "wgmma stem and pool, %d a multiprocessor", blocks);
    kernel *proposal = propose_kernel(site, proposals, ROUTINE_HOPPER_STEM, name);
    SETTINGS(hopper_stem, proposal).blocks_per_sm = blocks;
    proposal->stage_count = 2;
  }
}

// As [y][step][8 columns][half of the step][column][2 pixels][4 channels]. A step is every other pair of pixels.
// The setting is the number of columns in the tile.
static void arrange_filters(const pack_job *job, arrangement *into) {
  const int64_t *sizes = job->from.sizes, *strides = job->from.strides, step = *(const int64_t *)job->settings * 16;
  into->for_tensor_cores = true;
  add_grid(into);
  for (int64_t filter = 0; filter < sizes[0]; filter++) {
    const int64_t n = shuffled_column(filter, 8);
    add_row(into, n / 8 * 128 + n % 8 * 8, filter * strides[0]);
  }
  for (int64_t y = 0; y < sizes[2]; y++)
    for (int64_t x = 0; x < sizes[3]; x++)
      for (int64_t channel = 0; channel < sizes[1]; channel++)
        add_column(into, (2 * y + x / 2 % 2) * step + x / 4 * 64 + x % 2 * 4 + channel,
                   channel * strides[1] + y * strides[2] + x * strides[3]);
}

const packer wgmma_stem_packer = {"wgmma stem", .arrange = arrange_filters};

static buffer *pack_weights(writer *w, const stem *problem) {
  const int64_t columns = tile_columns(problem);
  return plan_pack(w->plan, plain_load(&problem->conv->operands.items[1]), ARRANGING(wgmma_stem_packer, columns),
                   problem->type, weight_bytes(problem) / type_size(problem->type));
}

void write_hopper_stem(writer *w) {
  const int blocks_per_sm = SETTINGS(hopper_stem, w->kernel).blocks_per_sm;
  const stem problem = define_stem(w);
  if (problem.weights.sizes[3] < WIDEST_WINDOW) define_mending(w, problem.conv);
  define_int(w, "LINES", line_count(&problem));
  define_number(w, "BAND_WIDTH", BAND_WIDTH);
  define_number(w, "RING_ROWS", RING_ROWS);
  define_number(w, "PLANE_BYTES", PLANE_BYTES);
  define_number(w, "TILE_COLUMNS", tile_columns(&problem));
  define_number(w, "BLOCKS_PER_SM", blocks_per_sm);
  define_pointer(w, "WEIGHTS", pack_weights(w, &problem), "const uint4");
  define_wgmma(w, "wgmma", problem.type, (int)tile_columns(&problem), FROM_SHARED);
  const dim at_once = writer_dim(w, (int64_t)w->plan->target.processors * blocks_per_sm);
  finish_launch(w, "stem_sm90.cuh", dim_min(line_count(&problem), at_once), 128,
                RING_ROWS * 2 * PLANE_BYTES + (int)weight_bytes(&problem));
}
