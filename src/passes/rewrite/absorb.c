// Lets convolutions and matmuls do their neighbours' work for nothing: scales, shifts, shortcuts and zero padding.
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/weights.h"

// Channels in multiples of this keep each part of a concat aligned, whatever the precision.
enum { CHANNEL_MULTIPLE = 8, LONGEST_EPILOGUE = 8 };

// The conv or matmul that makes `x` for this user alone, with FP32 weights of its own.
static const node *match_layer(const graph *g, const value *x) {
  const node *layer = made_by(x, OP_CONV) ? x->producer : made_by(x, OP_MATMUL);
  if (!layer || !is_private(g, x) || element_of(input_of(layer, 1)) != STOKER_FLOAT32) return NULL;
  value *weights = unbroadcast(input_of(layer, 1));
  const int axis = filter_axis(layer);
  return weights->is_constant && dim_of(weights, axis) == dim_of(x, channel_axis(layer)) ? layer : NULL;
}

static bool is_shared(const value *weights) {
  while (weights->use_count == 1 && is_restriding(weights->producer)) weights = input_of(weights->producer, 0);
  return weights->use_count > 1;
}

static value *scale_layer(graph *g, const node *layer, value *factors) {
  value *weights = input_of(layer, 1);
  value *scaled = is_shared(weights) ? NULL : weights_scale(g, unbroadcast(weights), factors, filter_axis(layer));
  return scaled ? rebuild_with(g, layer, 1, ir_broadcast(g, scaled, shape_of(weights)), shape_of(result_of(layer)))
                : NULL;
}

// The matmul of 8-bit codes whose sums `x` is, once they are scaled.
static const node *match_decoded(const value *x) {
  for (int steps = 0; steps < LONGEST_EPILOGUE && made_by_map(x, FN_MUL); steps++) x = input_of(x->producer, 0);
  if (made_by(x, OP_SCALED_MATMUL)) return x->producer;
  const node *product = made_by_map(x, FN_CAST) ? made_by(input_of(x->producer, 0), OP_MATMUL) : NULL;
  return product && element_of(input_of(product, 1)) == STOKER_INT8 ? product : NULL;
}

// Any chain of per-channel steps after a layer, a batch norm for one, becomes other weights and one bias.
static value *absorb_map(graph *g, const node *map) {
  const function fn = map->as.map;
  if (fn < FN_ADD || fn > FN_DIV) return NULL;
  value *x = input_of(map, 0);
  const node *biased = is_private(g, x) ? made_by_map(x, FN_ADD) : NULL;
  const node *layer = match_layer(g, biased ? input_of(biased, 0) : x);
  if (!layer && biased && fn == FN_ADD) layer = match_decoded(input_of(biased, 0));
  if (!layer) return NULL;
  value *by = match_per_channel(input_of(map, 1), channel_axis(layer));
  value *bias = biased ? match_per_channel(input_of(biased, 1), channel_axis(layer)) : NULL;
  if (!by || (biased && !bias) || (fn == FN_ADD && !bias)) return NULL;

  value *product = biased ? input_of(biased, 0) : x;
  if (fn == FN_MUL || fn == FN_DIV) {
    product = scale_layer(g, layer, fn == FN_MUL ? by : ir_binary(g, FN_DIV, ir_number(g, STOKER_FLOAT32, 1), by));
    if (!product || !bias) return product;
  }
  return ir_binary(g, FN_ADD, product, bias ? ir_binary(g, fn, bias, by) : ir_unary(g, FN_NEG, by));
}

// Whether `x` is stored by a layer's stage, and so can be stored into a concat instead for nothing.
static bool comes_from_layer(const value *x) {
  for (int steps = 0; steps < LONGEST_EPILOGUE && made_by(x, OP_MAP); steps++) {
    EACH (operand, x->producer->inputs)
      if (made_by(operand, OP_BROADCAST) && !unbroadcast(operand)->is_constant) return false;
    x = input_of(x->producer, 0);
  }
  return made_by(x, OP_CONV) || made_by(x, OP_POOL);
}

