#include "passes/quantize/weight_codes.h"

#include <float.h>
#include <math.h>

#include "graph/build.h"

// Agrees with scalar_store for a number in range, which is too slow for a model's worth of weights.
static uint8_t encode_byte(stoker_type type, float number) {
  enum { REBIAS = (127 - 7) << 23, DROPPED = 20 };
  const float rounder = 0x1.8p23f;  // a sum with it keeps the nearest whole number in its last bits
  const bool integer = type == STOKER_INT8, subnormal = fabsf(number) < 0x1p-6f;
  const float shifted = integer ? number + rounder : subnormal ? fabsf(number) * 0x1p9f + rounder : fabsf(number);
  uint32_t bits;
  memcpy(&bits, &shifted, sizeof bits);
  if (!integer && !subnormal) bits = (bits - REBIAS + (1u << (DROPPED - 1)) - 1 + (bits >> DROPPED & 1)) >> DROPPED;
  return (uint8_t)(!integer && number < 0 ? bits | 0x80 : bits);
}

// Neighbouring pixels are much alike, so what a window's rounding errors do to the result is mostly their sum. This
// brings that within half a step, by rounding the other way those weights that were nearest to it.
static void cancel_rounding(int8_t *codes, const float *exact, int64_t count) {
  float excess = 0;
  for (int64_t i = 0; i < count; i++) excess += (float)codes[i] - exact[i];
  for (const int sign = excess > 0 ? 1 : -1; excess * (float)sign > 0.5f; excess -= (float)sign) {
    int64_t chosen = -1;
    float largest = 0;
    for (int64_t i = 0; i < count; i++) {
      const float error = ((float)codes[i] - exact[i]) * (float)sign;
      if (error > largest && codes[i] != -sign * INT8_MAX) largest = error, chosen = i;
    }
    if (chosen < 0) return;
    codes[chosen] = (int8_t)(codes[chosen] - sign);
  }
}

// The weights as a matrix. With filters first, a row is a filter; with filters last, it is a channel.
typedef struct weight_matrix {
  int64_t type, filters_first, rows, columns, channels, taps, group_filters;
} weight_matrix;

enum { PART_FILTERS = 64 };

// Some columns of a row, times their channels' factors.
static void read_row(const pack_job *job, int64_t row, int64_t first, int64_t count, float *to) {
  const weight_matrix *in = job->settings;
  const float *factors = (const float *)job->others[0].data;
  memcpy(to, job->from.data + (row * in->columns + first) * (int64_t)sizeof *to, (size_t)count * sizeof *to);
  if (!in->filters_first) {
    for (int64_t i = 0; i < count; i++) to[i] *= factors[row];
    return;
  }
  factors += row / in->group_filters * in->channels;
  for (int64_t channel = 0; channel < in->channels; channel++)
    for (int64_t tap = 0; tap < in->taps; tap++) *to++ *= factors[channel];
}

static void find_scales(const pack_job *job, int64_t part, arena *scratch) {
  const weight_matrix *in = job->settings;
  const int64_t first = part * PART_FILTERS,
                count = MIN((in->filters_first ? in->rows : in->columns) - first, PART_FILTERS);
  float *largest = (float *)job->to + first, *row = NEW_ARRAY(scratch, float, in->filters_first ? in->columns : count);
  for (int64_t filter = 0; in->filters_first && filter < count; filter++) {
    read_row(job, first + filter, 0, in->columns, row);
    float found = 0;
    for (int64_t i = 0; i < in->columns; i++) found = MAX(found, fabsf(row[i]));
    largest[filter] = found;
  }
  for (int64_t channel = 0; !in->filters_first && channel < in->rows; channel++) {
    read_row(job, channel, first, count, row);
    for (int64_t i = 0; i < count; i++) largest[i] = MAX(largest[i], fabsf(row[i]));
  }
  const float largest_code = in->type == STOKER_INT8 ? INT8_MAX : (float)type_largest((stoker_type)in->type);
  for (int64_t i = 0; i < count; i++) largest[i] = MAX(largest[i] / largest_code, FLT_MIN);
}

static void encode_row(const pack_job *job, int64_t row, arena *scratch) {
  const weight_matrix *in = job->settings;
  const float *scales = (const float *)job->others[1].data;
  float *exact = arena_bytes(scratch, (size_t)in->columns * sizeof *exact);
  uint8_t *codes = (uint8_t *)job->to + row * in->columns;
  read_row(job, row, 0, in->columns, exact);
  for (int64_t i = 0; i < in->columns; i++)
    codes[i] = encode_byte(job->type, exact[i] /= scales[in->filters_first ? row : i]);
  for (int64_t i = 0; job->type == STOKER_INT8 && in->taps > 1 && i < in->columns; i += in->taps)
    cancel_rounding((int8_t *)codes + i, exact + i, in->taps);
}

const packer filter_scales_packer = {"filter scales", find_scales, .needs_dense = true};
const packer filter_codes_packer = {"filter codes", encode_row, .needs_dense = true};

