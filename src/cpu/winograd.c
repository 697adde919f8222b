// 3x3 convolution by Winograd's method, which makes a tile of m by m outputs from (m + 2)^2 multiplications for each
// pair of channels rather than 9 m^2.
//
// An item transforms a block of tiles. Then, for one group of filters at a time, it does a small product for each
// position in the tile and transforms the results back. None of that leaves the thread's own memory.
//
// The transforms mix all the pixels of a tile, so a NaN, an infinity or a fill value would spoil outputs whose windows
// do not hold it. Such tiles are found by their energy, and convolved directly.
//
// 8-bit integers go the same way, as pairs of INT16, and their results are exact.
#include <math.h>

#include "cpu/finish.h"
#include "cpu/sliding.h"
#include "cpu/weights.h"

// A block has as many tiles as fit in INPUT_BYTES once transformed, within bounds.
enum { INPUT_BYTES = 192 << 10, FEWEST_TILES = 60, MOST_TILES = 72, FEWEST_CHANNELS = 8 };
// No sum over this many channels of bytes needs more than 30 bits.
enum { MOST_BYTE_CHANNELS = (1 << 29) / (9 * 255 * 128) };

// A tile's energy over a window's. Where all pixels are alike it is about 60, so errors grow at most 32 times.
static const float most_imbalance = 0x1p16f;

typedef struct winograd {
  const instruction_set *isa;
  int m, positions;
  sliding window;
  stoker_type type;         // of the input
  int64_t channels, depth;  // the latter in 32-bit words, once transformed
  int64_t tiles_down, tiles_across;
  matrix input;
  const buffer *weights;  // by group, then by position, in panels
  const void *zeros;
  finish finish;
  partition tiles, filters;
  int threads;
  int64_t tile_pitch, position_pitch;  // of the transformed input
  int64_t inputs_at, products_at, block_at, uneven_at, recovered_at;
} winograd;

// ---- Compiling ----

bool winograd_fits(const attributes *as) {
  const window *window = &as->conv.window;
  if (window->rank != 2 || as->conv.groups != 1 || as->conv.transposed) return false;
  for (int i = 0; i < 2; i++)
    if (window->size[i] != 3 || window->stride[i] != 1 || window->dilation[i] != 1) return false;
  return true;
}

bool winograd_applies(const stage *conv) {
  const view *weights = winograd_fits(&conv->as) ? constant_weights(conv, 0) : NULL;
  if (!weights || weights->shape.dims[1]->value < FEWEST_CHANNELS) return false;
  if (conv->result_type != STOKER_INT32) return is_dense_image(conv->operands.items);
  return weights->type == STOKER_INT8 && weights->shape.dims[1]->value <= MOST_BYTE_CHANNELS &&
         is_byte_image(conv->operands.items);
}

// A product that has fewer rows than this waits for its weights to come from memory. Wider vectors and more threads
// multiply faster, but memory is no faster for them.
static double rows_to_hide_weights(const target *on) {
  const double lanes = (double)isa_get(on->architecture)->multiply->lanes;
  return fmin(fmax(2 * lanes * fmax(on->processors / 4.0, 1), 16), 64);
}

double winograd_cost(const site *site, int m) {
  const stage *conv = site_stage(site);
  int64_t out[MAX_RANK];
  shape_evaluate(&conv->epilogue.space, site->symbols, out);
  const double channels = (double)conv->operands.items[1].space.dims[1]->value, filters = (double)out[1];
  const double tiles = (double)out[0] * (double)ceil_div(out[2], m) * (double)ceil_div(out[3], m),
               positions = (m + 2) * (m + 2);
  double speed = 1, weight_size = 1;  // beside FP32's
  if (conv->result_type == STOKER_INT32) {
    const bytes_kernels *kernels = isa_get(site->plan->target.architecture)->bytes;
    const word_form form = m == 1 && kernels->multiply[WORD_QUADS] ? WORD_QUADS : WORD_PAIRS;
    speed = kernels->speeds[form], weight_size = 1 / (double)depth_of_word(form);
  }
  const double rows = fmax(tiles / speed, rows_to_hide_weights(&site->plan->target) * weight_size);
  const double products = positions * rows * (channels + 8) * filters;
  return m == 1 ? products : products + 8 * positions * tiles * (channels + filters);
}

