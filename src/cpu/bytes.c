// Matmul and convolution of 8-bit integers, with constant weights.
//
// An item copies a block of rows into its own memory as words, with all of a pixel's taps in one row. It then takes a
// few panels at a time through the whole depth, and runs the epilogue on their sums while those are in the first cache.
#include "cpu/finish.h"
#include "cpu/sliding.h"
#include "cpu/weights.h"

enum {
  BLOCK_BYTES = 192 << 10,         // of words
  CACHED_WEIGHT_BYTES = 64 << 10,  // so few stay in cache from block to block, and blocks can be short
  SHORT_BLOCK = 9 * TILE_ROWS,
  TALL_BLOCK = 18 * TILE_ROWS,
  GROUP_COLUMNS = 64,  // that are finished together: a cache line of bytes
  COPY_BYTES = 32,
  ITEMS_PER_THREAD = 2,
};

// Where quads can saturate, a row with this comes before each panel.
typedef struct panel_header {
  uint32_t addend, is_small;  // the second: with that added, no weight is above 128
} panel_header;

// The packed weights are the panels of each group in turn.
typedef struct byte_weights {
  view view;
  int column_axis;
  word_form form;
  int64_t groups, columns, depth;  // the last two, of each group
  int64_t words, height;           // in the depth, and the rows in a panel
  uint32_t addend;
  bool has_headers;
} byte_weights;

typedef struct byte_product {
  const instruction_set *isa;
  byte_weights weights;
  const buffer *packed;
  finish finish;

  matrix input;
  const formula *scattered;  // if the input is not a matrix
  bool is_signed, windowed;
  sliding window;
  int64_t channels, input_bytes;  // under each tap, for each group; and from the input's first byte to its last

  partition rows, columns;
  int64_t taps_pitch, word_pitch;
  int64_t taps_at, wide_at, words_at, totals_at, outliers_at, held_at, sums_at;
} byte_product;

// ---- Compiling ----

bool bytes_apply(const stage *product) {
  view weights;
  return product->result_type == STOKER_INT32 && is_byte(LAST(product->operands.items->terms).type) &&
         find_constant_weights(product, &weights) && is_byte(weights.type) &&
         shape_static_count(&weights.shape) <= INT32_MAX;
}

static byte_weights describe_weights(const kernel *chosen, const stage *stage) {
  const bool conv = stage->op == OP_CONV;
  byte_weights found = {
      .column_axis = !conv, .form = chosen->settings[SETTING_VARIANT], .groups = conv ? stage->as.conv.groups : 1};
  ASSERT(find_constant_weights(stage, &found.view));
  const int64_t filters = found.view.shape.dims[found.column_axis]->value;
  found.columns = filters / found.groups;
  found.depth = shape_static_count(&found.view.shape) / filters;
  found.words = ceil_div(found.depth, depth_of_word(found.form));
  found.has_headers = found.form == WORD_QUADS && isa_get(chosen->settings[SETTING_ARCHITECTURE])->bytes->has_outliers;
  found.height = found.words + (found.form == WORD_QUADS) + found.has_headers;
  if (found.form == WORD_QUADS && found.view.type != isa_get(chosen->settings[SETTING_ARCHITECTURE])->bytes->quad_type)
    found.addend = found.view.type == STOKER_INT8 ? 128u : -128u;
  return found;
}

static int64_t panel_offset(const byte_weights *weights, int64_t lanes, int64_t group, int64_t column) {
  return (group * round_up(weights->columns, lanes) + column) * weights->height;
}

typedef struct word_settings {
  int64_t column_axis, form, columns, depth, words, height, addend;  // as in byte_weights
  int64_t lanes, panel;
} word_settings;

static void pack_word_panel(const pack_job *job, int64_t part, arena *scratch) {
  const word_settings *how = job->settings;
  const int64_t panels = ceil_div(how->columns, how->panel), group = part / panels, first = part % panels * how->panel;
  const range columns = {group * how->columns + first, MIN(how->columns - first, how->panel)};
  const int64_t pitch = MIN(round_up(columns.count, how->lanes), how->panel);
  const word_form form = (word_form)how->form;
  uint8_t *codes = NEW_ARRAY(scratch, uint8_t, how->words * depth_of_word(form) * pitch);
  read_weights(job, how->column_axis, region_of((range){0, how->depth}, columns), job->from.type, codes, pitch);
  uint32_t *to = (uint32_t *)job->to + (group * round_up(how->columns, how->lanes) + first) * how->height;
  const byte_rows panel = {codes, pitch, how->depth, pitch, job->from.type == STOKER_INT8};
  panel_header header = {(uint32_t)how->addend, false};
  if (how->height == how->words + 2) {
    const uint8_t half_range = panel.is_signed ? 64 : 0;
    if (largest_code(&panel, half_range) <= 128) header = (panel_header){half_range, true};
    memcpy(to, &header, sizeof header);
    to += pitch;
  }
  form == WORD_QUADS ? pack_quads(&panel, (uint8_t)header.addend, to) : pack_byte_pairs(&panel, to);
}

