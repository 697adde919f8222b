#include "passes/weights.h"

#include <float.h>
#include <math.h>

#include "graph/reference.h"
#include "passes/match.h"

bool weights_view(module *module, value *x, view *found) {
  const value *root = movement_root(x);
  *found = view_dense(module->dims, NULL, element_of(x), shape_of(root));
  return view_follow(found, root, x);
}

static inline void copy_run(char *to, const char *from, int64_t count, int64_t step, size_t size) {
  for (int64_t i = 0; i < count; i++) memcpy(to + (size_t)i * size, from + i * step * (int64_t)size, size);
}

// Copies the constant `x` into the static view `to` of `memory`, whose last axis has no gaps.
static void copy_elements(module *module, value *x, const view *to, char *memory) {
  value *root = movement_root(x);
  view from;
  // A reshape keeps the order of elements, and so does a dense destination.
  if (made_by(x, OP_RESHAPE) && view_is_dense(to) && dim_is(to->offset, 0)) {
    value *input = input_of(x->producer, 0);
    const view dense = view_dense(module->dims, NULL, to->type, shape_of(input));
    copy_elements(module, input, &dense, memory);
    return;
  }
  if (!weights_view(module, x, &from)) from = view_dense(module->dims, NULL, to->type, shape_of(root = x));

  const char *source = value_data(module, root);
  int64_t sizes[MAX_RANK], position[MAX_RANK] = {0};
  if (!shape_evaluate(&from.shape, NULL, sizes)) return;
  const int last = from.shape.rank - 1;
  const int64_t size = type_size(from.type), run = last < 0 ? 1 : sizes[last];
  const int64_t step = last < 0 ? 1 : from.strides[last]->value;
  do {
    int64_t read = from.offset->value, written = to->offset->value;
    for (int axis = 0; axis < last; axis++) {
      read += position[axis] * from.strides[axis]->value;
      written += position[axis] * to->strides[axis]->value;
    }
    if (size == sizeof(float))
      copy_run(memory + written * size, source + read * size, run, step, sizeof(float));
    else
      copy_run(memory + written * size, source + read * size, run, step, (size_t)size);
  } while (next_position(position, sizes, last));
  os_evict(value_bytes(root));
}

static void *allocate(const graph *g, stoker_type type, const shape *shape) {
  return weight_heap_allocate(g->module->weights, (size_t)size_mul(shape_static_count(shape), type_size(type)));
}

static void *dense_copy(const graph *g, value *x) {
  const view dense = view_dense(g->module->dims, NULL, element_of(x), shape_of(x));
  void *memory = allocate(g, dense.type, &dense.shape);
  copy_elements(g->module, x, &dense, memory);
  return memory;
}

value *weights_evaluate(graph *g, value *x) {
  const node *maker = x->producer;
  if (maker->op == OP_CONCAT) return weights_join(g, maker->inputs.items, maker->inputs.count, maker->as.concat.axis);
  return ir_constant(g, element_of(x), shape_of(x),
                     is_restriding(maker) && !x->data ? dense_copy(g, x) : value_data(g->module, x));
}

value *weights_join(graph *g, value *const *parts, int count, int axis) {
  dim start = ir_dim(g, 0), total = start;
  for (int i = 0; i < count; i++) total = dim_add(total, dim_of(parts[i], axis));
  const view whole = view_dense(g->module->dims, NULL, element_of(*parts), shape_with(shape_of(*parts), axis, total));
  void *memory = allocate(g, whole.type, &whole.shape);
  for (int i = 0; i < count; i++) {
    view share = whole;
    view_slice_axis(&share, axis, start, dim_of(parts[i], axis));
    copy_elements(g->module, parts[i], &share, memory);
    start = dim_add(start, dim_of(parts[i], axis));
  }
  return ir_constant(g, whole.type, whole.shape, memory);
}

value *weights_scale(graph *g, value *weights, value *factors, int axis) {
  const float *by = dense_copy(g, factors);
  const int64_t channels = ir_count(g, factors)->value, count = ir_count(g, weights)->value;
  for (int64_t i = 0; i < channels; i++)
    if (!isfinite(by[i])) return NULL;
  const int64_t inner = shape_product(g->module->dims, &weights->type.shape, axis + 1, rank_of(weights))->value;
  float *scaled = dense_copy(g, weights);
  for (int64_t position = 0, channel = 0; position < count; channel = channel + 1 < channels ? channel + 1 : 0)
    for (int64_t i = 0; i < inner; i++) scaled[position++] *= by[channel];
  return ir_constant(g, STOKER_FLOAT32, shape_of(weights), scaled);
}