// The conv, if `x` is an unpadded 1x1 conv of a layer's result, perhaps plus a bias.
static const node *match_pointwise(const graph *g, value *x, bool may_stride, value **bias) {
  const node *biased = is_private(g, x) ? made_by_map(x, FN_ADD) : NULL;
  const node *conv = match_layer(g, biased ? input_of(biased, 0) : x);
  *bias = biased ? match_per_channel(input_of(biased, 1), 1) : NULL;
  if (!conv || conv->op != OP_CONV || conv->as.conv.groups != 1 || conv->as.conv.transposed || (biased && !*bias))
    return NULL;
  const value *source = input_of(conv, 0);
  const window *taps = &conv->as.conv.window;
  for (int i = 0; i < taps->rank; i++)
    if (taps->size[i] != 1 || (taps->stride[i] != 1 && !may_stride) || !dim_is(taps->before[i], 0) ||
        dim_ceil_over(dim_of(source, 2 + i), taps->stride[i]) != dim_of(x, 2 + i))
      return NULL;
  const value *weights = input_of(conv, 1);
  const bool aligned = dim_of(source, 1) == dim_of(weights, 1) && dim_is_multiple(dim_of(source, 1), CHANNEL_MULTIPLE);
  return aligned && weights->is_constant && source->owner == g && comes_from_layer(source) ? conv : NULL;
}

// The pixels that a 1x1 conv reads.
static value *pixels_read(graph *g, const node *conv) {
  value *source = input_of(conv, 0);
  dim start[MAX_RANK], step[MAX_RANK];
  for (int axis = 0; axis < rank_of(source); axis++) {
    start[axis] = ir_dim(g, 0);
    step[axis] = ir_dim(g, axis < 2 ? 1 : conv->as.conv.window.stride[axis - 2]);
  }
  return ir_slice(g, source, start, step, shape_with(shape_of(result_of(conv)), 1, dim_of(source, 1)));
}

// The sum of two 1x1 convs is one conv of both inputs side by side, so a residual's shortcut is never stored.
static value *absorb_shortcut(graph *g, const node *sum, bool may_stride) {
  value *sources[2], *weights[2], *biases[2];
  const node *convs[2];
  for (int i = 0; i < 2; i++) {
    if (!(convs[i] = match_pointwise(g, input_of(sum, i), may_stride, &biases[i]))) return NULL;
    sources[i] = pixels_read(g, convs[i]);
    weights[i] = input_of(convs[i], 1);
  }
  value *inputs[2] = {ir_concat(g, sources, 2, 1)};
  inputs[1] = weights_join(g, weights, 2, 1);
  node dense = *convs[0];
  for (int i = 0; i < dense.as.conv.window.rank; i++) dense.as.conv.window.stride[i] = 1;
  value *both = rebuild(g, &dense, inputs, shape_of(result_of(sum)));
  for (int i = 0; i < 2; i++) both = biases[i] ? ir_binary(g, FN_ADD, both, biases[i]) : both;
  return both;
}

static value *absorb_padding(graph *g, const node *windowed) {
  const node *pad = made_by(input_of(windowed, 0), OP_PAD);
  if (!pad || !is_number(g, input_of(pad, 1), 0)) return NULL;
  value *x = input_of(pad, 0);
  for (int axis = 0; axis < 2; axis++)
    if (dim_of(x, axis) != dim_of(result_of(pad), axis)) return NULL;
  node wider = *windowed;
  window *changed = wider.op == OP_CONV ? &wider.as.conv.window : &wider.as.pool.window;
  for (int i = 0; i < changed->rank; i++) changed->before[i] = dim_add(changed->before[i], pad->as.pad.before[2 + i]);
  return rebuild_with(g, &wider, 0, x, shape_of(result_of(windowed)));
}

static value *absorb_node(graph *g, node *current, void *context) {
  (void)context;
  switch (current->op) {
    case OP_MAP: {
      value *merged = current->as.map == FN_ADD ? absorb_shortcut(g, current, false) : NULL;
      return merged ? merged : absorb_map(g, current);
    }
    case OP_CONV: return current->as.conv.transposed || current->as.conv.zero_point ? NULL : absorb_padding(g, current);
    case OP_POOL: return current->as.pool.combiner == COMBINE_SUM ? absorb_padding(g, current) : NULL;
    default: return NULL;
  }
}

int absorb(module *module) { return rewrite(module, absorb_node, NULL); }

// The pixels that it reads must be copied, but they are fewer than its result, which is otherwise stored and read back.
static value *absorb_strided_shortcut(graph *g, node *current, void *context) {
  (void)context;
  return made_by_map(result_of(current), FN_ADD) ? absorb_shortcut(g, current, true) : NULL;
}

int absorb_strided_shortcuts(module *module) { return rewrite(module, absorb_strided_shortcut, NULL); }
