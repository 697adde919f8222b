// Turns products of dequantized tensors into products of the 8-bit tensors themselves, with the scales and the zero
// point in the epilogue. A model with no product that the back end is fast at is left as it is.
#include <math.h>

#include "passes/expand_quantize.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/weights.h"

// A sum of this many products of 8-bit integers cannot overflow INT32.
enum { DEEPEST_SUM = 1 << 16 };

// (codes - zero) * scale
typedef struct coded {
  value *codes, *scale;  // of one shape
  double zero;
} coded;

typedef struct coded_product {
  coded x, weights;
  double x_scale;
} coded_product;

typedef struct finder {
  const pass_options *options;
  bool found;
} finder;

// ---- Matching ----

// Unlike value_is_uniform, this reads a list of any length, as the zero points of a wide layer are.
static bool match_zero(const graph *g, value *zero, double *number) {
  const stoker_type type = element_of(zero);
  value *list = movement_root(zero);
  if (type_bits(type) != 8 || !list->is_constant || ir_count(g, list)->value < 1) return false;
  const char *bytes = value_data(g->module, list);
  const scalar first = scalar_load(type, bytes, 0);
  *number = type_is_float(type) ? first.f : (double)first.i;
  return !memcmp(bytes, bytes + 1, (size_t)ir_count(g, list)->value - 1);
}

// Looks through movement for a dequantize, and moves its operands instead.
static bool match_coded(graph *g, value *x, coded *found) {
  const node *maker = x->producer;
  if (made_by(x, OP_DEQUANTIZE)) {
    *found = (coded){input_of(maker, 0), input_of(maker, 1), 0};
    return match_zero(g, input_of(maker, 2), &found->zero);
  }
  if (!is_restriding(maker) || !match_coded(g, input_of(maker, 0), found)) return false;
  double scale;
  found->codes =
      ir_emit(g, maker->op, &maker->as, &found->codes, 1, tensor_type(element_of(found->codes), shape_of(x)));
  found->scale = match_number(g, found->scale, &scale) ? ir_full(g, element_of(x), shape_of(x), scale)
                                                       : rebuild(g, maker, &found->scale, shape_of(x));
  return true;
}

// One scale for each position along `axis`, as a list; NULL if they vary in any other way.
static value *scales_along(graph *g, value *scale, int axis) {
  view strides;
  if (!scale->is_constant || !weights_view(g->module, scale, &strides)) return NULL;
  for (int i = 0; i < rank_of(scale); i++) {
    if (i == axis || dim_is(dim_of(scale, i), 1)) continue;
    if (!dim_is(strides.strides[i], 0)) return NULL;
    scale = ir_slice_axis(g, scale, i, ir_dim(g, 0), ir_dim(g, 1));
  }
  return ir_cast(g, ir_reshape(g, scale, SHAPE(dim_of(scale, axis))), STOKER_FLOAT32);
}

static bool match_product(graph *g, const node *layer, const pass_options *options, coded_product *found) {
  if ((layer->op != OP_CONV && layer->op != OP_MATMUL) || element_of(result_of(layer)) == STOKER_FLOAT64) return false;
  value *weights = layer->op == OP_MATMUL ? unbroadcast(input_of(layer, 1)) : input_of(layer, 1);
  const int axis = filter_axis(layer);
  if (!weights->is_constant || result_of(layer)->is_constant || ir_count(g, weights)->value < 1 ||
      dim_of(weights, axis) != dim_of(result_of(layer), channel_axis(layer)))
    return false;
  const int64_t depth = ir_count(g, weights)->value / dim_of(weights, axis)->value;
  if (depth > DEEPEST_SUM || (layer->op == OP_MATMUL && dim_of(input_of(layer, 0), axis) != ir_dim(g, depth)))
    return false;
  if (!match_coded(g, input_of(layer, 0), &found->x) || !match_number(g, found->x.scale, &found->x_scale) ||
      !match_coded(g, weights, &found->weights) || found->weights.zero != 0)
    return false;
  const stoker_type type = element_of(found->x.codes);
  if (type_is_float(type) && found->x.zero != 0) return false;
  found->weights.scale = scales_along(g, found->weights.scale, axis);
  return found->weights.scale &&
         options->has_byte_product(options->target, layer, type, element_of(found->weights.codes));
}