static int64_t group_width(const instruction_set *isa, int64_t filters_left) {
  return MIN(round_up(filters_left, isa->multiply->lanes), WINOGRAD_GROUP);
}

// Turns some panels of INT32 into panels of pairs. Returns their end.
static uint32_t *pair_up(const multiply_kernels *kernels, const uint32_t *from, int64_t rows, int64_t columns,
                         uint32_t *to) {
  for (int64_t first = 0; first < columns; first += kernels->panel) {
    const int64_t pitch = panel_pitch(kernels, columns - first);
    pack_pairs(from + first * rows, rows, pitch, to);
    to += ceil_div(rows, 2) * pitch;
  }
  return to;
}

typedef struct filter_settings {
  int64_t architecture, tile, depth;  // in elements, or for integers in pairs
} filter_settings;

static void pack_filter_group(const pack_job *job, int64_t part, arena *scratch) {
  const filter_settings *how = job->settings;
  const instruction_set *isa = isa_get((int)how->architecture);
  const int m = (int)how->tile, positions = (m + 2) * (m + 2);
  const bool integers = job->type == STOKER_INT32;
  const int64_t first = part * WINOGRAD_GROUP, left = job->from.sizes[0] - first, channels = job->from.sizes[1];
  const int64_t count = channels * group_width(isa, left);
  float *taps = NEW_ARRAY(scratch, float, (integers ? 9 + positions : 9) * count);
  for (int64_t tap = 0; tap < 9; tap++)
    read_panels(job, 0, region_of((range){tap * channels, channels}, (range){first, MIN(left, WINOGRAD_GROUP)}),
                isa->multiply->lanes, isa->multiply->panel, job->type, taps + tap * count);
  void *to = (float *)job->to + first * positions * how->depth, *wide = taps + 9 * count;
  isa->winograd->filters(m, integers, taps, integers ? wide : to, count, count);
  for (int i = 0; integers && i < positions; i++)
    to = pair_up(isa->multiply, (uint32_t *)wide + i * count, channels, count / channels, to);
}

const packer winograd_packer = {"winograd", .pack = pack_filter_group};

void pack_winograd(plan *plan, kernel *user, const stage *conv) {
  const view *weights = constant_weights(conv, 0);
  const int64_t filters = weights->shape.dims[0]->value, channels = weights->shape.dims[1]->value;
  const bool integers = conv->result_type == STOKER_INT32;
  const filter_settings how = {user->settings[SETTING_ARCHITECTURE], user->settings[SETTING_VARIANT],
                               integers ? ceil_div(channels, 2) : channels};
  const int64_t lanes = isa_get((int)how.architecture)->multiply->lanes;
  use_packed(plan, user, weights, PACKING(winograd_packer, how, ceil_div(filters, WINOGRAD_GROUP)),
             integers ? STOKER_INT32 : STOKER_FLOAT32,
             size_mul((how.tile + 2) * (how.tile + 2) * how.depth, round_up(filters, lanes)));
}

// ---- Running ----

// The first output pixel of a tile.
typedef struct corner {
  int64_t image, y, x;
} corner;

static corner corner_of(const winograd *winograd, int64_t tile) {
  const int64_t band = tile / winograd->tiles_across;
  return (corner){band / winograd->tiles_down, band % winograd->tiles_down * winograd->m,
                  tile % winograd->tiles_across * winograd->m};
}

static void find_pixels(const winograd *winograd, const worker *self, corner position, const void **pixels) {
  const int64_t height = winograd->window.input[0], width = winograd->window.input[1];
  const int64_t size = type_size(winograd->type);
  const char *input = element_at(&winograd->input, self, size, 0, 0);
  const int64_t top = position.y - winograd->window.before[0], left = position.x - winograd->window.before[1];
  for (int64_t y = top; y < top + winograd->m + 2; y++)
    for (int64_t x = left; x < left + winograd->m + 2; x++)
      *pixels++ = y < 0 || y >= height || x < 0 || x >= width
                      ? winograd->zeros
                      : input + ((position.image * height + y) * width + x) * winograd->input.pitch * size;
}

