#include "passes/quantize/codes.h"

#include <math.h>

#include "base/size.h"
#include "passes/match.h"
#include "passes/quantize/expand_quantize.h"
#include "passes/quantize/weight_codes.h"
#include "passes/weights.h"

// A sum of this many products of 8-bit integers cannot overflow INT32.
enum { DEEPEST_SUM = 1 << 16 };
enum { LONGEST_EPILOGUE = 6 };

// ---- Products ----

value *codable_weights(const graph *g, const node *layer) {
  if ((layer->op != OP_CONV && layer->op != OP_MATMUL) || element_of(result_of(layer)) == STOKER_FLOAT64) return NULL;
  value *weights = layer->op == OP_MATMUL ? unbroadcast(input_of(layer, 1)) : input_of(layer, 1);
  const int axis = filter_axis(layer);
  if (!weights->is_constant || result_of(layer)->is_constant || ir_count(g, weights)->value < 1 ||
      dim_of(weights, axis) != dim_of(result_of(layer), channel_axis(layer)))
    return NULL;
  const int64_t depth = ir_count(g, weights)->value / dim_of(weights, axis)->value;
  const bool shared_by_batch = layer->op == OP_CONV || dim_is(dim_of(input_of(layer, 0), axis), depth);
  return depth <= DEEPEST_SUM && shared_by_batch ? weights : NULL;
}

value *with_same_columns(const value *x) {
  value *source = made_by(x, OP_RESHAPE) ? input_of(x->producer, 0) : NULL;
  return source && rank_of(source) && dim_of(source, rank_of(source) - 1) == dim_of(x, rank_of(x) - 1) ? source : NULL;
}

value *list_or_number(graph *g, const float *elements, int count, int axis, int rank) {
  bool all_same = true;
  for (int i = 1; i < count; i++) all_same &= elements[i] == *elements;
  if (all_same) return ir_number(g, STOKER_FLOAT32, *elements);
  return ir_along(g, ir_constant(g, STOKER_FLOAT32, SHAPE(ir_dim(g, count)), elements), axis, rank);
}

bool is_one_pixel(const value *image) {
  for (int axis = 2; axis < rank_of(image); axis++)
    if (!dim_is(dim_of(image, axis), 1)) return false;
  return true;
}

bool is_depthwise_layer(const node *layer) {
  return layer->op == OP_CONV && !layer->as.conv.transposed && layer->as.conv.groups > 1 &&
         dim_is(dim_of(input_of(layer, 0), 1), layer->as.conv.groups) &&
         dim_is(dim_of(result_of(layer), 1), layer->as.conv.groups);
}

value *match_gating(const node *layer, value **gate) {
  const window *taps = &layer->as.conv.window;
  const node *product = layer->op == OP_CONV ? made_by_map(input_of(layer, 0), FN_MUL) : NULL;
  for (int i = 0; product && size_product(taps->size, taps->rank) == 1 && i < 2; i++) {
    value *image = input_of(product, i);
    *gate = unbroadcast(input_of(product, !i));
    if (unbroadcast(image) == image && !(*gate)->is_constant && is_one_pixel(*gate) && !is_one_pixel(image))
      return image;
  }
  return NULL;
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
  if (layer->op == OP_MATMUL || !(layer->as.conv.transposed || meets_padding(layer))) {
    value *sums = weights_sum(g, weights, (AXIS(rank) - 1) & ~AXIS(filter_axis(layer)), zero);
    return ir_along(g, sums, channels, rank);
  }
  const shape plane = shape_with(shape_with(shape_of(input_of(layer, 0)), 0, ir_dim(g, 1)), 1, ir_dim(g, 1));
  value *response =
      ir_conv(g, ir_full(g, STOKER_INT32, plane, 1), weights_sum(g, weights, AXIS(1), zero), &layer->as.conv.window,
              shape_remove(shape_remove(shape_of(result_of(layer)), 0), 0), 1, layer->as.conv.transposed);
  if (!response->is_constant) return response;
  // Channels last, which is how the epilogue walks.
  return ir_move_axis(g, weights_evaluate(g, ir_move_axis(g, response, 1, rank - 1)), rank - 1, 1);
}

