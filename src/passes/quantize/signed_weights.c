#include "passes/quantize/signed_weights.h"

#include "graph/build.h"
#include "graph/rewrite.h"

static value *product_like(graph *g, const node *layer, value *x, value *weights, shape result) {
  return ir_emit(g, layer->op, &layer->as, (value *[]){x, weights}, 2, tensor_type(STOKER_INT32, result));
}

static value *sign_layer(graph *g, node *layer, void *context) {
  const pass_options *options = context;
  if (layer->op != OP_MATMUL && (layer->op != OP_CONV || layer->as.conv.groups > 1)) return NULL;
  value *x = input_of(layer, 0), *weights = input_of(layer, 1);
  if (element_of(weights) != STOKER_UINT8 ||
      options->has_byte_product(options->target, layer, element_of(x), STOKER_UINT8) ||
      !options->has_byte_product(options->target, layer, element_of(x), STOKER_INT8))
    return NULL;
  value *lowered = ir_cast(g, ir_binary_number(g, FN_SUB, ir_cast(g, weights, STOKER_INT32), 128), STOKER_INT8);
  const shape result = shape_of(result_of(layer));
  const dim one = ir_dim(g, 1);
  const bool convolves = layer->op == OP_CONV;
  value *sums = ir_reduce(g, COMBINE_SUM, ir_cast(g, x, STOKER_INT32), AXIS(convolves ? 1 : rank_of(x) - 1));
  if (convolves) {
    value *ones = ir_full(g, STOKER_INT32, shape_with(shape_with(shape_of(weights), 0, one), 1, one), 1);
    sums = product_like(g, layer, sums, ones, shape_with(result, 1, one));
  }
  return ir_binary(g, FN_ADD, product_like(g, layer, x, lowered, result), ir_binary_number(g, FN_MUL, sums, 128));
}

int sign_weights(module *module, const pass_options *options) { return rewrite(module, sign_layer, (void *)options); }