// Whether the rounding errors of a tile with that energy would drown one of its outputs.
static bool is_uneven(const winograd *winograd, corner position, const void *const *pixels, float energy) {
  if (!isfinite(energy)) return true;
  const int m = winograd->m, side = m + 2;
  const float least = energy / most_imbalance;
  float (*const energy_of)(const float *, int64_t) = winograd->isa->winograd->energy;
  // Every window holds one of the middle pixels, which nearly always settle it.
  bool settled = true;
  for (int y = 2; y <= m / 2 + 1; y++)
    for (int x = 2; x <= m / 2 + 1; x++) settled &= energy_of(pixels[y * side + x], winograd->channels) >= least;
  if (settled) return false;

  float energies[36] = {0};
  for (int i = 0; i < side * side; i++)
    if (pixels[i] != winograd->zeros) energies[i] = energy_of(pixels[i], winograd->channels);
  for (int y = 0; y < MIN(m, winograd->window.output[0] - position.y); y++)
    for (int x = 0; x < MIN(m, winograd->window.output[1] - position.x); x++) {
      float window = 0;
      for (int tap = 0; tap < 9; tap++) window += energies[(y + tap / 3) * side + x + tap % 3];
      // Zeros have no scale of their own, and are common, so they count as a pixel of ones.
      if ((window ? window : (float)winograd->channels) < least) return true;
    }
  return false;
}

static void transform_inputs(const winograd *winograd, const worker *self, range tiles) {
  float *inputs = (float *)(self->memory + winograd->inputs_at);
  bool *uneven = (bool *)(self->memory + winograd->uneven_at);
  for (int64_t t = 0; t < tiles.count; t++) {
    const corner position = corner_of(winograd, tiles.first + t);
    winograd_pixels pixels = {.to_next_tile = winograd->m * winograd->input.pitch};
    find_pixels(winograd, self, position, pixels.addresses);
    const float energy = winograd->isa->winograd->inputs(winograd->m, winograd->type, &pixels, winograd->channels,
                                                         inputs + t * winograd->tile_pitch, winograd->position_pitch);
    uneven[t] = winograd->type == STOKER_FLOAT32 && is_uneven(winograd, position, pixels.addresses, energy);
  }
}

static const float *weights_of(const winograd *winograd, const worker *self, range group) {
  return (float *)self->addresses[winograd->weights->id] + group.first * winograd->positions * winograd->depth;
}

// Only the transformed filters are kept. This gives the group's own, as the panels of a direct convolution.
static void recover_filters(const winograd *winograd, const worker *self, range group) {
  const multiply_kernels *kernels = winograd->isa->multiply;
  for (int64_t c = 0; c < group.count; c += kernels->panel)
    winograd->isa->winograd->recover_filters(winograd->m, weights_of(winograd, self, group) + c * winograd->depth,
                                             winograd->depth * group_width(winograd->isa, group.count),
                                             (float *)(self->memory + winograd->recovered_at) + 9 * c * winograd->depth,
                                             winograd->depth * panel_pitch(kernels, group.count - c));
}

static void convolve_directly(const winograd *winograd, const worker *self, corner position,
                              const winograd_tile *tile) {
  const multiply_kernels *kernels = winograd->isa->multiply;
  const void *pixels[36] = {0}, *runs[9 * 4];
  find_pixels(winograd, self, position, pixels);
  for (int64_t y = 0; y < tile->height; y++) {
    for (int64_t tap = 0; tap < 9; tap++)
      for (int64_t x = 0; x < tile->width; x++)
        runs[tap * tile->width + x] = pixels[(y + tap / 3) * (winograd->m + 2) + x + tap % 3];
    for (int64_t c = 0; c < tile->channels; c += kernels->panel)
      kernels->multiply[LANE_F32](
          &(strip){.rows = tile->width,
                   .columns = MIN(tile->channels - c, kernels->panel),
                   .taps = 9,
                   .depth = winograd->depth,
                   .a = runs,
                   .b = (float *)(self->memory + winograd->recovered_at) + 9 * c * winograd->depth,
                   .b_pitch = panel_pitch(kernels, tile->channels - c),
                   .to = outlet_from(tile->to, LANE_F32, y * tile->line, c)});
  }
}

