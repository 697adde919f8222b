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

static int64_t weight_count(const product *product) { return product->taps * product->depth * product->columns; }
static bool weights_stay_cached(const product *product) {
  return weight_count(product) * lane_size(product->finish.lane) <= CACHED_WEIGHT_BYTES;
}

int64_t product_ideal_height(const product *product) {
  return product->packed && product->sheets == 1 && weights_stay_cached(product) ? SHORT_BLOCK : TALL_BLOCK;
}

// ---- A matrix on the left ----

static region consecutive_rows(const product *product, int64_t block) {
  return region_of(part_of(&product->row_blocks, block), (range){0});
}

static int64_t find_matrix_runs(const product *product, worker *self, const demand *wanted, const void **runs) {
  const lane element = product->finish.lane;
  const range rows = wanted->rows.rows;
  const range depth = {wanted->depth.first + (product->grouped ? wanted->sheet * product->depth : 0),
                       wanted->depth.count};
  void *first = matrix_at(&product->left_in_place, self, element, rows.first, depth.first);
  const int64_t pitch = first ? product->left_in_place.pitch : depth.count;
  if (!first) {
    const int64_t identity =
        (wanted->sheet * product->blocks + wanted->block) * (product->depth + 1) + wanted->depth.first;
    first = self->memory + product->copies_at;
    if (self->held != identity) formula_run(product->left, self, region_of(rows, depth), first, pitch);
    self->held = identity;
  }
  for (int64_t r = 0; r < rows.count; r++) runs[r] = lane_at(element, first, r * pitch);
  return 0;
}

void product_take_matrix(recorder *in, product *product, const expression *left, axis_list rows, int column_axis) {
  product->row_blocks = partition_by_length(product->rows, TILE_ROWS, product_ideal_height(product));
  // Threads that divide the rows keep their activations to themselves from layer to layer, but each reads all the
  // weights. If those are the larger they divide the columns, of which there may be too few to go round.
  const bool light =
      (double)product->rows * (double)(product->depth + product->columns) > (double)weight_count(product);
  const int64_t panels = light ? 1 : ceil_div(product->columns, in->isa->multiply->panel);
  if (product->rows >= 4 * TILE_ROWS)
    product->row_blocks = partition_for_threads(in, product->row_blocks, product->sheets * panels, 1);
  product->blocks = product->row_blocks.parts;
  product->tallest = longest_part(&product->row_blocks);
  product->rows_of = consecutive_rows;
  product->find_runs = find_matrix_runs;
  product->left_in_place = view_as_matrix(in, plain_load(left), product->finish.lane, rows, column_axis);
  if (!product->left_in_place.buffer)
    product->left = formula_compile(in, left, rows, list_axes(AXIS(column_axis)), product->finish.lane);
}

// ---- Items ----

// The rows of the right operand that a chunk meets.
static range chunk_rows(const product *product, int64_t chunk) {
  const range taps = part_of(&product->tap_chunks, chunk / product->depth_chunks.parts);
  const range depth = part_of(&product->depth_chunks, chunk % product->depth_chunks.parts);
  return (range){taps.first * product->depth + depth.first, taps.count * depth.count};
}

static const char *packed_panel(const product *product, const worker *self, int64_t sheet, int64_t column,
                                int64_t row) {
  const int64_t start = (product->grouped ? sheet : 0) * round_up(product->columns, product->kernels->lanes) + column;
  return lane_at(
      product->finish.lane, self->addresses[product->packed->id],
      start * product->taps * product->depth + row * panel_pitch(product->kernels, product->columns - column));
}

static const void *find_panel(const product *product, const worker *self, int64_t sheet, range columns, range rows) {
  if (product->packed) return packed_panel(product, self, sheet, columns.first, rows.first);
  if (product->grouped)
    columns.first += sheet * product->columns;
  else
    rows.first += sheet * product->depth;
  pack_panels(product->kernels, product->right, self, region_of(rows, columns), product->finish.lane,
              self->memory + product->panel_at);
  return self->memory + product->panel_at;
}

// Weights come from main memory, so each strip fetches those of the next: in this chunk, the next, or the next item.
static void look_ahead(const product *product, const worker *self, int64_t sheet, range block, int64_t column,
                       int64_t chunk, strip *work) {
  column += product->kernels->panel;
  if (column >= block.first + block.count) {
    chunk = (chunk + 1) % (product->tap_chunks.parts * product->depth_chunks.parts);
    column = chunk ? block.first : column < product->columns ? column : 0;
  }
  const range rows = chunk_rows(product, chunk);
  work->ahead = packed_panel(product, self, sheet, column, rows.first);
  work->ahead_bytes =
      rows.count * panel_pitch(product->kernels, product->columns - column) * lane_size(product->finish.lane);
}