const packer word_panels_packer = {"word panels", .pack = pack_word_panel};

void pack_bytes(plan *plan, kernel *user, const stage *product) {
  const multiply_kernels *tiles = isa_get(user->settings[SETTING_ARCHITECTURE])->multiply;
  const byte_weights weights = describe_weights(user, product);
  const word_settings how = {weights.column_axis, weights.form,   weights.columns, weights.depth, weights.words,
                             weights.height,      weights.addend, tiles->lanes,    tiles->panel};
  use_packed(plan, user, &weights.view,
             PACKING(word_panels_packer, how, weights.groups * ceil_div(weights.columns, tiles->panel)), STOKER_INT32,
             panel_offset(&weights, tiles->lanes, weights.groups, 0));
}

// ---- The left operand ----

// Copies a region of the input, or if its rows are adjacent, that many bytes from the start of each. It may write up to
// COPY_BYTES beyond each row.
static void copy_input(const byte_product *problem, const worker *self, region from, uint8_t *to) {
  const int64_t count = from.columns.count;
  if (problem->scattered) {
    int32_t *wide = (int32_t *)(self->memory + problem->wide_at);
    formula_run(problem->scattered, self, from, wide, count);
    for (int64_t r = 0; r < from.rows.count; r++)
      for (int64_t c = 0; c < count; c++) to[r * problem->taps_pitch + c] = (uint8_t)*wide++;
    return;
  }
  const uint8_t *input = element_at(&problem->input, self, 1, 0, 0);
  const int64_t step = from.row_step * problem->input.pitch, pitch = problem->taps_pitch;
  const int64_t last_short = count <= COPY_BYTES ? problem->input_bytes - COPY_BYTES : INT64_MIN;
  int64_t position = from.rows.first * problem->input.pitch + from.columns.first;
  for (int64_t r = 0; r < from.rows.count; r++, position += step, to += pitch)
    if (position <= last_short)
      memcpy(to, input + position, COPY_BYTES);
    else
      memcpy(to, input + position, (size_t)count);
}

// One tap, for some of the pixels from `x` on.
static void gather_tap(const byte_product *problem, const worker *self, int64_t line, int64_t x, range pixels,
                       int64_t tap, range channels, uint8_t *to) {
  if (!pixels.count) return;
  const reach under = sliding_reach(&problem->window, line, x + pixels.first, pixels.count, tap);
  to += pixels.first * problem->taps_pitch + tap * channels.count;
  for (int64_t i = 0; under.pixels.count < pixels.count && i < pixels.count; i++)
    if (i < under.pixels.first || i >= under.pixels.first + under.pixels.count)
      memset(to + i * problem->taps_pitch, 0, (size_t)channels.count);
  copy_input(problem, self, region_reached(under, channels), to + under.pixels.first * problem->taps_pitch);
}

// The taps go in order, so that each overwrites what the one before has spilt. Away from the edges, a whole row of the
// window may be one run of the input.
static void gather_line(const byte_product *problem, const worker *self, int64_t line, int64_t x, int64_t count,
                        range channels, uint8_t *to) {
  const sliding *window = &problem->window;
  const int64_t size = window->size[window->rank - 1];
  const bool adjacent =
      !problem->scattered && problem->input.pitch == channels.count && window->dilation[window->rank - 1] == 1;
  for (int64_t tap = 0; tap < window->taps; tap += size) {
    const reach first = sliding_reach(window, line, x, count, tap);
    const range last = sliding_reach(window, line, x, count, tap + size - 1).pixels;
    const int64_t start = first.pixels.first,
                  end = adjacent && first.pixels.count ? MAX(last.first + last.count, start) : start;
    copy_input(problem, self, (region){{first.input_row, end - start}, {0, size * channels.count}, first.row_step},
               to + start * problem->taps_pitch + tap * channels.count);
    for (int64_t i = tap; i < tap + size; i++) {
      gather_tap(problem, self, line, x, (range){0, start}, i, channels, to);
      gather_tap(problem, self, line, x, (range){end, count - end}, i, channels, to);
    }
  }
}