static value *find_product(graph *g, node *current, void *context) {
  finder *state = context;
  state->found = state->found || match_product(g, current, state->options, &(coded_product){0});
  return NULL;
}

// ---- Zero points ----

// INT8 about -128 is UINT8 about 0, and UINT8 about 128 is INT8 about 0. Neither then needs a correction.
static value *recentre(graph *g, node *current, void *context) {
  (void)context;
  const node *quantize = current->op == OP_DEQUANTIZE ? made_by(input_of(current, 0), OP_QUANTIZE) : NULL;
  double zero;
  if (!quantize || result_of(current)->is_constant || !match_zero(g, input_of(current, 2), &zero) ||
      type_is_float(element_of(result_of(quantize))) || fabs(zero) != 128 || !is_number(g, input_of(quantize, 2), zero))
    return NULL;
  value *centre = ir_number(g, zero < 0 ? STOKER_UINT8 : STOKER_INT8, 0);
  return ir_dequantize(g, ir_quantize(g, input_of(quantize, 0), input_of(quantize, 1), centre), input_of(current, 1),
                       centre);
}

// `factor` times the sums of INT8 weights along `axes`.
static value *sum_weights(graph *g, value *weights, axis_set axes, int32_t factor) {
  const int8_t *next = value_data(g->module, weights_evaluate(g, weights));
  shape to = shape_of(weights);
  int64_t sizes[MAX_RANK], strides[MAX_RANK], position[MAX_RANK] = {0}, count = 1;
  for (int axis = to.rank - 1; axis >= 0; axis--) {
    sizes[axis] = to.dims[axis]->value;
    strides[axis] = HAS_AXIS(axes, axis) ? 0 : count;
    if (HAS_AXIS(axes, axis)) to.dims[axis] = ir_dim(g, 1);
    count *= to.dims[axis]->value;
  }
  int32_t *sums = NEW_ARRAY(g->module->arena, int32_t, count);
  do {
    int64_t at = 0;
    for (int axis = 0; axis < to.rank; axis++) at += position[axis] * strides[axis];
    sums[at] += factor * *next++;
  } while (next_position(position, sizes, to.rank));
  return ir_constant(g, STOKER_INT32, to, sums);
}

static bool meets_padding(const node *conv) {
  const window *taps = &conv->as.conv.window;
  for (int i = 0; i < taps->rank; i++) {
    const dim last_start = dim_times(dim_plus(dim_of(result_of(conv), 2 + i), -1), taps->stride[i]);
    const dim end = dim_plus(last_start, (taps->size[i] - 1) * taps->dilation[i] + 1);
    if (!dim_is(taps->before[i], 0) || !dim_at_most(end, dim_of(input_of(conv, 0), 2 + i))) return true;
  }
  return false;
}

// What the layer gives where every code is the zero point. Taps that meet padding add nothing, to this or the product.
static value *response_to_zero(graph *g, const node *layer, value *weights, int32_t zero) {
  const int rank = rank_of(weights), channels = channel_axis(layer);
  if (layer->op == OP_MATMUL || !meets_padding(layer)) {
    value *sums = sum_weights(g, weights, (AXIS(rank) - 1) & ~AXIS(filter_axis(layer)), zero);
    return ir_along(g, sums, channels, rank);
  }
  const shape plane = shape_with(shape_with(shape_of(input_of(layer, 0)), 0, ir_dim(g, 1)), 1, ir_dim(g, 1));
  value *response =
      ir_conv(g, ir_full(g, STOKER_INT32, plane, 1), sum_weights(g, weights, AXIS(1), zero), &layer->as.conv.window,
              shape_remove(shape_remove(shape_of(result_of(layer)), 0), 0), 1, false);
  if (!response->is_constant) return response;
  // Channels last, which is how the epilogue walks.
  return ir_move_axis(g, weights_evaluate(g, ir_move_axis(g, response, 1, rank - 1)), rank - 1, 1);
}

