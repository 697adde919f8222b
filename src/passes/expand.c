#include "graph/build.h"
#include "graph/rewrite.h"
#include "passes/expand_quantize.h"
#include "passes/passes.h"

static value *expand_dims(graph *g, const node *dims) {
  const value *result = result_of(dims);
  if (!rank_of(result)) return NULL;
  // Built by hand, since the builders would fold the parts together again.
  node *joined = NEW(g->module->arena, node);
  *joined = (node){.op = OP_CONCAT, .origin = dims->origin};
  for (int i = 0; i < dims->as.dims.count; i++) {
    value *element = ir_dims(g, element_of(result), SCALAR_SHAPE, &dims->as.dims.items[i]);
    node *part = graph_add_node(g, OP_RESHAPE, NULL, &element, 1);
    PUSH(g->module->arena, joined->inputs,
         node_add_output(g, part, tensor_type(element_of(result), SHAPE(ir_dim(g, 1)))));
  }
  PUSH(g->module->arena, g->nodes, joined);
  return ir_reshape(g, node_add_output(g, joined, tensor_type(element_of(result), SHAPE(ir_count(g, result)))),
                    shape_of(result));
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
  return x;
}

static value *expand_node(graph *g, node *current, void *context) {
  (void)context;
  switch (current->op) {
    case OP_DIMS: return expand_dims(g, current);
    case OP_PAD: return expand_pad(g, current);
    case OP_QUANTIZE: return expand_quantize(g, current);
    case OP_DEQUANTIZE: return expand_dequantize(g, current);
    default: return NULL;
  }
}

int expand(module *module) { return rewrite(module, expand_node, NULL); }
