// Pools and depthwise convolutions of an image that lies a plane at a time, as a model's input does. They cost less
// than it would to bring its channels together.
//
// A tile of a plane is copied with its padding. Each line is split into as many phases as the stride has, so that every
// tap is only an offset into the copy.
#include <math.h>

#include "cpu/routine.h"
#include "cpu/sliding.h"

enum { TILE_PIXELS = 4096, PLANES_IN_A_LINE = 16, LONGEST_STRIDE = 4, LONG_LINE = 14, VECTOR_SLACK = 16 };
enum { PASS_TAPS = 2 };  // what a second pass costs

typedef struct planar {
  const instruction_set *isa;
  sliding window;
  combiner combiner;  // the sum, for a convolution
  matrix input;       // its first plane
  int64_t channels, image_step, channel_step;
  const formula *weights, *epilogue;
  const float *ones;  // in place of weights
  int32_t *offsets;
  int32_t *line_offsets;  // if it pools down the lines first, and then along them
  partition planes, lines, pixels;
  int64_t phase_step, pitch;  // of the copy
  int64_t together;           // the planes that go to the epilogue at once
  int64_t copy_at, pooled_at, results_at, weights_at, shares_at;
} planar;

bool planar_suits(op op, const attributes *as, const shape *input, const shape *result) {
  if (input->rank != 4 || result->dims[3]->high < MIN(LONG_LINE, input->dims[1]->low)) return false;
  const window *window = op == OP_CONV ? &as->conv.window : &as->pool.window;
  const double area =
      (double)window->size[0] * (double)window->dilation[0] * (double)window->size[1] * (double)window->dilation[1];
  if (MAX(window->stride[0], window->stride[1]) > LONGEST_STRIDE || area > TILE_PIXELS) return false;
  if (op == OP_POOL)
    return as->pool.combiner == COMBINE_MAX || as->pool.combiner == COMBINE_MEAN || as->pool.combiner == COMBINE_SUM;
  return !as->conv.transposed && dim_is(input->dims[1], as->conv.groups) && dim_is(result->dims[1], as->conv.groups);
}

bool planar_applies(const stage *stage) {
  const view *image = plain_load(stage->operands.items);
  return image && image->buffer && image->type == STOKER_FLOAT32 && stage->result_type == STOKER_FLOAT32 &&
         planar_suits(stage->op, &stage->as, &image->shape, &stage->epilogue.space) && dim_is(image->strides[3], 1);
}

// The input positions that some outputs' windows span, padding included.
static range span_of(const sliding *window, int axis, range outputs) {
  return (range){outputs.first * window->stride[axis] - window->before[axis],
                 (outputs.count - 1) * window->stride[axis] + (window->size[axis] - 1) * window->dilation[axis] + 1};
}

// Which of first, first + step and so on, counted from 0, lie inside an axis of that length.
static range part_inside(range positions, int64_t step, int64_t length) {
  const int64_t first = positions.first < 0 ? ceil_div(-positions.first, step) : 0;
  const int64_t end = positions.first < length ? MIN(ceil_div(length - positions.first, step), positions.count) : 0;
  return (range){first, MAX(end - first, 0)};
}

static void copy_tile(const planar *work, const worker *self, int64_t plane, range lines, range pixels) {
  const sliding *window = &work->window;
  const range down = span_of(window, 0, lines), across = span_of(window, 1, pixels),
              rows = part_inside(down, 1, window->input[0]);
  const int64_t stride = window->stride[1];
  const int64_t start = plane / work->channels * work->image_step + plane % work->channels * work->channel_step;
  const range inside = part_inside(across, 1, window->input[1]);
  if (stride == 2 && rows.count && inside.count) {
    row_set phases[2];
    for (int64_t i = 0, pixel = inside.first; i < 2; i++, pixel++)
      phases[i] = (row_set){
          self->memory + work->copy_at + 4 * (rows.first * work->pitch + pixel % 2 * work->phase_step + pixel / 2),
          4 * work->pitch};
    char *from = matrix_at(&work->input, self, LANE_F32, down.first + rows.first, start + across.first + inside.first);
    work->isa->planes->split_phases(phases[0], phases[1], (row_set){from, 4 * work->input.pitch}, rows.count,
                                    inside.count);
    return;
  }
  for (int64_t phase = 0; rows.count && phase < MIN(stride, across.count); phase++) {
    const range columns =
        part_inside((range){across.first + phase, ceil_div(across.count - phase, stride)}, stride, window->input[1]);
    if (!columns.count) continue;
    float *to =
        (float *)(self->memory + work->copy_at) + rows.first * work->pitch + phase * work->phase_step + columns.first;
    void *from = matrix_at(&work->input, self, LANE_F32, down.first + rows.first,
                           start + across.first + phase + columns.first * stride);
    copy_grid(work->isa, 4, (grid){to, work->pitch, 1}, (grid){from, work->input.pitch, stride}, rows.count,
              columns.count);
  }
}

