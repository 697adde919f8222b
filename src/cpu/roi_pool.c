// Pools over regions: each bin of each box visits its own pixels, for many channels at once.
#include "cpu/routine.h"
#include "graph/reference.h"
#include "graph/roi.h"

enum { CHANNELS_AT_ONCE = 256, TOTALS = 4096 };

typedef struct roi_pooling {
  roi_rule rule;
  const formula *image, *boxes, *owners, *epilogue;
  matrix pixels;  // the image, if it can be read where it lies
  int64_t images, sizes[2], bins[2];
  partition channels;
  int64_t corners_at, totals_at, bins_at[2], taps_at[2];
} roi_pooling;

// A bin along one axis, with its samples.
typedef struct sampled_bin {
  roi_bin bin;
  const roi_taps *taps;
} sampled_bin;

// Some channels of one box.
typedef struct patch {
  const roi_pooling *pooling;
  const worker *self;
  int64_t image;
  range channels;
  float box[4];
  const sampled_bin *along[2];
} patch;

static const float *read_pixel(const patch *in, int64_t row, int64_t column, int corner) {
  const roi_pooling *pooling = in->pooling;
  const int64_t pixel = (in->image * pooling->sizes[0] + row) * pooling->sizes[1] + column;
  if (pooling->pixels.buffer) return matrix_at(&pooling->pixels, in->self, LANE_F32, pixel, in->channels.first);
  float *copy = (float *)(in->self->memory + pooling->corners_at) + (ptrdiff_t)corner * CHANNELS_AT_ONCE;
  formula_run(pooling->image, in->self, region_of((range){pixel, 1}, in->channels), copy, 0);
  return copy;
}

static inline float larger(float a, float b) { return ((a > b) | (a != a)) ? a : b; }

static void fill(float *totals, int64_t count, float number) {
  for (int64_t c = 0; c < count; c++) totals[c] = number;
}

static void take_largest_pixels(const patch *in, const int64_t *bin, float *restrict totals) {
  const roi_pooling *pooling = in->pooling;
  int64_t bounds[2][2];
  for (int i = 0; i < 4; i++)
    bounds[i / 2][i % 2] = roi_pixel_bound(in->box[i / 2], in->box[2 + i / 2], bin[i / 2], pooling->bins[i / 2],
                                           pooling->sizes[i / 2], i % 2);
  const int64_t count = in->channels.count;
  fill(totals, count, bounds[0][0] < bounds[0][1] && bounds[1][0] < bounds[1][1] ? -INFINITY : 0);
  for (int64_t row = bounds[0][0]; row < bounds[0][1]; row++)
    for (int64_t column = bounds[1][0]; column < bounds[1][1]; column++) {
      const float *x = read_pixel(in, row, column, 0);
      for (int64_t c = 0; c < count; c++) totals[c] = larger(totals[c], x[c]);
    }
}

static void take_sample(const patch *in, const roi_taps *rows, const roi_taps *columns, float *restrict totals) {
  const roi_method method = in->pooling->rule.method;
  const int64_t count = in->channels.count;
  if (!rows->inside || !columns->inside) {
    for (int64_t c = 0; method != ROI_MEAN && c < count; c++) totals[c] = larger(totals[c], 0);
    return;
  }
  const float *x[4];
  float w[4];
  for (int i = 0; i < 4; i++) {
    x[i] = read_pixel(in, rows->index[i / 2], columns->index[i % 2], i);
    w[i] = rows->weight[i / 2] * columns->weight[i % 2];
  }
  if (method == ROI_MEAN) {
    for (int64_t c = 0; c < count; c++) totals[c] += w[0] * x[0][c] + w[1] * x[1][c] + w[2] * x[2][c] + w[3] * x[3][c];
  } else if (method == ROI_MAX_SAMPLE) {
    for (int64_t c = 0; c < count; c++)
      totals[c] = larger(totals[c], w[0] * x[0][c] + w[1] * x[1][c] + w[2] * x[2][c] + w[3] * x[3][c]);
  } else {
    for (int i = 0; i < 4; i++)
      for (int64_t c = 0; c < count; c++) totals[c] = larger(totals[c], w[i] * x[i][c]);
  }
}

static const sampled_bin *place_samples(const patch *in, int axis) {
  const roi_pooling *pooling = in->pooling;
  sampled_bin *bins = (sampled_bin *)(in->self->memory + pooling->bins_at[axis]);
  roi_taps *next = (roi_taps *)(in->self->memory + pooling->taps_at[axis]);
  const int64_t count = pooling->bins[axis], length = pooling->sizes[axis];
  for (int64_t i = 0; i < count; i++) {
    bins[i] = (sampled_bin){roi_sampled_bin(&pooling->rule, in->box[axis], in->box[2 + axis], i, count, length), next};
    for (int64_t sample = 0; sample < bins[i].bin.count; sample++) *next++ = roi_sample(&bins[i].bin, sample, length);
  }
  return bins;
}