static void multiply_pairs(const winograd *winograd, const strip *work) {
  const word_rows tiles = {(uint32_t *)work->a[0] + work->a_offset, winograd->tile_pitch, work->rows,
                           .depth = work->depth};
  winograd->isa->bytes->multiply[WORD_PAIRS](&(word_strip){.a = &tiles,
                                                           .b = work->b,
                                                           .columns = work->columns,
                                                           .out = work->to.out,
                                                           .out_pitch = work->to.out_pitch,
                                                           .ahead = work->ahead,
                                                           .ahead_bytes = work->ahead_bytes});
}

static span first_weights(const void *state, const worker *self, int64_t item) {
  const winograd *winograd = state;
  const range filters = part_of(&winograd->filters, item % winograd->filters.parts);
  return (span){(const char *)weights_of(winograd, self, filters),
                (size_t)(winograd->depth * panel_pitch(winograd->isa->multiply, filters.count)) * sizeof(float)};
}

// The weights are in the order of use, so each strip fetches what follows its own, and the last one fetches `then`.
static void multiply_positions(const winograd *winograd, const worker *self, int64_t tiles, range group, span then) {
  const multiply_kernels *kernels = winograd->isa->multiply;
  const float *weights = weights_of(winograd, self, group);
  float *products = (float *)(self->memory + winograd->products_at);
  const void *runs[MOST_TILES];
  for (int64_t t = 0; t < tiles; t++)
    runs[t] = (float *)(self->memory + winograd->inputs_at) + t * winograd->tile_pitch;
  strip work = {.rows = tiles,
                .taps = 1,
                .depth = winograd->depth,
                .a = runs,
                .to.out_pitch = winograd->positions * WINOGRAD_GROUP + 16};
  for (int position = 0; position < winograd->positions; position++, work.a_offset += winograd->position_pitch)
    for (int64_t c = 0; c < group.count; c += kernels->panel) {
      work.columns = work.b_pitch = panel_pitch(kernels, group.count - c);
      work.b = weights;
      work.to.out = products + position * WINOGRAD_GROUP + c;
      weights += winograd->depth * work.b_pitch;
      work.ahead = (const char *)weights;
      work.ahead_bytes = work.ahead - (const char *)work.b;
      if (then.size && position + 1 == winograd->positions && c + kernels->panel >= group.count)
        work.ahead = then.data, work.ahead_bytes = (int64_t)then.size;
      if (is_byte(winograd->type))
        multiply_pairs(winograd, &work);
      else
        kernels->multiply[LANE_F32](&work);
    }
}

// Takes the tiles that are side by side together, so that a formula sees longer rows.
static void transform_outputs(const winograd *winograd, const worker *self, range tiles, range group) {
  const int64_t height = winograd->window.output[0], width = winograd->window.output[1];
  const float *products = (float *)(self->memory + winograd->products_at);
  float *block = (float *)(self->memory + winograd->block_at);
  const bool *uneven = (bool *)(self->memory + winograd->uneven_at);
  if (memchr(uneven, true, (size_t)tiles.count)) recover_filters(winograd, self, group);
  for (int64_t t = 0; t < tiles.count;) {
    const corner position = corner_of(winograd, tiles.first + t);
    region line = region_of((range){(position.image * height + position.y) * width + position.x,
                                    MIN((tiles.count - t) * winograd->m, width - position.x)},
                            group);
    const outlet to = finish_outlet(&winograd->finish, self, line, block, group.count);
    winograd_tile tile = {.channels = group.count,
                          .height = MIN(winograd->m, height - position.y),
                          .line = winograd->finish.apart ? line.rows.count : width};
    for (int64_t x = 0; x < line.rows.count; x += winograd->m, t++) {
      tile.width = MIN(winograd->m, line.rows.count - x);
      tile.to = outlet_from(to, LANE_F32, x, 0);
      tile.to_next_tile = x + winograd->m < line.rows.count ? winograd->m * to.out_pitch : 0;
      if (uneven[t])
        convolve_directly(winograd, self, corner_of(winograd, tiles.first + t), &tile);
      else
        winograd->isa->winograd->outputs(winograd->m, is_byte(winograd->type),
                                         products + t * (winograd->positions * WINOGRAD_GROUP + 16), &tile);
    }
    for (int64_t y = 0; y < tile.height; y++, line.rows.first += width)
      finish_region(&winograd->finish, self, line, block + y * line.rows.count * group.count, group.count);
  }
}