static byte_rows gather_rows(const byte_product *problem, const worker *self, range rows, int64_t group) {
  const range channels = {group * problem->channels, problem->channels};
  uint8_t *taps = (uint8_t *)self->memory + problem->taps_at;
  byte_rows found = {taps, problem->taps_pitch, rows.count, problem->weights.depth, problem->is_signed};
  if (problem->windowed) {
    for (int64_t r = 0, count; r < rows.count; r += count) {
      const int64_t line = (rows.first + r) / problem->window.width, x = (rows.first + r) % problem->window.width;
      count = MIN(rows.count - r, problem->window.width - x);
      gather_line(problem, self, line, x, count, channels, taps + r * problem->taps_pitch);
    }
  } else if (problem->scattered) {
    copy_input(problem, self, region_of(rows, channels), taps);
  } else {
    found.pitch = problem->input.pitch;
    found.data = element_at(&problem->input, self, 1, rows.first, channels.first);
  }
  return found;
}

// ---- Items ----

// A block is one group's share of some rows.
static const word_rows *prepare_block(const byte_product *problem, worker *self, int64_t block, range rows,
                                      int64_t group, bool small_weights) {
  word_rows *held = (word_rows *)(self->memory + problem->held_at);
  if (self->held == block && (small_weights || !held->meets_small_weights)) return held;
  self->held = block;
  *held = (word_rows){.words = (uint32_t *)(self->memory + problem->words_at),
                      .pitch = problem->word_pitch,
                      .rows = rows.count,
                      .depth = problem->weights.words,
                      .meets_small_weights = small_weights,
                      .totals = (uint32_t *)(self->memory + problem->totals_at),
                      .outliers = (outlier *)(self->memory + problem->outliers_at)};
  const byte_rows bytes = gather_rows(problem, self, rows, group);
  problem->isa->bytes->prepare[problem->weights.form](&bytes, held);
  return held;
}

static panel_header header_of(const uint32_t *panel) { return (panel_header){panel[0], panel[1]}; }

static bool are_small(const byte_product *problem, const uint32_t *panels, int64_t columns) {
  bool small = problem->weights.has_headers;
  for (int64_t c = 0; small && c < columns; c += problem->isa->multiply->panel)
    small = header_of(panels + c * problem->weights.height).is_small;
  return small;
}

// The weights are in the order of use, so each strip fetches what follows its own.
static void run_bytes(const void *state, worker *self, int64_t item) {
  const byte_product *problem = state;
  const byte_weights *weights = &problem->weights;
  const multiply_kernels *tiles = problem->isa->multiply;
  const int64_t block = item / problem->columns.parts, group = block % weights->groups;
  const range rows = part_of(&problem->rows, block / weights->groups),
              columns = part_of(&problem->columns, item % problem->columns.parts);
  int32_t *sums = (int32_t *)(self->memory + problem->sums_at);
  const uint32_t *panels = (const uint32_t *)self->addresses[problem->packed->id] +
                           panel_offset(weights, tiles->lanes, group, columns.first);
  word_strip work = {.a = prepare_block(problem, self, block, rows, group, are_small(problem, panels, columns.count)),
                     .b = panels,
                     .b_addend = weights->addend,
                     .out_pitch = GROUP_COLUMNS};
  for (int64_t first = 0; first < columns.count; first += GROUP_COLUMNS) {
    const range finished = {group * weights->columns + columns.first + first,
                            MIN(columns.count - first, GROUP_COLUMNS)};
    for (int64_t c = 0; c < finished.count; c += tiles->panel) {
      const range share =
          part_of(&(partition){rows.count, 1, ceil_div(finished.count, tiles->panel)}, c / tiles->panel);
      if (problem->finish.chain)
        chain_prefetch(problem->finish.chain, self,
                       region_of((range){rows.first + share.first, share.count}, finished));
      work.columns = panel_pitch(tiles, finished.count - c);
      work.out = sums + c;
      const uint32_t *next = work.b + work.columns * weights->height;
      work.ahead = (const char *)next;
      work.ahead_bytes = work.ahead - (const char *)work.b;
      if (weights->has_headers) work.b_addend = header_of(work.b).addend, work.b += work.columns;
      problem->isa->bytes->multiply[weights->form](&work);
      work.b = next;
    }
    finish_region(&problem->finish, self, region_of(rows, finished), sums, GROUP_COLUMNS);
  }
}

