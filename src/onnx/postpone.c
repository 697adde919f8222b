#include "onnx/postpone.h"

void postpone(arena *arena, postponed *waiting, const onnx_node *node) {
  PUSH(arena, waiting->nodes, node);
  waiting->outputs.arena = arena;
  EACH (name, node->outputs)
    if (*name) *table_at_name(&waiting->outputs, name) = waiting;
}

static bool names_postponed(const postponed *waiting, name_list names) {
  EACH (name, names)
    if (table_get_name(&waiting->outputs, name)) return true;
  return false;
}

bool uses_postponed(importer *importer, const postponed *waiting, const onnx_node *node) {
  if (!waiting->nodes.count) return false;
  EACH (attribute, node->attributes)
    if (attribute->graph && names_postponed(waiting, order_nodes(&importer->orders, attribute->graph)->free_names))
      return true;
  return names_postponed(waiting, node->inputs);
}

const onnx_graph *make_excerpt(arena *arena, const postponed *waiting, const onnx_node *const *nodes, int count,
                               port_list outputs) {
  onnx_graph *excerpt = NEW(arena, onnx_graph);
  EACH (node, waiting->nodes) PUSH(arena, excerpt->nodes, (onnx_node *)node);
  for (int i = 0; i < count; i++) PUSH(arena, excerpt->nodes, (onnx_node *)nodes[i]);
  excerpt->outputs = outputs;
  return excerpt;
}

port_list needed_outputs(arena *arena, const node_order *order, const onnx_node *node) {
  port_list ports = {0};
  EACH (name, node->outputs)
    if (table_get_name(&order->needed, name))
      PUSH(arena, ports, arena_copy(arena, &(onnx_port){.name = name}, sizeof(onnx_port)));
  return ports;
}

bool is_blurred(const value *x) {
  const node *branch = made_by(x, OP_IF);
  if (!branch) return false;
  int index = 0;
  while (branch->outputs.items[index] != x) index++;
  for (int side = 0; side < 2; side++) {
    const value *own = branch->bodies[side]->results.items[index];
    if (own->is_constant || made_by(own, OP_DIMS) || is_blurred(own)) return true;
  }
  return rank_of(x) == RANK_UNKNOWN;
}

bool is_repeatable(const graph *g, int first) {
  for (int i = first; i < g->nodes.count; i++) {
    const node *next = g->nodes.items[i];
    if (next->op == OP_ENTROPY || next->op == OP_CUSTOM) return false;
    for (int k = 0; k < COUNT_OF(next->bodies) && next->bodies[k]; k++)
      if (!is_repeatable(next->bodies[k], 0)) return false;
  }
  return true;
}
