#include "cpu/product.h"

#include "cpu/weights.h"

enum {
  CACHED_WEIGHT_BYTES = 64 << 10,  // so few stay in cache from block to block, and blocks can be short
  SHORT_BLOCK = 8 * TILE_ROWS,
  TALL_BLOCK = 36 * TILE_ROWS,
  CHUNK_BYTES = 48 << 10,  // of a panel
  SHORTEST_CHUNK = 384,
  BLOCK_BYTES = 128 << 10,  // of an item's results
  ITEMS_PER_THREAD = 4,
};

static int64_t weight_count(const product *of) { return of->taps * of->depth * of->columns; }
static bool weights_stay_cached(const product *of) {
  return weight_count(of) * lane_size(of->finish.lane) <= CACHED_WEIGHT_BYTES;
}

int64_t product_ideal_height(const product *of) {
  return of->packed && of->sheets == 1 && weights_stay_cached(of) ? SHORT_BLOCK : TALL_BLOCK;
}

// ---- A matrix on the left ----

static region consecutive_rows(const product *of, int64_t block) {
  return region_of(part_of(&of->row_blocks, block), (range){0});
}

static int64_t find_matrix_runs(const product *of, worker *self, const demand *wanted, const void **runs) {
  const lane element = of->finish.lane;
  const range rows = wanted->rows.rows;
  const range depth = {wanted->depth.first + (of->grouped ? wanted->sheet * of->depth : 0), wanted->depth.count};
  void *first = matrix_at(&of->left_in_place, self, element, rows.first, depth.first);
  const int64_t pitch = first ? of->left_in_place.pitch : depth.count;
  if (!first) {
    const int64_t identity = (wanted->sheet * of->blocks + wanted->block) * (of->depth + 1) + wanted->depth.first;
    first = self->memory + of->copies_at;
    if (self->held != identity) formula_run(of->left, self, region_of(rows, depth), first, pitch);
    self->held = identity;
  }
  for (int64_t r = 0; r < rows.count; r++) runs[r] = lane_at(element, first, r * pitch);
  return 0;
}

void product_take_matrix(recorder *in, product *of, const expression *left, axis_list rows, int column_axis) {
  of->row_blocks = partition_by_length(of->rows, TILE_ROWS, product_ideal_height(of));
  // Threads that divide the rows keep their activations to themselves from layer to layer, but each reads all the
  // weights. If those are the larger they divide the columns, of which there may be too few to go round.
  const bool light = (double)of->rows * (double)(of->depth + of->columns) > (double)weight_count(of);
  const int64_t panels = light ? 1 : ceil_div(of->columns, in->isa->multiply->panel);
  if (of->rows >= 4 * TILE_ROWS) of->row_blocks = partition_for_threads(in, of->row_blocks, of->sheets * panels, 1);
  of->blocks = of->row_blocks.parts;
  of->tallest = longest_part(&of->row_blocks);
  of->rows_of = consecutive_rows;
  of->find_runs = find_matrix_runs;
  of->left_in_place = view_as_matrix(in, plain_load(left), of->finish.lane, rows, column_axis);
  if (!of->left_in_place.buffer)
    of->left = formula_compile(in, left, rows, list_axes(AXIS(column_axis)), of->finish.lane);
}

// ---- Items ----

// The rows of the right operand that a chunk meets.
static range chunk_rows(const product *of, int64_t chunk) {
  const range taps = part_of(&of->tap_chunks, chunk / of->depth_chunks.parts);
  const range depth = part_of(&of->depth_chunks, chunk % of->depth_chunks.parts);
  return (range){taps.first * of->depth + depth.first, taps.count * depth.count};
}

static const char *packed_panel(const product *of, const worker *self, int64_t sheet, int64_t column, int64_t row) {
  const int64_t start = (of->grouped ? sheet : 0) * round_up(of->columns, of->kernels->lanes) + column;
  return lane_at(of->finish.lane, self->addresses[of->packed->id],
                 start * of->taps * of->depth + row * panel_pitch(of->kernels, of->columns - column));
}

static const void *find_panel(const product *of, const worker *self, int64_t sheet, range columns, range rows) {
  if (of->packed) return packed_panel(of, self, sheet, columns.first, rows.first);
  if (of->grouped)
    columns.first += sheet * of->columns;
  else
    rows.first += sheet * of->depth;
  pack_panels(of->kernels, of->right, self, region_of(rows, columns), of->finish.lane, self->memory + of->panel_at);
  return self->memory + of->panel_at;
}

// Weights come from main memory, so each strip fetches those of the next: in this chunk, the next, or the next item.
static void look_ahead(const product *of, const worker *self, int64_t sheet, range block, int64_t column, int64_t chunk,
                       strip *work) {
  column += of->kernels->panel;
  if (column >= block.first + block.count) {
    chunk = (chunk + 1) % (of->tap_chunks.parts * of->depth_chunks.parts);
    column = chunk ? block.first : column < of->columns ? column : 0;
  }
  const range rows = chunk_rows(of, chunk);
  work->ahead = packed_panel(of, self, sheet, column, rows.first);
  work->ahead_bytes = rows.count * panel_pitch(of->kernels, of->columns - column) * lane_size(of->finish.lane);
}

