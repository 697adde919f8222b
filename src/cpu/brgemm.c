// Matmul and 2-D convolution of BF16 or 8-bit integers with constant weights, as batch-reduce products.
//
// An item fills a band (band.h), and takes it through some groups of columns. The epilogue runs on a few rows of sums
// at a time, while those are in the first cache.
#include <math.h>

#include "cpu/band.h"
#include "cpu/finish.h"
#include "cpu/weights.h"

enum {
  STEP_BYTES = BRGEMM_COLUMNS * BRGEMM_BYTES,  // of the weights
  SUM_ROWS = 4 * BRGEMM_ROWS,
  SUM_COLUMNS = 2 * BRGEMM_COLUMNS,
  BAND_BYTES = 448 << 10,
  CACHED_WEIGHT_BYTES = 1 << 20,  // so many of a thread's stay in its cache from block to block
  FEW_WEIGHT_BYTES = 64 << 10,    // so few are worth short blocks, whose results are written in order
  ITEMS_PER_THREAD = 8,
};

// The packed weights go by group, by strip of BRGEMM_COLUMNS, and then by step.
typedef struct brgemm_weights {
  view view;
  int column_axis;
  int64_t groups, columns, channels;  // the last two, of each group
  band_depth depth;
  int64_t strips, steps;
} brgemm_weights;

typedef struct brgemm_product {
  const brgemm_kernels *kernels;
  brgemm_weights weights;
  const buffer *packed;
  band band;
  finish finish;
  partition columns;
  int64_t slices, items;
  int threads;
  int64_t sums_at;
} brgemm_product;

// ---- Compiling ----

bool brgemm_suits(const instruction_set *isa, op op, const attributes *as, const shape *weights, bool bytes) {
  enum { FEWEST_IN_A_GROUP = 16, SHALLOW = 24 };
  if (!isa->brgemm || (bytes && !isa->brgemm->is_amx)) return false;
  if (op == OP_MATMUL) return bytes || weights->dims[weights->rank - 2]->low > SHALLOW;
  const window *taps = &as->conv.window;
  if (taps->rank != 2 || as->conv.transposed) return false;
  const int64_t filters = weights->dims[0]->low / as->conv.groups, channels = weights->dims[1]->low;
  if (as->conv.groups > 1 && MIN(filters, channels) < FEWEST_IN_A_GROUP) return false;
  // Winograd's method in FP32 saves more than pairs of BF16 do.
  if (!isa->brgemm->is_amx && winograd_fits(as)) return false;
  return bytes || channels * taps->size[0] * taps->size[1] > SHALLOW;
}

bool brgemm_applies(const stage *product, const instruction_set *isa) {
  view weights;
  const bool bytes = bytes_apply(product);
  return (bytes || (product->precision == STOKER_PRECISION_BF16 && find_constant_weights(product, &weights))) &&
         brgemm_suits(isa, product->op, &product->as, &product->operands.items[1].space, bytes);
}

static brgemm_weights describe_weights(const stage *product) {
  const bool conv = product->op == OP_CONV;
  brgemm_weights found = {.column_axis = !conv, .groups = conv ? product->as.conv.groups : 1};
  ASSERT(find_constant_weights(product, &found.view));
  found.columns = found.view.shape.dims[found.column_axis]->value / found.groups;
  found.channels = found.view.shape.dims[!found.column_axis]->value;
  found.depth = band_depth_of(product, found.channels);
  found.strips = ceil_div(found.columns, BRGEMM_COLUMNS);
  found.steps = found.depth.chunks * found.depth.taps;
  return found;
}

// From `rows` rows of BRGEMM_COLUMNS elements to the two tiles of a step, whose words each have consecutive rows.
static inline void interleave(const char *from, int64_t rows, int64_t columns, size_t size, char *to) {
  const int64_t in_word = 4 / (int64_t)size;
  for (int64_t k = 0; k < rows; k++)
    for (int64_t c = 0; c < columns; c++)
      memcpy(to + c / 16 * (STEP_BYTES / 2) + k / in_word * BRGEMM_BYTES + c % 16 * 4 + k % in_word * (int64_t)size,
             from + (k * BRGEMM_COLUMNS + c) * (int64_t)size, size);
}

