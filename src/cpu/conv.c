// Convolution as a product whose rows are output pixels. A pixel's row is a run of channels for each tap, which the
// kernels reach through pointers, so that the input is read where it lies.
#include "cpu/product.h"
#include "cpu/sliding.h"
#include "cpu/weights.h"

enum { NARROW_CHANNELS = 16, BAND_PIXELS = 512 };

typedef struct convolution {
  product product;
  sliding window;
  const void *zeros;  // a run of padding

  // Some cut their blocks by lines and by pixels within them:
  partition lines, pixels;
  int64_t channels, band_at, band_pitch;
} convolution;

bool conv_is_narrow(const attributes *as, dim channels) {
  const window *window = &as->conv.window;
  return window->rank == 2 && as->conv.groups == 1 && !as->conv.transposed && window->dilation[1] == 1 &&
         channels->low > 0 && channels->high < NARROW_CHANNELS;
}

bool conv_is_pointwise(const attributes *as) {
  const window *window = &as->conv.window;
  for (int i = 0; i < window->rank; i++)
    if (window->size[i] != 1 || window->stride[i] != 1 || !dim_is(window->before[i], 0)) return false;
  return true;
}

void pack_conv(plan *plan, kernel *user, const stage *conv) {
  const view *weights = constant_weights(conv, 0);
  if (weights) pack_product(plan, user, weights, 0, conv->as.conv.groups);
}

// ---- Any window ----

// Fills in one tap's runs for some pixels of a line. `copies` has room for them all.
static void find_line_runs(const convolution *convolution, const worker *self, reach under, int64_t count,
                           range channels, const void **runs, void *copies) {
  const product *base = &convolution->product;
  const lane element = base->finish.lane;
  for (int64_t i = 0; i < under.pixels.first; i++) runs[i] = convolution->zeros;
  for (int64_t i = under.pixels.first + under.pixels.count; i < count; i++) runs[i] = convolution->zeros;

  const void *first = matrix_at(&base->left_in_place, self, element, under.input_row, channels.first);
  const int64_t pitch = first ? base->left_in_place.pitch * under.row_step : channels.count;
  if (!first) formula_run(base->left, self, region_reached(under, channels), copies, pitch);
  for (int64_t i = 0; i < under.pixels.count; i++)
    runs[under.pixels.first + i] = lane_at(element, first ? first : copies, i * pitch);
}

// Runs that are in place are found for the first channel, and so serve every group and every chunk of the depth.
static int64_t find_window_runs(const product *base, worker *self, const demand *wanted, const void **runs) {
  const convolution *subject = (const convolution *)base;
  const range rows = wanted->rows.rows;
  const int64_t channel = wanted->sheet * base->depth + wanted->depth.first;
  const int64_t identity = wanted->block * base->taps + wanted->taps.first;
  if (self->held == identity) return channel;

  const range channels = {base->left ? channel : 0, wanted->depth.count};
  bool live = false;
  for (int64_t r = 0, count; r < rows.count; r += count) {
    const int64_t line = (rows.first + r) / subject->window.width, x = (rows.first + r) % subject->window.width;
    count = MIN(rows.count - r, subject->window.width - x);
    for (int64_t tap = 0, position = r; tap < wanted->taps.count; tap++, position += rows.count) {
      const reach under = sliding_reach(&subject->window, line, x, count, wanted->taps.first + tap);
      void *copies =
          lane_at(base->finish.lane, self->memory + base->copies_at, base->left ? position * channels.count : 0);
      find_line_runs(subject, self, under, count, channels, runs + position, copies);
      live |= under.pixels.count > 0;
    }
  }
  self->held = live && !base->left ? identity : -1;
  return live ? channel - channels.first : ALL_ZEROS;
}

// In a transposed convolution, pixels that are a stride apart meet the same taps, so a block is made of those.
static region rows_in_phase(const product *base, int64_t block) {
  const convolution *subject = (const convolution *)base;
  const int64_t stride = subject->window.stride[subject->window.rank - 1], width = subject->window.width;
  const range pixels = part_of(&subject->pixels, block / stride % subject->pixels.parts);
  const int64_t line = block / stride / subject->pixels.parts, x = pixels.first * stride + block % stride;
  return (region){.rows = {line * width + x, MIN(pixels.count, ceil_div(width - x, stride))}, .row_step = stride};
}

static void cut_by_phase(convolution *convolution) {
  const int64_t stride = convolution->window.stride[convolution->window.rank - 1];
  convolution->pixels = partition_by_length(ceil_div(convolution->window.width, stride), TILE_ROWS,
                                            product_ideal_height(&convolution->product));
  convolution->product.blocks = size_mul(convolution->window.lines * convolution->pixels.parts, stride);
  convolution->product.tallest = longest_part(&convolution->pixels);
  convolution->product.rows_of = rows_in_phase;
  convolution->product.tap_by_tap = true;
}

// ---- Few channels ----
// The input that a block sees is first copied into a band, padded and channels-last. A whole row of the window is then
// one run.

static region rows_of_band(const product *base, int64_t block) {
  const convolution *subject = (const convolution *)base;
  const range pixels = part_of(&subject->pixels, block % subject->pixels.parts);
  const range lines = part_of(&subject->lines, block / subject->pixels.parts % subject->lines.parts);
  const int64_t line = block / subject->pixels.parts / subject->lines.parts * subject->lines.total + lines.first;
  return region_of((range){line * subject->window.width + pixels.first, lines.count * pixels.count}, (range){0});
}

