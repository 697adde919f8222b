#include "cpu/product.h"

#include "cpu/weights.h"

enum {
  CACHED_WEIGHT_BYTES = 64 << 10,  // so few stay in cache from block to block, and blocks can be short
  SHORT_BLOCK = 8 * TILE_ROWS,
  TALL_BLOCK = 36 * TILE_ROWS,
  CHUNK_DEPTH = 768,
  BLOCK_BYTES = 128 << 10,  // of an item's results
  ITEMS_PER_THREAD = 6,     // so that a core that falls behind is relieved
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
  // weights. If those are far larger they divide the columns, of which there may be too few to go round.
  const bool light =
      2 * (double)product->rows * (double)(product->depth + product->columns) > (double)weight_count(product);
  const int64_t panels = light ? 1 : ceil_div(product->columns, in->isa->multiply->panel);
  if (product->rows >= 4 * TILE_ROWS)
    product->row_blocks = partition_for_threads(in, product->row_blocks, product->sheets * panels, 1);
  product->blocks = product->row_blocks.parts;
  product->tallest = longest_part(&product->row_blocks);
  product->rows_of = consecutive_rows;
  product->find_runs = find_matrix_runs;
  product->left_in_place = view_as_matrix(in, plain_load(left), product->finish.lane, rows, column_axis);
  if (product->left_in_place.buffer) return;
  product->left = formula_compile(in, left, rows, list_axes(AXIS(column_axis)), product->finish.lane);
  EACH (load, left->terms) {
    if (load.kind != TERM_LOAD) continue;
    const matrix source = view_as_matrix(in, &load.view, product->finish.lane, rows, column_axis);
    if (source.buffer && source.pitch == product->depth) product->left_source = source;
  }
}

// ---- The right operand ----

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

// ---- What a strip prefetches ----

static span panel_span(const product *product, const worker *self, int64_t sheet, int64_t column, int64_t chunk) {
  const range rows = chunk_rows(product, chunk);
  const int64_t elements = rows.count * panel_pitch(product->kernels, product->columns - column);
  return (span){packed_panel(product, self, sheet, column, rows.first),
                (size_t)(elements * lane_size(product->finish.lane))};
}

static span first_weights(const void *state, const worker *self, int64_t item) {
  const product *product = state;
  const range columns = part_of(&product->column_blocks, item % product->column_blocks.parts);
  return panel_span(product, self, item / product->column_blocks.parts % product->sheets, columns.first, 0);
}

// How far an item has come.
typedef struct progress {
  int64_t item, sheet, chunk;
  range rows, columns;
} progress;

// Weights come from main memory, so each strip fetches those of the next: in this chunk, the next chunk, the next item
// or the next job. Where they stay cached, it fetches the rows that the next block will copy.
static span look_ahead(const product *product, const worker *self, const progress *now, range strip_columns) {
  const int64_t column = strip_columns.first + strip_columns.count;
  const bool ends_chunk = column == now->columns.first + now->columns.count;
  const int64_t chunk = (now->chunk + ends_chunk) % (product->tap_chunks.parts * product->depth_chunks.parts);
  if (ends_chunk && !chunk && ends_a_share(now->item, product->items, product->threads))
    return upcoming_weights(self, now->item, product->items, product->threads);
  if (product->looks_ahead)
    return panel_span(product, self, now->sheet, ends_chunk && chunk ? now->columns.first : column % product->columns,
                      chunk);

  const int64_t first = now->rows.first + now->rows.count, count = MIN(now->rows.count, product->rows - first);
  if (!product->left_source.buffer || product->find_runs != find_matrix_runs || count <= 0 || now->chunk || !ends_chunk)
    return (span){0};
  return (span){matrix_at(&product->left_source, self, product->finish.lane, first, 0),
                (size_t)(count * product->depth * lane_size(product->finish.lane))};
}

// ---- Running ----

// Takes the rows in `work` through the item's columns.
static void multiply_chunk(const product *product, const worker *self, const progress *now, strip work, outlet to) {
  const lane element = product->finish.lane;
  const int64_t panel = product->kernels->panel;
  const range right_rows = chunk_rows(product, now->chunk);
  const bool is_one_row = work.rows == 1 && element == LANE_F32 && product->packed;
  for (int64_t c = 0; c < now->columns.count; c += work.columns) {
    const bool abreast = is_one_row && now->columns.count - c >= ROW_PANELS * panel;
    const range columns = {now->columns.first + c, abreast ? ROW_PANELS * panel : MIN(now->columns.count - c, panel)};
    const span ahead = abreast ? (span){0} : look_ahead(product, self, now, columns);
    work.columns = columns.count;
    work.b = find_panel(product, self, now->sheet, columns, right_rows);
    work.b_pitch = panel_pitch(product->kernels, columns.count);
    work.panel_step = abreast ? panel * product->taps * product->depth : 0;
    work.to = outlet_from(to, element, 0, c);
    work.ahead = ahead.data, work.ahead_bytes = (int64_t)ahead.size;
    work.cold_rows = !c && product->threads > 1 && !product->left;
    product->kernels->multiply[element](&work);
  }
}

static void run_product(const void *state, worker *self, int64_t item) {
  const product *product = state;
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

    const strip work = {.rows = where.rows.count,
                        .taps = live ? wanted.taps.count : 0,
                        .depth = wanted.depth.count,
                        .a = runs,
                        .a_offset = offset,
                        .tap_step = product->tap_step};
    multiply_chunk(product, self, &(progress){item, wanted.sheet, chunk, where.rows, columns}, work, partial);
    partial.start = whole.out, partial.start_pitch = whole.out_pitch;
  }
  finish_region(&product->finish, self, where, whole.out, columns.count);
}

void product_record(recorder *in, product *product, bool copies) {
  const int64_t size = lane_size(product->finish.lane), panel = in->isa->multiply->panel;
  product->kernels = in->isa->multiply;
  product->threads = in->threads;
  product->looks_ahead = product->packed && !weights_stay_cached(product);
  product->depth_chunks = partition_by_length(product->depth, 16, CHUNK_DEPTH);
  product->tap_chunks =
      partition_by_length(product->taps, 1, product->tap_by_tap ? 1 : CHUNK_DEPTH / MAX(product->depth, 8));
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
  product->items = product->sheets * product->blocks * product->column_blocks.parts;
  add_job(in, run_product, product, product->items, vectors * ((double)(product->taps * product->depth) / 2 + 2));
  if (product->packed) announce_weights(in, first_weights);
}