// As in product.c, threads divide the rows unless the weights are the larger operand.
static void cut_into_items(const recorder *in, byte_product *problem, int64_t rows) {
  const byte_weights *weights = &problem->weights;
  const int64_t panel = in->isa->multiply->panel, words = weights->words * weights->columns;
  const int64_t fitting = MAX(BLOCK_BYTES / (4 * problem->word_pitch), SHORT_BLOCK);
  problem->rows =
      partition_by_length(rows, TILE_ROWS, 4 * words <= CACHED_WEIGHT_BYTES ? SHORT_BLOCK : MIN(fitting, TALL_BLOCK));
  const bool light = (double)rows * (double)(weights->depth + weights->columns) > 4 * (double)words;
  if (rows >= 4 * TILE_ROWS)
    problem->rows = partition_for_threads(in, problem->rows,
                                          weights->groups * (light ? 1 : ceil_div(weights->columns, GROUP_COLUMNS)), 1);
  const int64_t grain = weights->columns >= GROUP_COLUMNS * in->threads ? GROUP_COLUMNS : panel;
  problem->columns = partition_for_threads(in, (partition){weights->columns, grain, 1},
                                           weights->groups * problem->rows.parts, light ? 1 : ITEMS_PER_THREAD);
}

void record_bytes(recorder *in, const kernel *chosen, stage *const *stages) {
  const stage *work = stages[0];
  const expression *x = work->operands.items;
  const bool conv = work->op == OP_CONV;
  const int axis = conv ? 1 : x->space.rank - 1;
  const axis_list pixels = list_axes(axes_between(0, x->space.rank) & ~AXIS(axis));
  byte_product *state = NEW(in->arena, byte_product);
  *state = (byte_product){.isa = in->isa,
                          .weights = describe_weights(chosen, work),
                          .packed = packed_weights(chosen),
                          .finish = finish_apart(in, work, pixels, axis),
                          .is_signed = LAST(x->terms).type == STOKER_INT8};
  const byte_weights *weights = &state->weights;
  const int64_t all_channels = size_of(in, x->space.dims[axis]);
  state->channels = all_channels / weights->groups;
  if (plain_load(x) && is_byte(plain_load(x)->type)) state->input = view_as_own_matrix(in, plain_load(x), pixels, axis);
  if (!state->input.buffer) state->scattered = formula_compile(in, x, pixels, list_axes(AXIS(axis)), LANE_I32);
  state->input_bytes = MAX((count_along(in, &x->space, ~AXIS(axis)) - 1) * state->input.pitch, 0) + all_channels;
  if (conv) {
    state->window = sliding_of(in, work);
    state->windowed =
        !conv_is_pointwise(&work->as) || memcmp(state->window.input, state->window.output, sizeof state->window.input);
  }
  state->taps_pitch = round_up(weights->depth + COPY_BYTES, 64);
  state->word_pitch = round_up(weights->words, 16) | 16;  // an odd number of cache lines
  const int64_t rows = count_along(in, &work->epilogue.space, ~AXIS(axis));
  cut_into_items(in, state, rows);

  const int64_t tallest = longest_part(&state->rows);
  const bool has_outliers = weights->form == WORD_QUADS && in->isa->bytes->has_outliers;
  state->held_at = reserve(in, 1, sizeof(word_rows));
  state->sums_at = reserve(in, tallest * GROUP_COLUMNS, 4);
  state->totals_at = reserve(in, tallest, 4);
  state->words_at = reserve(in, tallest * state->word_pitch, 4);
  state->taps_at = reserve(in, state->windowed || state->scattered ? tallest : 0, state->taps_pitch);
  state->wide_at = reserve(in, state->scattered ? tallest * state->channels : 0, 4);
  state->outliers_at = reserve(in, has_outliers ? tallest * weights->words : 0, sizeof(outlier));
  const double vectors =
      (double)MAX(rows, 4) * (double)(weights->groups * ceil_div(weights->columns, in->isa->multiply->lanes));
  add_job(in, run_bytes, state, state->rows.parts * weights->groups * state->columns.parts,
          vectors * (double)(weights->words + 8));
}