// The input positions that some output positions see.
static range seen_by(const sliding *window, int axis, range output) {
  return (range){output.first * window->stride[axis] - window->before[axis],
                 (output.count - 1) * window->stride[axis] + (window->size[axis] - 1) * window->dilation[axis] + 1};
}

static void fill_band(const convolution *convolution, const worker *self, int64_t image, range ys, range xs) {
  const lane element = convolution->product.finish.lane;
  const int64_t height = convolution->window.input[0], width = convolution->window.input[1];
  const int64_t left = MAX(xs.first, 0), count = MIN(xs.first + xs.count, width) - left;
  char *band =
      memset(self->memory + convolution->band_at, 0, (size_t)(ys.count * convolution->band_pitch * lane_size(element)));
  for (int64_t y = MAX(ys.first, 0); count > 0 && y < MIN(ys.first + ys.count, height); y++) {
    const region line =
        region_of((range){(image * height + y) * width + left, count}, (range){0, convolution->channels});
    void *to =
        lane_at(element, band, (y - ys.first) * convolution->band_pitch + (left - xs.first) * convolution->channels);
    formula_run(convolution->product.left, self, line, to, convolution->channels);
  }
}

static int64_t find_band_runs(const product *base, worker *self, const demand *wanted, const void **runs) {
  const convolution *subject = (const convolution *)base;
  const sliding *window = &subject->window;
  if (self->held != wanted->block) {
    const range pixels = part_of(&subject->pixels, wanted->block % subject->pixels.parts);
    const range lines = part_of(&subject->lines, wanted->block / subject->pixels.parts % subject->lines.parts);
    fill_band(subject, self, wanted->block / subject->pixels.parts / subject->lines.parts, seen_by(window, 0, lines),
              seen_by(window, 1, pixels));
    const int64_t step = window->stride[1] * subject->channels * lane_size(base->finish.lane);
    for (int64_t y = 0; y < lines.count; y++) {
      const char *run =
          lane_at(base->finish.lane, self->memory + subject->band_at, y * window->stride[0] * subject->band_pitch);
      for (int64_t x = 0; x < pixels.count; x++) *runs++ = run + x * step;
    }
    self->held = wanted->block;
  }
  return wanted->taps.first * base->tap_step + wanted->depth.first;
}

static void cut_into_bands(recorder *in, convolution *convolution) {
  product *base = &convolution->product;

  const sliding *window = &convolution->window;
  convolution->channels = base->depth;
  convolution->pixels = partition_by_length(window->width, TILE_ROWS, BAND_PIXELS);
  convolution->lines = partition_by_length(window->output[0], 1, BAND_PIXELS / window->width);
  convolution->lines = partition_for_threads(in, convolution->lines, window->images * convolution->pixels.parts, 1);
  const range lines = {0, longest_part(&convolution->lines)}, pixels = {0, longest_part(&convolution->pixels)};
  convolution->band_pitch = size_mul(seen_by(window, 1, pixels).count, convolution->channels);
  convolution->band_at =
      reserve(in, size_mul(seen_by(window, 0, lines).count, convolution->band_pitch), lane_size(base->finish.lane));
  base->tap_step = window->dilation[0] * convolution->band_pitch;
  base->taps = window->size[0];
  base->depth = window->size[1] * convolution->channels;
  base->blocks = window->images * convolution->lines.parts * convolution->pixels.parts;
  base->tallest = lines.count * pixels.count;
  base->rows_of = rows_of_band;
  base->find_runs = find_band_runs;
}

void record_conv(recorder *in, const kernel *chosen, stage *const *stages) {
  const stage *work = stages[0];
  const expression *x = &work->operands.items[0], *weights = &work->operands.items[1];
  const axis_list pixels = pixel_axes(x->space.rank);
  convolution *state = NEW(in->arena, convolution);
  product *base = &state->product;
  state->window = sliding_of(in, work);
  *base = (product){.sheets = work->as.conv.groups,
                    .grouped = true,
                    .rows = state->window.lines * state->window.width,
                    .columns = size_of(in, weights->space.dims[0]) / work->as.conv.groups,
                    .taps = state->window.taps,
                    .depth = size_of(in, weights->space.dims[1]),
                    .finish = finish_of(in, work, pixels, 1),
                    .packed = packed_weights(chosen)};
  const lane element = base->finish.lane;
  if (!base->packed)
    base->right = formula_compile(in, weights, weight_rows(x->space.rank), list_axes(AXIS(0)), element);

  if (conv_is_narrow(&work->as, x->space.dims[1])) {
    base->left = formula_compile(in, x, pixels, list_axes(AXIS(1)), element);
    cut_into_bands(in, state);
    product_record(in, base, false);
    return;
  }
  product_take_matrix(in, base, x, pixels, 1);
  if (!conv_is_pointwise(&work->as) || memcmp(state->window.input, state->window.output, sizeof state->window.input)) {
    state->zeros = arena_allocate(in->arena, (size_t)(base->sheets * base->depth) + 1, (size_t)lane_size(element));
    base->find_runs = find_window_runs;
    if (state->window.transposed) cut_by_phase(state);
  }
  product_record(in, base, base->left);
}