typedef struct strip_settings {
  int64_t column_axis, columns, strips, steps;  // as in brgemm_weights
  int64_t type, taps, run;                      // as in band_depth
} strip_settings;

static void pack_strip(const pack_job *job, int64_t part, arena *scratch) {
  (void)scratch;
  const strip_settings *how = job->settings;
  const stoker_type type = (stoker_type)how->type;
  const int64_t chunk = BRGEMM_BYTES / type_size(type), column = part % how->strips * BRGEMM_COLUMNS;
  const range columns = {part / how->strips * how->columns + column, MIN(how->columns - column, BRGEMM_COLUMNS)};
  char narrow[STEP_BYTES], *to = (char *)job->to + part * how->steps * STEP_BYTES;
  for (int64_t step = 0; step < how->steps; step++, to += STEP_BYTES) {
    const int64_t first = step / how->taps * chunk;
    const range rows = {step % how->taps * how->run + first, MIN(how->run - first, chunk)};
    read_weights(job, how->column_axis, region_of(rows, columns), is_byte(type) ? job->from.type : type, narrow,
                 BRGEMM_COLUMNS);
    is_byte(type) ? interleave(narrow, rows.count, columns.count, 1, to)
                  : interleave(narrow, rows.count, columns.count, 2, to);
  }
}

const packer brgemm_packer = {"brgemm", .pack = pack_strip};

void pack_brgemm(plan *plan, kernel *user, const stage *product) {
  const brgemm_weights weights = describe_weights(product);
  const strip_settings how = {weights.column_axis, weights.columns,    weights.strips,   weights.steps,
                              weights.depth.type,  weights.depth.taps, weights.depth.run};
  const int64_t parts = weights.groups * weights.strips;
  use_packed(plan, user, &weights.view, PACKING(brgemm_packer, how, parts), STOKER_UINT8,
             size_mul(parts, size_mul(weights.steps, STEP_BYTES)));
}

// ---- Running ----

// Runs the epilogue on those of a band's positions that are output pixels. With no sums yet, it fetches its memory.
static void finish_positions(const brgemm_product *problem, const worker *self, band_block block, range positions,
                             range columns, float *sums) {
  const band *band = &problem->band;
  const int64_t width = band->across.outputs.total, end = positions.first + positions.count;
  const int64_t first_row = (block.image * band->down.outputs.total + block.lines.first) * width + block.pixels.first;
  const bool gapless = band->pitch == width && block.pixels.count == width;
  for (int64_t position = positions.first; position < end;) {
    const int64_t line = position / band->pitch, x = position % band->pitch;
    const region where = region_of(
        (range){first_row + line * width + x, gapless ? end - position : MIN(block.pixels.count - x, end - position)},
        columns);
    if (where.rows.count > 0 && sums)
      finish_region(&problem->finish, self, where, sums + (position - positions.first) * SUM_COLUMNS, SUM_COLUMNS);
    else if (where.rows.count > 0)
      chain_prefetch(problem->finish.chain, self, where);
    position = gapless ? end : (line + 1) * band->pitch;
  }
}

// A piece is a block of pixels, in one group, by a part of the columns. Its items are slices of those columns, which
// share the band unless a thread that has finished early takes some.
typedef struct slice {
  int64_t band, group;  // the first counts blocks and groups
  range columns;
} slice;

// The parts of the columns go round slowest, so that a thread keeps its weights from block to block.
static slice slice_at(const brgemm_product *problem, int64_t item) {
  const int64_t piece = item / problem->slices, bands = problem->weights.groups * band_block_count(&problem->band);
  const range part = part_of(&problem->columns, piece / bands);
  const range own = part_of(&(partition){part.count, SUM_COLUMNS, problem->slices}, item % problem->slices);
  return (slice){piece % bands, piece % problem->weights.groups, {part.first + own.first, own.count}};
}