// One over the number of taps along an axis that meet no padding, for each of some outputs.
static void find_shares(const sliding *window, int axis, range outputs, float *shares) {
  for (int64_t i = 0; i < outputs.count; i++) {
    const range span = span_of(window, axis, (range){outputs.first + i, 1}), taps = {span.first, window->size[axis]};
    const bool whole = span.first >= 0 && span.first + span.count <= window->input[axis];
    shares[i] =
        1 / (float)(whole ? taps.count : MAX(part_inside(taps, window->dilation[axis], window->input[axis]).count, 1));
  }
}

static void run_plane(const planar *work, const worker *self, int64_t plane, range lines, range pixels, float *out) {
  const sliding *window = &work->window;
  const float *weights = work->ones;
  if (work->weights) {
    weights = (float *)(self->memory + work->weights_at);
    formula_run(work->weights, self, region_of((range){plane % work->channels, 1}, (range){0, window->taps}),
                (float *)weights, 0);
  }
  copy_tile(work, self, plane, lines, pixels);
  plane_window whole = {(float *)(self->memory + work->copy_at),
                        work->offsets,
                        weights,
                        out,
                        window->stride[0] * work->pitch,
                        window->taps,
                        lines.count,
                        pixels.count,
                        work->combiner == COMBINE_MEAN ? (float *)(self->memory + work->shares_at) : NULL};
  if (work->line_offsets) {
    float *pooled = (float *)(self->memory + work->pooled_at);
    work->isa->planes->slide(&(plane_window){whole.input, work->line_offsets, weights, pooled, whole.line_step,
                                             window->size[0], lines.count, work->pitch, NULL});
    whole.input = pooled, whole.line_step = work->pitch, whole.taps = window->size[1];
  }
  work->isa->planes->slide(&whole);
}

static void run_planar(const void *state, worker *self, int64_t item) {
  const planar *work = state;
  const int64_t tiles = work->lines.parts * work->pixels.parts, tile = item % tiles;
  const range planes = part_of(&work->planes, item / tiles);
  const range lines = part_of(&work->lines, tile / work->pixels.parts),
              pixels = part_of(&work->pixels, tile % work->pixels.parts);
  // The padding is the same for every plane, and no copy touches it.
  if (self->held != tile) {
    float *shares = (float *)(self->memory + work->shares_at);
    fill_elements(work->isa, STOKER_FLOAT32, self->memory + work->copy_at,
                  span_of(&work->window, 0, lines).count * work->pitch + VECTOR_SLACK,
                  (scalar){.f = work->combiner == COMBINE_MAX ? -INFINITY : 0});
    if (work->combiner == COMBINE_MEAN)
      find_shares(&work->window, 1, pixels, shares), find_shares(&work->window, 0, lines, shares + pixels.count);
    self->held = tile;
  }
  const range flat = {lines.first * work->window.width + pixels.first, lines.count * pixels.count};
  char *block = self->memory + work->results_at;
  for (int64_t done = 0; done < planes.count; done += work->together) {
    const region where = region_of((range){planes.first + done, MIN(work->together, planes.count - done)}, flat);
    const row_set results = formula_destination(work->epilogue, self, where, block);
    for (int64_t i = 0; i < where.rows.count; i++)
      run_plane(work, self, where.rows.first + i, lines, pixels, row_of(results, i));
    formula_write(work->epilogue, self, where, results, block);
  }
}