// ---- Rules ----

static value *multiply_codes(graph *g, const node *layer, const coded_product *of) {
  const value *result = result_of(layer);
  value *inputs[] = {of->x.codes, ir_broadcast(g, of->weights.codes, shape_of(input_of(layer, 1)))};
  const stoker_type sum = type_is_float(element_of(*inputs)) ? STOKER_FLOAT32 : STOKER_INT32;
  value *y = ir_emit(g, layer->op, &layer->as, inputs, 2, tensor_type(sum, shape_of(result)));
  if (of->x.zero != 0) y = ir_binary(g, FN_SUB, y, response_to_zero(g, layer, of->weights.codes, (int32_t)of->x.zero));
  value *scales = ir_binary_number(g, FN_MUL, of->weights.scale, of->x_scale);
  y = ir_binary(g, FN_MUL, ir_cast(g, y, STOKER_FLOAT32), ir_along(g, scales, channel_axis(layer), rank_of(result)));
  return ir_cast(g, y, element_of(result));
}

// Movement or a max-pool between a dequantize and the quantize that undoes it works on the codes.
static value *keep_codes(graph *g, const node *quantize) {
  value *x = input_of(quantize, 0);
  const node *pool = made_by(x, OP_POOL);
  coded from;
  double scale;
  if ((pool && pool->as.pool.combiner != COMBINE_MAX) || element_of(x) != STOKER_FLOAT32 ||
      !match_coded(g, pool ? input_of(pool, 0) : x, &from) ||
      element_of(from.codes) != element_of(result_of(quantize)) || !match_number(g, from.scale, &scale) ||
      !(scale > 0) || !is_number(g, input_of(quantize, 1), scale) || !is_number(g, input_of(quantize, 2), from.zero))
    return NULL;
  return pool ? ir_emit(g, OP_POOL, &pool->as, &from.codes, 1, result_of(quantize)->type) : from.codes;
}

static value *use_codes(graph *g, node *current, void *context) {
  const finder *state = context;
  coded_product found;
  if (current->op == OP_QUANTIZE) return keep_codes(g, current);
  return match_product(g, current, state->options, &found) ? multiply_codes(g, current, &found) : NULL;
}

// What is left becomes maps now, so that they can be hoisted into epilogues, where a division would be the dearest
// step.
static value *expand_early(graph *g, node *current, void *context) {
  (void)context;
  if (result_of(current)->is_constant) return NULL;
  if (current->op == OP_DEQUANTIZE) return expand_dequantize(g, current);
  if (current->op != OP_QUANTIZE) return NULL;
  value *x = input_of(current, 0);
  double scale;
  if (element_of(x) != STOKER_FLOAT32 || type_bits(element_of(result_of(current))) > 8 ||
      !match_number(g, input_of(current, 1), &scale) || scale == 1 || !isnormal((float)(1 / scale)))
    return expand_quantize(g, current);
  return ir_quantize(g, ir_binary_number(g, FN_MUL, x, 1 / scale), ir_number(g, STOKER_FLOAT32, 1),
                     input_of(current, 2));
}

int use_byte_products(module *module, const pass_options *options) {
  finder state = {options, false};
  if (options->has_byte_product) rewrite(module, find_product, &state);
  if (!state.found) return 0;
  int changes = rewrite(module, recentre, NULL);
  changes += rewrite(module, use_codes, &state);
  return changes + rewrite(module, expand_early, NULL);
}
