#include "cpu/band.h"

#include "cpu/routine.h"

enum { PIECE_ELEMENTS = 4096 };

// ---- Planning ----

band_depth band_depth_of(const stage *product, int64_t channels) {
  const stoker_type given = LAST(product->operands.items->terms).type;
  band_depth found = {.type = is_byte(given) ? given : STOKER_BFLOAT16, .taps = 1, .row_taps = 1, .run = channels};
  const int64_t chunk = BRGEMM_BYTES / type_size(found.type);
  if (product->op == OP_CONV) {
    const window *taps = &product->as.conv.window;
    const int64_t row = taps->size[1];
    found.folded = channels < chunk && taps->dilation[1] == 1 && ceil_div(row * channels, chunk) < row;
    found.row_taps = found.folded ? 1 : row;
    found.taps = taps->size[0] * found.row_taps;
    if (found.folded) found.run *= row;
  }
  found.chunks = ceil_div(found.run, chunk);
  return found;
}

static partition whole(int64_t total) { return (partition){total, 1, 1}; }

static band_axis single_tap_axis(int64_t length) {
  return (band_axis){.planes = 1, .input = length, .stride = 1, .dilation = 1, .outputs = whole(length)};
}

static band_axis window_axis(const sliding *window, int axis, int64_t taps) {
  const int64_t stride = window->stride[axis], dilation = window->dilation[axis];
  const int64_t halo = (taps - 1) * dilation / stride;
  const bool shared = (stride == 1 || dilation == 1) && 3 * halo <= window->output[axis];
  return (band_axis){.shared = shared,
                     .planes = shared ? MIN(taps, stride) : taps,
                     .halo = shared ? halo : 0,
                     .input = window->input[axis],
                     .stride = stride,
                     .dilation = dilation,
                     .before = window->before[axis],
                     .outputs = whole(window->output[axis])};
}

band band_of(recorder *in, const stage *product, int64_t channels) {
  const expression *x = product->operands.items;
  const int axis = product->op == OP_CONV ? 1 : x->space.rank - 1;
  const axis_list pixels = list_axes(axes_between(0, x->space.rank) & ~AXIS(axis));
  band fresh = {.isa = in->isa,
                .depth = band_depth_of(product, channels),
                .channels = channels,
                .images = 1,
                .down = single_tap_axis(1),
                .across = single_tap_axis(count_along(in, &x->space, ~AXIS(axis)))};
  if (plain_load(x) && plain_load(x)->type == fresh.depth.type)
    fresh.input = view_as_own_matrix(in, plain_load(x), pixels, axis);
  if (!fresh.input.buffer) {
    fresh.computed = formula_compile(in, x, pixels, list_axes(AXIS(axis)), lane_of(fresh.depth.type));
    fresh.narrow = find_cast(in->isa, lane_type(lane_of(fresh.depth.type)), fresh.depth.type);
  }
  if (product->op != OP_CONV) return fresh;

  const sliding window = sliding_of(in, product);
  if (conv_is_pointwise(&product->as) && !memcmp(window.input, window.output, sizeof window.input)) return fresh;
  fresh.images = window.images;
  fresh.down = window_axis(&window, 0, window.size[0]);
  fresh.across = window_axis(&window, 1, fresh.depth.row_taps);
  return fresh;
}

static int64_t extent(const band_axis *axis) { return longest_part(&axis->outputs) + axis->halo; }

// An odd number of cache lines, so that the chunks of a pixel fall in different sets.
static int64_t chunk_bytes(const band *band) {
  return size_mul(size_mul(extent(&band->down), extent(&band->across)) | 1, BRGEMM_BYTES);
}

int64_t band_bytes(const band *band) {
  return size_mul(band->down.planes * band->across.planes * band->depth.chunks, chunk_bytes(band));
}

static int64_t plane_of(const band_axis *axis, int64_t tap) { return axis->shared ? tap % axis->stride : tap; }
static int64_t shift_of(const band_axis *axis, int64_t tap) {
  return axis->shared ? tap * axis->dilation / axis->stride : 0;
}

static int64_t plane_offset(const band *band, int64_t down, int64_t across) {
  return (down * band->across.planes + across) * band->depth.chunks * band->chunk_bytes;
}

// The input pixels under some positions of a folded band.
static int64_t folded_width(const band *band, int64_t positions) {
  return (positions - 1) * band->across.stride + band->depth.run / band->channels;
}

void band_reserve(recorder *in, band *band) {
  band->pitch = extent(&band->across);
  band->chunk_bytes = chunk_bytes(band);
  int64_t *offset = NEW_ARRAY(in->arena, int64_t, band->depth.chunks * band->depth.taps);
  band->offsets = offset;
  const int64_t row = band->depth.row_taps;
  for (int64_t chunk = 0; chunk < band->depth.chunks; chunk++)
    for (int64_t tap = 0; tap < band->depth.taps; tap++)
      *offset++ = plane_offset(band, plane_of(&band->down, tap / row), plane_of(&band->across, tap % row)) +
                  chunk * band->chunk_bytes +
                  (shift_of(&band->down, tap / row) * band->pitch + shift_of(&band->across, tap % row)) * BRGEMM_BYTES;

  band->piece = band->depth.folded ? folded_width(band, band->pitch) : MAX(PIECE_ELEMENTS / band->channels, 1);
  const int64_t elements = size_mul(band->piece, band->channels);
  band->band_at = reserve(in, size_add(band_bytes(band), BRGEMM_ROWS * BRGEMM_BYTES), 1);
  band->wide_at = reserve(in, band->computed ? elements : 0, 4);
  band->narrow_at = reserve(in, elements, type_size(band->depth.type));
}