// Whether the next item starts out as another thread's: see pool.h.
static bool ends_a_share(const product *of, int64_t item) {
  const int64_t items = of->sheets * of->blocks * of->column_blocks.parts;
  return item * of->threads / items != (item + 1) * of->threads / items;
}

static void run_product(const void *state, worker *self, int64_t item) {
  const product *of = state;
  const lane element = of->finish.lane;
  const range columns = part_of(&of->column_blocks, item % of->column_blocks.parts);
  // Groups read the same rows, so they go round faster than blocks.
  const int64_t rest = item / of->column_blocks.parts;
  demand wanted = {.sheet = of->grouped ? rest % of->sheets : rest / of->blocks,
                   .block = of->grouped ? rest / of->sheets : rest % of->blocks};
  wanted.rows = of->rows_of(of, wanted.block);
  if (!wanted.rows.rows.count) return;
  if (!of->grouped) wanted.rows.rows.first += wanted.sheet * of->rows;
  region where = wanted.rows;
  where.columns = (range){columns.first + (of->grouped ? wanted.sheet * of->columns : 0), columns.count};

  const void **runs = (const void **)(self->memory + of->runs_at);
  const outlet whole = finish_outlet(&of->finish, self, where, self->memory + of->sums_at, columns.count);
  outlet partial = {.start = whole.start, .out = whole.out, .out_pitch = whole.out_pitch};
  const int64_t chunks = of->tap_chunks.parts * of->depth_chunks.parts;
  for (int64_t chunk = 0; chunk < chunks; chunk++) {
    wanted.taps = part_of(&of->tap_chunks, chunk / of->depth_chunks.parts);
    wanted.depth = part_of(&of->depth_chunks, chunk % of->depth_chunks.parts);
    const int64_t offset = of->find_runs(of, self, &wanted, runs);
    const bool last = chunk == chunks - 1, live = offset != ALL_ZEROS;
    if (!live && !last) continue;
    if (last)
      partial.residual = whole.residual, partial.residual_pitch = whole.residual_pitch,
      partial.activation = whole.activation;

    const range right_rows = chunk_rows(of, chunk);
    strip work = {.rows = where.rows.count,
                  .taps = live ? wanted.taps.count : 0,
                  .depth = wanted.depth.count,
                  .a = runs,
                  .a_offset = offset,
                  .tap_step = of->tap_step};
    for (int64_t c = 0; c < columns.count; c += of->kernels->panel) {
      work.columns = MIN(columns.count - c, of->kernels->panel);
      work.b = find_panel(of, self, wanted.sheet, (range){columns.first + c, work.columns}, right_rows);
      work.b_pitch = panel_pitch(of->kernels, work.columns);
      work.to = outlet_from(partial, element, 0, c);
      work.ahead_bytes = 0;
      if (of->looks_ahead && !(last && c + work.columns == columns.count && ends_a_share(of, item)))
        look_ahead(of, self, wanted.sheet, columns, columns.first + c, chunk, &work);
      of->kernels->multiply[element](&work);
    }
    partial.start = whole.out, partial.start_pitch = whole.out_pitch;
  }
  finish_region(&of->finish, self, where, whole.out, columns.count);
}

void product_record(recorder *in, product *of, bool copies) {
  const int64_t size = lane_size(of->finish.lane), panel = in->isa->multiply->panel;
  const int64_t chunk = MAX(CHUNK_BYTES / (panel * size), SHORTEST_CHUNK);
  of->kernels = in->isa->multiply;
  of->threads = in->threads;
  of->looks_ahead = of->packed && !weights_stay_cached(of);
  of->depth_chunks = partition_by_length(of->depth, 16, chunk);
  of->tap_chunks = partition_by_length(of->taps, 1, of->tap_by_tap ? 1 : chunk / MAX(of->depth, 8));
  of->column_blocks = partition_by_length(of->columns, panel, BLOCK_BYTES / size / of->tallest);
  of->column_blocks =
      partition_for_threads(in, of->column_blocks, of->sheets * of->blocks, copies ? 1 : ITEMS_PER_THREAD);

  const int64_t runs = of->tallest * longest_part(&of->tap_chunks), depth = longest_part(&of->depth_chunks);
  of->runs_at = reserve(in, runs, sizeof(void *));
  of->copies_at = reserve(in, copies ? runs * depth : 0, size);
  of->panel_at = reserve(in, of->packed ? 0 : longest_part(&of->tap_chunks) * depth * panel, size);
  of->sums_at = reserve(in, of->finish.apart ? of->tallest * longest_part(&of->column_blocks) : 0, size);
  const double vectors =
      (double)of->sheets * (double)MAX(of->rows, 4) * (double)ceil_div(of->columns, of->kernels->lanes);
  add_job(in, run_product, of, of->sheets * of->blocks * of->column_blocks.parts,
          vectors * ((double)(of->taps * of->depth) / 2 + 2));
}