static void run_winograd(const void *state, worker *self, int64_t item) {
  const winograd *winograd = state;
  const int64_t block = item / winograd->filters.parts;
  const range tiles = part_of(&winograd->tiles, block),
              filters = part_of(&winograd->filters, item % winograd->filters.parts);
  if (self->held != block) transform_inputs(winograd, self, tiles);
  self->held = block;
  const int64_t items = winograd->tiles.parts * winograd->filters.parts;
  const span then = ends_a_share(item, items, winograd->threads)
                        ? upcoming_weights(self, item, items, winograd->threads)
                        : first_weights(state, self, item + 1);
  for (int64_t k = 0; k < filters.count; k += WINOGRAD_GROUP) {
    const range group = {filters.first + k, MIN(filters.count - k, WINOGRAD_GROUP)};
    multiply_positions(winograd, self, tiles.count, group, k + group.count == filters.count ? then : (span){0});
    transform_outputs(winograd, self, tiles, group);
  }
}

void record_winograd(recorder *in, const kernel *chosen, stage *const *stages) {
  const stage *work = stages[0];
  const int m = chosen->settings[SETTING_VARIANT];
  const int64_t channels = size_of(in, work->operands.items->space.dims[1]),
                filters = size_of(in, work->epilogue.space.dims[1]);
  const view *input = plain_load(work->operands.items);
  const int64_t depth = is_byte(input->type) ? ceil_div(channels, 2) : channels;
  winograd *state = NEW(in->arena, winograd);
  *state = (winograd){.isa = in->isa,
                      .m = m,
                      .threads = in->threads,
                      .positions = (m + 2) * (m + 2),
                      .window = sliding_of(in, work),
                      .type = input->type,
                      .channels = channels,
                      .depth = depth,
                      .input = view_as_own_matrix(in, input, pixel_axes(4), 1),
                      .weights = packed_weights(chosen),
                      .zeros = NEW_ARRAY(in->arena, float, channels),
                      .finish = finish_of(in, work, pixel_axes(4), 1),
                      .tile_pitch = round_up(depth, 16)};
  state->tiles_down = ceil_div(state->window.output[0], m);
  state->tiles_across = ceil_div(state->window.output[1], m);
  const int64_t tiles = state->window.images * state->tiles_down * state->tiles_across;
  const int64_t fitting = INPUT_BYTES / (state->positions * depth * 4);
  state->tiles = partition_by_length(tiles, 1, MIN(MAX(fitting, FEWEST_TILES), MOST_TILES));
  const int64_t groups = state->tiles.parts < in->threads ? ceil_div(filters, WINOGRAD_GROUP) : 1;
  state->tiles = partition_for_threads(in, state->tiles, groups, 1);
  state->filters = partition_by_length(filters, WINOGRAD_GROUP,
                                       state->tiles.parts >= 4 * in->threads ? filters + WINOGRAD_GROUP : 1);

  const int64_t tallest = longest_part(&state->tiles);
  state->position_pitch = tallest * state->tile_pitch | 16;  // an odd number of cache lines
  state->inputs_at = reserve(in, state->positions * state->position_pitch, 4);
  state->products_at = reserve(in, tallest * (state->positions * WINOGRAD_GROUP + 16), 4);
  state->block_at = reserve(in, tallest * m * m * WINOGRAD_GROUP, 4);
  state->uneven_at = reserve(in, tallest, sizeof(bool));
  state->recovered_at = reserve(in, is_byte(input->type) ? 0 : 9 * depth * group_width(in->isa, filters), 4);
  add_job(in, run_winograd, state, state->tiles.parts * state->filters.parts,
          (double)tiles * state->positions * (double)(depth * filters) / (double)in->isa->multiply->lanes);
  announce_weights(in, first_weights);
}