// The weights of the first SUM_COLUMNS.
static span strips_of(const brgemm_product *problem, const worker *self, int64_t group, range columns) {
  const int64_t strip_bytes = problem->weights.steps * STEP_BYTES;
  return (span){(const char *)self->addresses[problem->packed->id] +
                    (group * problem->weights.strips + columns.first / BRGEMM_COLUMNS) * strip_bytes,
                (size_t)(ceil_div(MIN(columns.count, SUM_COLUMNS), BRGEMM_COLUMNS) * strip_bytes)};
}

static span first_weights(const void *state, const worker *self, int64_t item) {
  const slice first = slice_at(state, item);
  return strips_of(state, self, first.group, first.columns);
}

// Takes a band through up to SUM_COLUMNS, and meanwhile fetches the weights that come next.
static void multiply_band(const brgemm_product *problem, const worker *self, band_block block, int64_t group,
                          range columns, span next) {
  const brgemm_weights *weights = &problem->weights;
  const int64_t positions = (block.lines.count - 1) * problem->band.pitch + block.pixels.count;
  const int64_t count = ceil_div(columns.count, BRGEMM_COLUMNS);
  const span strips = strips_of(problem, self, group, columns);
  const int64_t per_row = next.data == strips.data ? 0 : ceil_div((int64_t)next.size, count * positions);
  brgemm work = {.a_type = weights->depth.type,
                 .b_type = weights->view.type,
                 .offsets = problem->band.offsets,
                 .steps = weights->steps,
                 .out_pitch = SUM_COLUMNS,
                 .ahead = per_row ? next.data : strips.data};
  float *const sums = (float *)(self->memory + problem->sums_at);
  columns.first += group * weights->columns;
  for (range rows = {0}; rows.first < positions; rows.first += SUM_ROWS) {
    work.rows = rows.count = MIN(positions - rows.first, SUM_ROWS);
    work.a = self->memory + problem->band.band_at + rows.first * BRGEMM_BYTES;
    work.ahead_bytes = per_row * rows.count;
    for (int64_t i = 0; i < count; i++, work.ahead += work.ahead_bytes) {
      if (problem->finish.chain && !problem->kernels->is_amx) {
        const range share = part_of(&(partition){rows.count, 1, count}, i);
        finish_positions(problem, self, block, (range){rows.first + share.first, share.count}, columns, NULL);
      }
      work.b = strips.data + i * weights->steps * STEP_BYTES;
      work.out = sums + i * BRGEMM_COLUMNS;
      problem->kernels->multiply(&work);
    }
    finish_positions(problem, self, block, rows, columns, sums);
  }
}

static void run_brgemm(const void *state, worker *self, int64_t item) {
  const brgemm_product *problem = state;
  const slice own = slice_at(problem, item);
  const band_block block = band_block_at(&problem->band, own.band / problem->weights.groups);
  if (self->held != own.band) band_fill(&problem->band, self, block, own.group);
  self->held = own.band;
  const span then = ends_a_share(item, problem->items, problem->threads)
                        ? upcoming_weights(self, item, problem->items, problem->threads)
                        : first_weights(problem, self, item + 1);

  if (problem->kernels->begin) problem->kernels->begin();
  for (range left = own.columns; left.count > 0;) {
    const range now = {left.first, MIN(left.count, SUM_COLUMNS)};
    left = (range){left.first + now.count, left.count - now.count};
    multiply_band(problem, self, block, own.group, now, left.count ? strips_of(problem, self, own.group, left) : then);
  }
  if (problem->kernels->end) problem->kernels->end();
}

// ---- Recording ----

