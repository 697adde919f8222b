// Lets convolutions and matmuls do their neighbours' work for nothing: scales, shifts and zero padding.
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/weights.h"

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

// Any chain of per-channel steps after a layer, a batch norm for one, becomes other weights and one bias.
static value *absorb_map(graph *g, const node *map) {
  const function fn = map->as.map;
  if (fn < FN_ADD || fn > FN_DIV) return NULL;
  value *x = input_of(map, 0);
  const node *biased = is_private(g, x) ? made_by_map(x, FN_ADD) : NULL;
  const node *layer = match_layer(g, biased ? input_of(biased, 0) : x);
  if (!layer) return NULL;
  value *by = match_per_channel(input_of(map, 1), channel_axis(layer));
  value *bias = biased ? match_per_channel(input_of(biased, 1), channel_axis(layer)) : NULL;
  if (!by || (biased && !bias) || (fn == FN_ADD && !bias)) return NULL;

  value *product = result_of(layer);
  if (fn == FN_MUL || fn == FN_DIV) {
    product = scale_layer(g, layer, fn == FN_MUL ? by : ir_binary(g, FN_DIV, ir_number(g, STOKER_FLOAT32, 1), by));
    if (!product || !bias) return product;
  }
  return ir_binary(g, FN_ADD, product, bias ? ir_binary(g, fn, bias, by) : ir_unary(g, FN_NEG, by));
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
    case OP_MAP: return absorb_map(g, current);
    case OP_CONV: return current->as.conv.transposed ? NULL : absorb_padding(g, current);
    case OP_POOL: return current->as.pool.combiner == COMBINE_SUM ? absorb_padding(g, current) : NULL;
    default: return NULL;
  }
}

int absorb(module *module) { return rewrite(module, absorb_node, NULL); }
