// Keeps a matmul's weights packed where the model dequantizes them by blocks along the depth.
#include "passes/quantize/block_codes.h"

#include "graph/packed.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/weights.h"

// A dequantize of [blocks, block, N] or [N, blocks, block].
typedef struct blocked {
  const node *dequantize;
  int block_axis;
} blocked;

// Whether the matmul's weights are the dequantized elements, with the two axes of the blocks as their depth.
static bool is_depth_of(graph *g, const blocked *found, value *weights) {
  const value *whole = result_of(found->dequantize);
  const int last = rank_of(weights) - 1;
  const dim depth = dim_mul(dim_of(whole, found->block_axis - 1), dim_of(whole, found->block_axis));
  const dim columns = dim_of(whole, found->block_axis == 1 ? 2 : 0);
  view read;
  if (!last || dim_of(weights, last - 1) != depth || dim_of(weights, last) != columns ||
      ir_count(g, weights) != ir_count(g, whole) || !weights_view(g->module, weights, &read) || !dim_is(read.offset, 0))
    return false;
  return found->block_axis == 1 ? read.strides[last - 1] == columns && dim_is(read.strides[last], 1)
                                : dim_is(read.strides[last - 1], 1) && read.strides[last] == depth;
}

static bool match_blocked(graph *g, value *weights, blocked *found) {
  const node *dequantize = found->dequantize = made_by(movement_root(weights), OP_DEQUANTIZE);
  if (!dequantize || rank_of(result_of(dequantize)) != 3 || type_bits(element_of(weights)) > 32) return false;
  const value *codes = input_of(dequantize, 0), *scales = unbroadcast(input_of(dequantize, 1));
  if (!codes->is_constant || !type_is_integer(element_of(codes)) || type_bits(element_of(codes)) > 8) return false;
  for (found->block_axis = 2; found->block_axis > 0; found->block_axis--) {
    const int axis = found->block_axis;
    const int64_t bits = dim_of(codes, axis)->value * type_bits(element_of(codes));
    if (dim_is(dim_of(scales, axis), 1) && dim_is(dim_of(unbroadcast(input_of(dequantize, 2)), axis), 1) &&
        dim_of(codes, axis)->value > 1 && bits <= INT32_MAX && bits % 8 == 0 && is_depth_of(g, found, weights))
      return true;
  }
  return false;
}

// As [N, the rest].
static value *by_column(graph *g, const blocked *found, value *x) {
  if (found->block_axis == 1) x = ir_move_axis(g, x, 2, 0);
  return ir_reshape(g, x, SHAPE(dim_of(x, 0), dim_mul(dim_of(x, 1), dim_of(x, 2))));
}

static value *by_block(graph *g, const blocked *found, int operand) {
  value *each = input_of(found->dequantize, operand);
  const shape blocks = shape_with(shape_of(each), found->block_axis, ir_dim(g, 1));
  return by_column(g, found, ir_broadcast(g, unbroadcast(each), blocks));
}

static value *use_block_codes(graph *g, node *current, void *context) {
  (void)context;
  blocked found;
  if (current->op != OP_MATMUL || !match_blocked(g, unbroadcast(input_of(current, 1)), &found)) return NULL;
  value *codes = input_of(found.dequantize, 0);
  block_codes weights = {{.bits = type_bits(element_of(codes)), .block = (int)dim_of(codes, found.block_axis)->value},
                         ir_pack_codes(g, by_column(g, &found, codes)),
                         by_block(g, &found, 1),
                         NULL};
  const int raised = type_class_of(element_of(codes)) == CLASS_SIGNED ? default_zero(&weights.format) : 0;
  scalar zero;
  if (!value_is_uniform(g->module, input_of(found.dequantize, 2), &zero) ||
      zero.i + raised != default_zero(&weights.format))
    weights.zeros = ir_binary_number(g, FN_ADD, ir_cast(g, by_block(g, &found, 2), STOKER_UINT8), raised);
  return ir_packed_matmul(g, input_of(current, 0), &weights);
}

int keep_weights_packed(module *module) { return rewrite(module, use_block_codes, NULL); }

value *flatten_packed_matmul(graph *g, const node *product) {
  value *x = input_of(product, PACKED_X), *result = result_of(product);
  const int last = rank_of(x) - 1;
  if (last == 1) return NULL;
  const dim rows = shape_product(g->module->dims, &x->type.shape, 0, last);
  value *flat = rebuild_with(g, product, PACKED_X, ir_reshape(g, x, SHAPE(rows, dim_of(x, last))),
                             SHAPE(rows, dim_of(result, last)));
  return ir_reshape(g, flat, shape_of(result));
}
