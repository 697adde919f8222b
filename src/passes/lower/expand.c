#include "graph/build.h"
#include "graph/rewrite.h"
#include "passes/passes.h"
#include "passes/quantize/block_codes.h"
#include "passes/quantize/expand_quantize.h"

// Built by hand, since the builders would fold the parts together again.
static value *lone_dim(graph *g, stoker_type type, dim size, shape unit) {
  value *element = ir_dims(g, type, SCALAR_SHAPE, &size);
  return node_add_output(g, graph_add_node(g, OP_RESHAPE, NULL, &element, 1), tensor_type(type, unit));
}

static value *expand_dims(graph *g, const node *dims) {
  const value *result = result_of(dims);
  const stoker_type type = element_of(result);
  if (!rank_of(result)) return NULL;
  if (dims->as.dims.count == 1) return lone_dim(g, type, dims->as.dims.items[0], shape_of(result));
  value_list parts = {0};
  for (int i = 0; i < dims->as.dims.count; i++)
    PUSH(g->module->arena, parts, lone_dim(g, type, dims->as.dims.items[i], SHAPE(ir_dim(g, 1))));
  node *joined = graph_add_node(g, OP_CONCAT, NULL, parts.items, parts.count);
  return ir_reshape(g, node_add_output(g, joined, tensor_type(type, SHAPE(ir_count(g, result)))), shape_of(result));
}

static value *expand_pad(graph *g, const node *pad) {
  value *x = input_of(pad, 0), *filler = input_of(pad, 1);
  for (int axis = rank_of(x) - 1; axis >= 0; axis--) {
    const dim before = pad->as.pad.before[axis];
    const dim after = dim_sub(dim_of(result_of(pad), axis), dim_add(before, dim_of(x, axis)));
    value *parts[3];
    parts[0] = ir_broadcast(g, filler, shape_with(shape_of(x), axis, before));
    parts[1] = x;
    parts[2] = ir_broadcast(g, filler, shape_with(shape_of(x), axis, after));
    x = ir_concat(g, parts, 3, axis);
  }
  // The sizes are equal, but bounds learnt since the pad was built may have given them other formulas.
  return ir_reshape(g, x, shape_of(result_of(pad)));
}

static value *expand_node(graph *g, node *current, void *context) {
  (void)context;
  switch (current->op) {
    case OP_DIMS: return expand_dims(g, current);
    case OP_PACKED_MATMUL: return flatten_packed_matmul(g, current);
    case OP_PAD: return expand_pad(g, current);
    case OP_QUANTIZE: return expand_quantize(g, current);
    case OP_DEQUANTIZE: return expand_dequantize(g, current);
    default: return NULL;
  }
}

int expand(module *module) { return rewrite(module, expand_node, NULL); }