value *weights_quantize(graph *g, value *weights, quantizing how, value **scales) {
  const dim count = dim_of(weights, how.filter_axis);
  const int64_t filters = count->value, depth = ir_count(g, weights)->value / filters;
  const int64_t channels = how.filter_axis ? depth : dim_of(weights, 1)->value;
  const weight_matrix in = {how.type,
                            !how.filter_axis,
                            how.filter_axis ? depth : filters,
                            how.filter_axis ? filters : depth,
                            channels,
                            depth / channels,
                            filters / how.groups};
  const int64_t factors = channels * how.groups;
  const float *kept = arena_copy(g->module->arena, how.channel_factors, (size_t)factors * sizeof *kept);
  value *inputs[3] = {weights, ir_constant(g, STOKER_FLOAT32, SHAPE(ir_dim(g, factors)), kept)};
  inputs[2] = *scales = ir_pack(g, PACKING(filter_scales_packer, in, ceil_div(filters, PART_FILTERS)),
                                tensor_type(STOKER_FLOAT32, SHAPE(count)), inputs, 2);
  return ir_pack(g, PACKING(filter_codes_packer, in, in.rows), tensor_type(how.type, shape_of(weights)), inputs, 3);
}

int quantized_filter_axis(const recipe *x) {
  if (x->kind != RECIPE_PACK ||
      (x->packing.packer != &filter_scales_packer && x->packing.packer != &filter_codes_packer))
    return -1;
  const weight_matrix *in = x->packing.settings;
  return in->type != STOKER_INT8 ? -1 : in->filters_first ? 0 : x->inputs.items[0]->result.rank - 1;
}

// ---- Sums ----

typedef struct summing {
  int64_t axes, factor;
} summing;

static void sum_codes(const pack_job *job, int64_t part, arena *scratch) {
  (void)part, (void)scratch;
  const summing *how = job->settings;
  const int last = job->from.rank - 1;
  int64_t strides[MAX_RANK] = {0}, position[MAX_RANK] = {0}, count = 1;
  for (int axis = last; axis >= 0; axis--) {
    strides[axis] = HAS_AXIS(how->axes, axis) ? 0 : count;
    count *= HAS_AXIS(how->axes, axis) ? 1 : job->from.sizes[axis];
  }
  // The last axes are one run, if all of them are summed or none is.
  int outer = last;
  int64_t length = job->from.sizes[last];
  while (outer && HAS_AXIS(how->axes, outer - 1) == HAS_AXIS(how->axes, last)) length *= job->from.sizes[--outer];
  const int8_t *next = (const int8_t *)job->from.data;
  do {
    int32_t *sums = job->to;
    for (int axis = 0; axis < outer; axis++) sums += position[axis] * strides[axis];
    int32_t total = 0;
    for (int64_t i = 0; !strides[last] && i < length; i++) total += next[i];
    for (int64_t i = 0; strides[last] && i < length; i++) sums[i] += (int32_t)how->factor * next[i];
    *sums += (int32_t)how->factor * total, next += length;
  } while (next_position(position, job->from.sizes, outer));
}

const packer code_sums_packer = {"code sums", sum_codes, .needs_dense = true};

value *weights_sum(graph *g, value *weights, axis_set axes, int32_t factor) {
  shape to = shape_of(weights);
  for (int axis = 0; axis < to.rank; axis++)
    if (HAS_AXIS(axes, axis)) to.dims[axis] = ir_dim(g, 1);
  const summing how = {axes, factor};
  return ir_pack(g, PACKING(code_sums_packer, how, 1), tensor_type(STOKER_INT32, to), &weights, 1);
}

// ---- Rows ----

static void multiply_row(const pack_job *job, int64_t part, arena *scratch) {
  (void)part;
  const int64_t columns = job->from.sizes[1];
  double *sums = NEW_ARRAY(scratch, double, columns);
  float *weights = NEW_ARRAY(scratch, float, columns);
  const pack_job into = {.from = job->from, .type = STOKER_FLOAT32, .to = weights};
  for (int64_t k = 0; k < job->from.sizes[0]; k++) {
    const double factor = scalar_load(STOKER_FLOAT32, job->others[0].data, k).f;
    pack_run(&into, 0, 1, k * columns, 1, columns);
    for (int64_t n = 0; n < columns; n++) sums[n] += factor * weights[n];
  }
  for (int64_t n = 0; n < columns; n++) ((float *)job->to)[n] = (float)sums[n];
}

const packer row_product_packer = {"row product", multiply_row, .needs_dense = true};

value *weights_times_row(graph *g, value *matrix, value *row) {
  return ir_pack(g, (packing){&row_product_packer, "", 0, 1}, tensor_type(STOKER_FLOAT32, SHAPE(dim_of(matrix, 1))),
                 (value *[]){matrix, row}, 2);
}

void add_row_energies(graph *g, value *weights, double *energies) {
  const int64_t columns = dim_of(weights, rank_of(weights) - 1)->value, depth = ir_count(g, weights)->value / columns;
  arena *scratch = arena_create(g->module->arena);
  const char *next = recipe_elements(scratch, value_recipe(g->module, weights), &(recipe_context){0});
  for (int64_t k = 0; k < depth; k++)
    for (int64_t n = 0; n < columns; n++, next += sizeof(float)) {
      float weight;
      memcpy(&weight, next, sizeof weight);
      energies[k] += (double)weight * weight;
    }
  arena_destroy(scratch);
}