static void take_samples(const patch *in, const int64_t *bin, float *totals) {
  const sampled_bin *rows = &in->along[0][bin[0]], *columns = &in->along[1][bin[1]];
  const bool averages = in->pooling->rule.method == ROI_MEAN, empty = !rows->bin.count || !columns->bin.count;
  const bool skips = (float)rows->bin.count < rows->bin.samples || (float)columns->bin.count < columns->bin.samples;
  fill(totals, in->channels.count, averages || empty || skips ? 0 : -INFINITY);
  for (int64_t y = 0; y < rows->bin.count; y++)
    for (int64_t x = 0; x < columns->bin.count; x++) take_sample(in, &rows->taps[y], &columns->taps[x], totals);
  const float share = averages && !empty ? 1 / (rows->bin.samples * columns->bin.samples) : 1;
  for (int64_t c = 0; c < in->channels.count; c++) totals[c] *= share;
}

static void run_roi_pool(const void *state, worker *self, int64_t item) {
  const roi_pooling *pooling = state;
  const range box = {item / pooling->channels.parts, 1};
  patch in = {pooling, self, .channels = part_of(&pooling->channels, item % pooling->channels.parts)};
  formula_run(pooling->boxes, self, region_of(box, (range){0, 4}), in.box, 0);
  formula_run(pooling->owners, self, region_of(box, (range){0, 1}), &in.image, 0);
  if (!resolve_index(self, &in.image, pooling->images)) return;

  const bool samples = pooling->rule.method != ROI_MAX_PIXEL;
  for (int axis = 0; samples && axis < 2; axis++) in.along[axis] = place_samples(&in, axis);

  float *totals = (float *)(self->memory + pooling->totals_at);
  const int64_t bins = pooling->bins[0] * pooling->bins[1], at_once = TOTALS / in.channels.count;
  int64_t bin[2] = {0};
  for (int64_t first = 0; first < bins; first += at_once) {
    const range some = {box.first * bins + first, MIN(at_once, bins - first)};
    for (int64_t i = 0; i < some.count; i++, next_position(bin, pooling->bins, 2))
      (samples ? take_samples : take_largest_pixels)(&in, bin, totals + i * in.channels.count);
    formula_run(pooling->epilogue, self, region_of(some, in.channels), totals, in.channels.count);
  }
}

void record_roi_pool(recorder *in, const kernel *chosen, stage *const *stages) {
  (void)chosen;
  const stage *work = stages[0];
  const expression *x = work->operands.items;
  const shape *result = &work->epilogue.space;
  const axis_list pixels = list_axes(AXIS(0) | AXIS(2) | AXIS(3)), first = list_axes(AXIS(0)),
                  second = list_axes(AXIS(1));
  roi_pooling *state = NEW(in->arena, roi_pooling);
  *state = (roi_pooling){.rule = work->as.roi,
                         .image = formula_compile(in, x, pixels, second, LANE_F32),
                         .boxes = formula_compile(in, &x[1], first, second, LANE_F32),
                         .owners = formula_compile(in, &x[2], first, list_axes(0), LANE_I64),
                         .epilogue = formula_compile(in, &work->epilogue, pixels, second, LANE_F32),
                         .pixels = plain_load(x) ? view_as_matrix(in, plain_load(x), LANE_F32, pixels, 1) : (matrix){0},
                         .images = size_of(in, x->space.dims[0]),
                         .sizes = {size_of(in, x->space.dims[2]), size_of(in, x->space.dims[3])},
                         .bins = {size_of(in, result->dims[2]), size_of(in, result->dims[3])},
                         .channels = partition_by_length(size_of(in, result->dims[1]), 16, CHANNELS_AT_ONCE)};
  state->corners_at = reserve(in, 4 * (int64_t)CHANNELS_AT_ONCE, sizeof(float));
  state->totals_at = reserve(in, TOTALS, sizeof(float));
  for (int axis = 0; axis < 2; axis++) {
    const int64_t samples = state->rule.samples ? state->rule.samples : roi_most_samples(state->sizes[axis]);
    state->bins_at[axis] = reserve(in, state->bins[axis], sizeof(sampled_bin));
    state->taps_at[axis] = reserve(in, size_mul(state->bins[axis], samples), sizeof(roi_taps));
  }
  add_job(in, run_roi_pool, state, size_of(in, result->dims[0]) * state->channels.parts,
          6 * (double)count_along(in, result, ~0u));
}