static double largest_magnitude(const value *x, const char *data) {
  const int64_t count = shape_static_count(&x->type.shape);
  if (element_of(x) != STOKER_FLOAT32) {
    double largest = 0;
    for (int64_t i = 0; i < count; i++) {
      const double magnitude = fabs(scalar_load(element_of(x), data, i).f);
      if (isfinite(magnitude) && magnitude > largest) largest = magnitude;
    }
    return largest;
  }
  // Magnitudes are ordered as their bits are, and integers compare faster.
  const uint32_t sign = 0x80000000, infinity = 0x7f800000;
  uint32_t largest = 0;
  for (int64_t i = 0; i < count; i++) {
    uint32_t bits;
    memcpy(&bits, data + i * (int64_t)sizeof bits, sizeof bits);
    bits &= ~sign;
    if (bits > largest && bits < infinity) largest = bits;
  }
  return scalar_load(STOKER_FLOAT32, &largest, 0).f;
}

double weights_magnitude(module *module, value *x) {
  if (element_of(x) == STOKER_FLOAT8_E4M3FN) return type_largest(element_of(x));
  const double largest = largest_magnitude(x, value_data(module, x));
  os_evict(value_bytes(x));
  return largest;
}

bool weights_are_finite(module *module, value *x) {
  const char *data = value_data(module, x);
  bool finite = true;
  for (int64_t i = shape_static_count(&x->type.shape); i-- > 0;) {
    float element;
    memcpy(&element, data + i * (int64_t)sizeof element, sizeof element);
    finite &= fabsf(element) <= FLT_MAX;
  }
  return finite;
}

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

value *weights_quantize(graph *g, value *weights, quantizing how, value **scales) {
  const dim count = dim_of(weights, how.filter_axis);
  const int64_t filters = count->value, depth = ir_count(g, weights)->value / filters;
  // With filters first, a row is a filter; with filters last, it is a channel.
  const bool by_filter = !how.filter_axis;
  const int64_t rows = by_filter ? filters : depth, columns = by_filter ? depth : filters;
  const int64_t channels = by_filter ? dim_of(weights, 1)->value : depth, taps = depth / channels;
  float *elements = dense_copy(g, weights), *steps = NEW_ARRAY(g->module->arena, float, filters);
  for (int64_t row = 0; row < rows; row++) {
    const float *factors = how.channel_factors + (by_filter ? row / (filters / how.groups) * channels : row);
    for (int64_t column = 0; column < columns; column++) {
      float *element = &elements[row * columns + column], *largest = &steps[by_filter ? row : column];
      *element *= factors[by_filter ? column / taps : 0];
      *largest = MAX(*largest, fabsf(*element));
    }
  }
  const float largest_code = how.type == STOKER_INT8 ? INT8_MAX : (float)type_largest(how.type);
  for (int64_t i = 0; i < filters; i++) steps[i] = MAX(steps[i] / largest_code, FLT_MIN);

  uint8_t *codes = allocate(g, how.type, &weights->type.shape);
  for (int64_t row = 0, position = 0; row < rows; row++)
    for (int64_t column = 0; column < columns; column++, position++)
      codes[position] = encode_byte(how.type, elements[position] /= steps[by_filter ? row : column]);
  for (int64_t position = 0; how.type == STOKER_INT8 && taps > 1 && position < rows * columns; position += taps)
    cancel_rounding((int8_t *)codes + position, elements + position, taps);
  *scales = ir_constant(g, STOKER_FLOAT32, SHAPE(count), steps);
  return ir_constant(g, how.type, shape_of(weights), codes);
}

static void hold_elements(const graph *g) {
  EACH (current, g->nodes) {
    EACH (output, current->outputs) weight_heap_hold(g->module->weights, value_bytes(output));
    for (int i = 0; i < COUNT_OF(current->bodies) && current->bodies[i]; i++) hold_elements(current->bodies[i]);
  }
}

void weights_free_unused(module *module) {
  hold_elements(module->main);
  weight_heap_sweep(module->weights);
}