band_block band_block_at(const band *band, int64_t index) {
  const int64_t across = band->across.outputs.parts, down = band->down.outputs.parts;
  return (band_block){index / across / down, part_of(&band->down.outputs, index / across % down),
                      part_of(&band->across.outputs, index % across)};
}

// ---- Filling ----

// The input under a plane's position for an output.
static int64_t input_under(const band_axis *axis, int64_t plane, int64_t output) {
  return output * axis->stride + plane * axis->dilation - axis->before;
}

// Which of `count` inputs from `first` on, `step` apart, are not padding.
static range within(int64_t first, int64_t step, int64_t count, int64_t size) {
  const int64_t low = first < 0 ? MIN(ceil_div(-first, step), count) : 0;
  const int64_t high = first < size ? MIN(ceil_div(size - first, step), count) : 0;
  return (range){low, MAX(high - low, 0)};
}

// Makes a region of the input, of at most band->piece rows, dense at `to`.
static void read_pixels(const band *band, const worker *self, region from, char *to) {
  const int64_t size = type_size(band->depth.type), count = from.columns.count;
  if (band->computed) {
    void *wide = self->memory + band->wide_at;
    formula_run(band->computed, self, from, wide, count);
    call_binary(band->narrow, to, wide, wide, from.rows.count * count);
    return;
  }
  const grid source = {element_at(&band->input, self, size, from.rows.first, from.columns.first),
                       band->input.pitch * from.row_step, 1};
  copy_grid(band->isa, size, (grid){to, count, 1}, source, from.rows.count, count);
}

static void put_positions(const band *band, char *to, const char *from, int64_t step, int64_t count) {
  const int64_t size = type_size(band->depth.type);
  band->isa->movement->split_rows(to, band->chunk_bytes, from, step * size, count, band->depth.run * size);
}

static void clear_positions(const band *band, char *to, int64_t count) {
  for (int64_t chunk = 0; count && chunk < band->depth.chunks; chunk++)
    memset(to + chunk * band->chunk_bytes, 0, (size_t)count * BRGEMM_BYTES);
}

// A line of a plane: `count` positions, the first of which is at `x` in the input's line that starts at row `start`.
typedef struct band_line {
  int64_t start, x, count;
  range channels;
  char *to;
} band_line;

static void fill_line(const band *band, const worker *self, band_line line) {
  const int64_t step = band->across.stride;
  const range real = within(line.x, step, line.count, band->across.input);
  const int64_t end = real.first + real.count;
  clear_positions(band, line.to, real.first);
  clear_positions(band, line.to + end * BRGEMM_BYTES, line.count - end);
  for (int64_t i = real.first, count; i < end; i += count) {
    const int64_t row = line.start + line.x + i * step;
    count = band->computed ? MIN(end - i, band->piece) : end - i;
    char *from = band->computed ? self->memory + band->narrow_at
                                : element_at(&band->input, self, type_size(band->depth.type), row, line.channels.first);
    if (band->computed) read_pixels(band, self, (region){{row, count}, line.channels, step}, from);
    put_positions(band, line.to + i * BRGEMM_BYTES, from, band->computed ? band->channels : band->input.pitch * step,
                  count);
  }
}

static void fill_folded_line(const band *band, const worker *self, band_line line) {
  const int64_t width = folded_width(band, line.count), pixel = band->channels * type_size(band->depth.type);
  const range real = within(line.x, 1, width, band->across.input);
  char *padded = self->memory + band->narrow_at;
  if (real.count < width) memset(padded, 0, (size_t)(width * pixel));
  if (real.count)
    read_pixels(band, self, region_of((range){line.start + line.x + real.first, real.count}, line.channels),
                padded + real.first * pixel);
  put_positions(band, line.to, padded, band->across.stride * band->channels, line.count);
}

void band_fill(const band *band, const worker *self, band_block block, int64_t group) {
  char *const start = self->memory + band->band_at;
  band_line line = {.count = block.pixels.count + band->across.halo,
                    .channels = {group * band->channels, band->channels}};
  for (int64_t i = 0; i < block.lines.count + band->down.halo; i++)
    for (int64_t down = 0; down < band->down.planes; down++)
      for (int64_t across = 0; across < band->across.planes; across++) {
        const int64_t y = input_under(&band->down, down, block.lines.first + i);
        line.start = (block.image * band->down.input + y) * band->across.input;
        line.x = input_under(&band->across, across, block.pixels.first);
        line.to = start + plane_offset(band, down, across) + i * band->pitch * BRGEMM_BYTES;
        if (y < 0 || y >= band->down.input)
          clear_positions(band, line.to, line.count);
        else
          (band->depth.folded ? fill_folded_line : fill_line)(band, self, line);
      }
}