// Roughly, for the busiest thread. Threads that divide the rows each read all the weights, and those that divide the
// columns each copy all the rows, mostly from other cores' caches.
static double cycles_as_cut(const brgemm_product *problem, int threads) {
  const band *band = &problem->band;
  const int64_t pixels = longest_part(&band->across.outputs);
  const int64_t positions = (longest_part(&band->down.outputs) - 1) * (pixels + band->across.halo) + pixels;
  const double turns =
      (double)ceil_div(problem->weights.groups * band_block_count(band) * problem->columns.parts, threads);
  const double strips = (double)ceil_div(longest_part(&problem->columns), BRGEMM_COLUMNS);
  const double steps = (double)problem->weights.steps, weight_bytes = strips * steps * STEP_BYTES;
  const double products =
      strips * (double)round_up(positions, BRGEMM_ROWS) * (steps * problem->kernels->row_cycles + 8);
  const double copy = (double)band_bytes(band) / (band->computed ? 3 : problem->columns.parts > 1 ? 7 : 12);
  return turns * (products + copy + 1000) + weight_bytes / 6 * (weight_bytes > CACHED_WEIGHT_BYTES ? turns : 1);
}

// Into about that many blocks an image: by lines as far as they go, and then within them.
static void cut_image(band *band, int64_t blocks) {
  partition *lines = &band->down.outputs, *pixels = &band->across.outputs;
  lines->parts = MIN(blocks, lines->total);
  pixels->grain = BRGEMM_ROWS;
  pixels->parts = MIN(ceil_div(blocks, lines->parts), ceil_div(pixels->total, BRGEMM_ROWS));
}

static int64_t fewest_blocks(brgemm_product *problem) {
  band *band = &problem->band;
  const int64_t pixels = band->down.outputs.total * band->across.outputs.total;
  if (problem->weights.depth.taps == 1 &&
      problem->weights.strips * problem->weights.steps * STEP_BYTES <= FEW_WEIGHT_BYTES)
    return ceil_div(pixels, SUM_ROWS);
  for (int64_t blocks = 1;; blocks += ceil_div(blocks, 8)) {
    cut_image(band, blocks);
    if (band_bytes(band) <= BAND_BYTES || blocks * 2 * BRGEMM_ROWS >= pixels) return blocks;
  }
}

// Returns the cycles of the best cut.
static double cut_into_items(brgemm_product *problem, int threads) {
  const int64_t fewest = fewest_blocks(problem), most_parts = MIN(problem->weights.strips, 2 * (int64_t)threads + 6);
  int64_t best_blocks = fewest, best_parts = 1;
  double least = INFINITY;
  problem->columns = (partition){problem->weights.columns, BRGEMM_COLUMNS, 1};
  for (int64_t blocks = fewest; blocks < fewest + threads; blocks++) {
    cut_image(&problem->band, blocks);
    for (problem->columns.parts = 1; problem->columns.parts <= most_parts; problem->columns.parts++) {
      const double cycles = cycles_as_cut(problem, threads);
      if (cycles < least) least = cycles, best_blocks = blocks, best_parts = problem->columns.parts;
    }
  }
  cut_image(&problem->band, best_blocks);
  problem->columns.parts = best_parts;
  return least;
}

void record_brgemm(recorder *in, const kernel *chosen, stage *const *stages) {
  const stage *work = stages[0];
  const int rank = work->epilogue.space.rank, axis = work->op == OP_CONV ? 1 : rank - 1;
  brgemm_product *state = NEW(in->arena, brgemm_product);
  *state = (brgemm_product){.kernels = in->isa->brgemm,
                            .weights = describe_weights(work),
                            .packed = packed_weights(chosen),
                            .finish = finish_apart(in, work, list_axes(axes_between(0, rank) & ~AXIS(axis)), axis)};
  state->band = band_of(in, work, state->weights.channels);
  const double cycles = cut_into_items(state, in->threads) * in->threads;
  band_reserve(in, &state->band);
  state->sums_at = reserve(in, SUM_ROWS * SUM_COLUMNS, 4);
  state->threads = in->threads;
  const int64_t pieces = state->weights.groups * band_block_count(&state->band) * state->columns.parts;
  const int64_t most_slices = in->threads > 1 ? state->columns.total / state->columns.parts / SUM_COLUMNS : 1;
  state->slices = MAX(MIN(ceil_div(ITEMS_PER_THREAD * (int64_t)in->threads, pieces), most_slices), 1);
  state->items = pieces * state->slices;
  add_job(in, run_brgemm, state, state->items, cycles);
  announce_weights(in, first_weights);
}