value *multiply_codes(graph *g, const node *layer, const coded_product *coded) {
  const value *result = result_of(layer);
  value *inputs[] = {coded->x.codes, ir_broadcast(g, coded->weights.codes, shape_of(input_of(layer, 1)))};
  const stoker_type sum = type_is_float(element_of(*inputs)) ? STOKER_FLOAT32 : STOKER_INT32;
  // A depthwise layer does so little for each result that to load a correction for it would be much of its work.
  attributes as = layer->as;
  if (is_depthwise_layer(layer)) as.conv.zero_point = (int)coded->x.zero;
  value *y = ir_emit(g, layer->op, &as, inputs, 2, tensor_type(sum, shape_of(result)));
  if (coded->x.zero != 0 && !is_depthwise_layer(layer))
    y = ir_binary(g, FN_SUB, y, response_to_zero(g, layer, coded->weights.codes, (int32_t)coded->x.zero));
  value *scales = ir_binary_number(g, FN_MUL, coded->weights.scale, coded->x_scale);
  y = ir_binary(g, FN_MUL, ir_cast(g, y, STOKER_FLOAT32), ir_along(g, scales, channel_axis(layer), rank_of(result)));
  return ir_cast(g, y, element_of(result));
}

// ---- Quantizing in an epilogue ----

// x times a positive constant, where that only changes constants that x is computed with anyway; else NULL.
static value *scale_for_free(graph *g, value *x, value *factor, int depth) {
  if (unbroadcast(x)->is_constant) return ir_broadcast(g, ir_binary(g, FN_MUL, unbroadcast(x), factor), shape_of(x));
  const node *map = is_private(g, x) && depth < LONGEST_EPILOGUE ? made_by(x, OP_MAP) : NULL;
  if (!map) return NULL;
  const function fn = map->as.map;
  if (fn != FN_MUL && fn != FN_ADD && fn != FN_SUB && fn != FN_MIN && fn != FN_MAX) return NULL;
  value *operands[2] = {input_of(map, 0), scale_for_free(g, input_of(map, 1), factor, depth + 1)};
  if (fn != FN_MUL && operands[1]) operands[0] = scale_for_free(g, operands[0], factor, depth + 1);
  return operands[0] && operands[1] ? rebuild(g, map, operands, shape_of(x)) : NULL;
}

// A quantize to unsigned codes about 0 is a ReLU already.
static value *skip_relu(const graph *g, const node *quantize) {
  value *x = input_of(quantize, 0);
  const node *relu = is_private(g, x) ? made_by_map(x, FN_MAX) : NULL;
  const bool rectifies = element_of(result_of(quantize)) == STOKER_UINT8 && is_number(g, input_of(quantize, 2), 0);
  return relu && rectifies && is_number(g, input_of(relu, 1), 0) ? input_of(relu, 0) : x;
}

static bool can_invert(double scale) { return scale > 0 && isnormal((float)(1 / scale)); }

// Of an FP32 scale that is a number other than 1, or a constant by column or channel. NULL unless it is positive.
static value *reciprocal_of(graph *g, value *scale) {
  double number;
  if (match_number(g, scale, &number))
    return number != 1 && can_invert(number) ? ir_number(g, STOKER_FLOAT32, 1 / number) : NULL;
  value *list = match_per_channel(scale, rank_of(scale) - 1);
  if (!list) list = match_per_channel(scale, 1);
  if (!list) return NULL;
  for (int64_t i = 0; i < ir_count(g, list)->value; i++)
    if (!can_invert(scalar_load(STOKER_FLOAT32, value_data(g->module, list), i).f)) return NULL;
  return ir_binary(g, FN_DIV, ir_number(g, STOKER_FLOAT32, 1), list);
}

// A division would be the dearest step of an epilogue.
static value *expand_node(graph *g, node *current, void *context) {
  (void)context;
  if (result_of(current)->is_constant) return NULL;
  if (current->op == OP_DEQUANTIZE) return expand_dequantize(g, current);
  if (current->op != OP_QUANTIZE) return NULL;
  const bool to_bytes =
      element_of(input_of(current, 0)) == STOKER_FLOAT32 && type_bits(element_of(result_of(current))) <= 8;
  value *factor = to_bytes ? reciprocal_of(g, input_of(current, 1)) : NULL;
  if (!factor) return expand_quantize(g, current);
  value *x = skip_relu(g, current), *scaled = scale_for_free(g, x, factor, 0);
  return ir_quantize(g, scaled ? scaled : ir_binary(g, FN_MUL, x, factor), ir_number(g, STOKER_FLOAT32, 1),
                     input_of(current, 2));
}

int expand_codes(module *module) { return rewrite(module, expand_node, NULL); }