// A tile is whole lines or a part of one. An epilogue that transposes needs many planes at once, and so small tiles.
static void cut_tiles(recorder *in, planar *work) {
  const sliding *window = &work->window;
  const int64_t abreast = formula_is_tall(work->epilogue) ? PLANES_IN_A_LINE : 1;
  const int64_t most = abreast > 1 ? TILE_PIXELS / 8 : TILE_PIXELS / (window->stride[0] * window->stride[1]);
  work->pixels = partition_by_length(window->width, 16, MAX(most, TILE_PIXELS / 4));
  const int64_t width = longest_part(&work->pixels);
  work->lines = partition_by_length(window->output[0], 1, work->pixels.parts > 1 ? 1 : MAX(most / width, 4));
  const int64_t height = longest_part(&work->lines);
  work->together = MAX(abreast, TILE_PIXELS / (width * height));
  work->planes = partition_by_length(window->images * work->channels, abreast, MAX(work->together, PLANES_IN_A_LINE));
  work->planes = partition_for_threads(in, work->planes, work->lines.parts * work->pixels.parts, 2);

  work->phase_step = ceil_div(span_of(window, 1, (range){0, width}).count, window->stride[1]);
  work->pitch = round_up(work->phase_step * window->stride[1], 16);
  work->copy_at = reserve(in, span_of(window, 0, (range){0, height}).count * work->pitch + VECTOR_SLACK, 4);
  work->pooled_at = reserve(in, height * work->pitch + VECTOR_SLACK, 4);
  work->results_at = reserve(in, work->together * width * height, 4);
  work->weights_at = reserve(in, window->taps, 4);
  work->shares_at = reserve(in, width + height, 4);
}

void record_planar(recorder *in, const kernel *chosen, stage *const *stages) {
  (void)chosen;
  const stage *source = stages[0];
  const view *image = plain_load(source->operands.items);
  const axis_list planes = list_axes(AXIS(0) | AXIS(1)), pixels = list_axes(AXIS(2) | AXIS(3));
  planar *work = NEW(in->arena, planar);
  *work = (planar){in->isa,
                   sliding_of(in, source),
                   source->op == OP_POOL ? source->as.pool.combiner : COMBINE_SUM,
                   .input = {image->buffer, size_of(in, image->offset), size_of(in, image->strides[2])},
                   .channels = size_of(in, image->shape.dims[1]),
                   .image_step = size_of(in, image->strides[0]),
                   .channel_step = size_of(in, image->strides[1]),
                   .epilogue = formula_compile(in, &source->epilogue, planes, pixels, LANE_F32)};
  const sliding *window = &work->window;
  if (source->op == OP_CONV) work->weights = formula_compile(in, &source->operands.items[1], planes, pixels, LANE_F32);
  cut_tiles(in, work);

  float *ones = NEW_ARRAY(in->arena, float, window->taps);
  work->offsets = NEW_ARRAY(in->arena, int32_t, window->taps);
  for (int64_t tap = 0; tap < window->taps; tap++) {
    const int64_t line = tap / window->size[1] * window->dilation[0],
                  pixel = tap % window->size[1] * window->dilation[1];
    work->offsets[tap] =
        (int32_t)(line * work->pitch + pixel % window->stride[1] * work->phase_step + pixel / window->stride[1]);
    ones[tap] = 1;
  }
  if (source->op == OP_POOL && window->size[0] * window->stride[1] + window->size[1] + PASS_TAPS < window->taps) {
    work->line_offsets = NEW_ARRAY(in->arena, int32_t, window->size[0]);
    for (int64_t line = 0; line < window->size[0]; line++)
      work->line_offsets[line] = work->offsets[line * window->size[1]];
  }
  work->ones = work->combiner == COMBINE_MAX ? NULL : ones;
  add_job(in, run_planar, work, work->planes.parts * work->lines.parts * work->pixels.parts,
          (double)count_along(in, &source->epilogue.space, ~0u) * (double)(window->taps + 8) / 8);
}