// Whether the next item starts out as another thread's: see pool.h.
static bool ends_a_share(const product *product, int64_t item) {
  const int64_t items = product->sheets * product->blocks * product->column_blocks.parts;
  return item * product->threads / items != (item + 1) * product->threads / items;
}

static void run_product(const void *state, worker *self, int64_t item) {
  const product *product = state;
  const lane element = product->finish.lane;
  const range columns = part_of(&product->column_blocks, item % product->column_blocks.parts);
  // Groups read the same rows, so they go round faster than blocks.
  const int64_t rest = item / product->column_blocks.parts;
  demand wanted = {.sheet = product->grouped ? rest % product->sheets : rest / product->blocks,
                   .block = product->grouped ? rest / product->sheets : rest % product->blocks};
  wanted.rows = product->rows_of(product, wanted.block);
  if (!wanted.rows.rows.count) return;
  if (!product->grouped) wanted.rows.rows.first += wanted.sheet * product->rows;
  region where = wanted.rows;
  where.columns = (range){columns.first + (product->grouped ? wanted.sheet * product->columns : 0), columns.count};

  const void **runs = (const void **)(self->memory + product->runs_at);
  const outlet whole = finish_outlet(&product->finish, self, where, self->memory + product->sums_at, columns.count);
  outlet partial = {.start = whole.start, .out = whole.out, .out_pitch = whole.out_pitch};
  const int64_t chunks = product->tap_chunks.parts * product->depth_chunks.parts;
  for (int64_t chunk = 0; chunk < chunks; chunk++) {
    wanted.taps = part_of(&product->tap_chunks, chunk / product->depth_chunks.parts);
    wanted.depth = part_of(&product->depth_chunks, chunk % product->depth_chunks.parts);
    const int64_t offset = product->find_runs(product, self, &wanted, runs);
    const bool last = chunk == chunks - 1, live = offset != ALL_ZEROS;
    if (!live && !last) continue;
    if (last)
      partial.residual = whole.residual, partial.residual_pitch = whole.residual_pitch,
      partial.activation = whole.activation;

    const range right_rows = chunk_rows(product, chunk);
    strip work = {.rows = where.rows.count,
                  .taps = live ? wanted.taps.count : 0,
                  .depth = wanted.depth.count,
                  .a = runs,
                  .a_offset = offset,
                  .tap_step = product->tap_step};
    for (int64_t c = 0; c < columns.count; c += product->kernels->panel) {
      work.columns = MIN(columns.count - c, product->kernels->panel);
      work.b = find_panel(product, self, wanted.sheet, (range){columns.first + c, work.columns}, right_rows);
      work.b_pitch = panel_pitch(product->kernels, work.columns);
      work.to = outlet_from(partial, element, 0, c);
      work.ahead_bytes = 0;
      if (product->looks_ahead && !(last && c + work.columns == columns.count && ends_a_share(product, item)))
        look_ahead(product, self, wanted.sheet, columns, columns.first + c, chunk, &work);
      product->kernels->multiply[element](&work);
    }
    partial.start = whole.out, partial.start_pitch = whole.out_pitch;
  }
  finish_region(&product->finish, self, where, whole.out, columns.count);
}

void product_record(recorder *in, product *product, bool copies) {
  const int64_t size = lane_size(product->finish.lane), panel = in->isa->multiply->panel;
  const int64_t chunk = MAX(CHUNK_BYTES / (panel * size), SHORTEST_CHUNK);
  product->kernels = in->isa->multiply;
  product->threads = in->threads;
  product->looks_ahead = product->packed && !weights_stay_cached(product);
  product->depth_chunks = partition_by_length(product->depth, 16, chunk);
  product->tap_chunks = partition_by_length(product->taps, 1, product->tap_by_tap ? 1 : chunk / MAX(product->depth, 8));
  product->column_blocks = partition_by_length(product->columns, panel, BLOCK_BYTES / size / product->tallest);
  product->column_blocks = partition_for_threads(in, product->column_blocks, product->sheets * product->blocks,
                                                 copies ? 1 : ITEMS_PER_THREAD);

  const int64_t runs = product->tallest * longest_part(&product->tap_chunks),
                depth = longest_part(&product->depth_chunks);
  product->runs_at = reserve(in, runs, sizeof(void *));
  product->copies_at = reserve(in, copies ? runs * depth : 0, size);
  product->panel_at = reserve(in, product->packed ? 0 : longest_part(&product->tap_chunks) * depth * panel, size);
  product->sums_at =
      reserve(in, product->finish.apart ? product->tallest * longest_part(&product->column_blocks) : 0, size);
  const double vectors = (double)product->sheets * (double)MAX(product->rows, 4) *
                         (double)ceil_div(product->columns, product->kernels->lanes);
  add_job(in, run_product, product, product->sheets * product->blocks * product->column_blocks.parts,
          vectors * ((double)(product->taps * product->depth) / 2 + 2));
}
