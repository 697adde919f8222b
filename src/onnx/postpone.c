#include "onnx/postpone.h"

enum { LONGEST_EXCERPT = 48 };

void postpone(arena *arena, postponed *waiting, const onnx_node *node) {
  PUSH(arena, waiting->nodes, node);
  waiting->outputs.arena = arena;
  EACH (name, node->outputs)
    if (*name) *table_at_name(&waiting->outputs, name) = waiting;
}

bool is_postponed(const postponed *waiting, const char *name) {
  return waiting->nodes.count && table_get_name(&waiting->outputs, name);
}

static bool names_postponed(const postponed *waiting, name_list names) {
  EACH (name, names)
    if (is_postponed(waiting, name)) return true;
  return false;
}

bool uses_postponed(importer *importer, const postponed *waiting, const onnx_node *node) {
  if (!waiting->nodes.count) return false;
  EACH (attribute, node->attributes)
    if (attribute->graph && names_postponed(waiting, order_nodes(&importer->orders, attribute->graph)->free_names))
      return true;
  return names_postponed(waiting, node->inputs);
}

// A graph of the postponed nodes and these, which stands within the scope that they are from.
static const onnx_graph *make_excerpt(arena *arena, const postponed *waiting, const onnx_node *const *nodes, int count,
                                      port_list outputs) {
  onnx_graph *excerpt = NEW(arena, onnx_graph);
  EACH (node, waiting->nodes) PUSH(arena, excerpt->nodes, (onnx_node *)node);
  for (int i = 0; i < count; i++) PUSH(arena, excerpt->nodes, (onnx_node *)nodes[i]);
  excerpt->outputs = outputs;
  return excerpt;
}

static port_list needed_outputs(arena *arena, const node_order *order, const onnx_node *node) {
  port_list ports = {0};
  EACH (name, node->outputs)
    if (table_get_name(&order->needed, name))
      PUSH(arena, ports, arena_copy(arena, &(onnx_port){.name = name}, sizeof(onnx_port)));
  return ports;
}

// Whether a result says less than each branch that it comes from: its rank, or its elements as sizes.
static bool is_blurred(const value *x) {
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

// Whether the nodes from `first` on would give the same if they were run again.
static bool is_repeatable(const graph *g, int first) {
  for (int i = first; i < g->nodes.count; i++) {
    const node *next = g->nodes.items[i];
    if (next->op == OP_ENTROPY || next->op == OP_CUSTOM) return false;
    for (int k = 0; k < COUNT_OF(next->bodies) && next->bodies[k]; k++)
      if (!is_repeatable(next->bodies[k], 0)) return false;
  }
  return true;
}

// It has an allowance of forks of its own.
static value_list import_excerpt(importer *importer, const scope *in, const onnx_graph *excerpt) {
  scope inner = open_scope(importer, in, in->frame, excerpt, in->g);
  inner.forks_at_once = true;
  const int forks = importer->forks;
  importer->forks = 0;
  const value_list results = import_whole(importer, &inner, 0);
  importer->forks = forks;
  return results;
}

bool import_or_postpone(importer *importer, scope *in, postponed *waiting, const onnx_node *node) {
  const port_list outputs = needed_outputs(importer->arena, in->order, node);
  const onnx_graph *excerpt = make_excerpt(importer->arena, waiting, &node, 1, outputs);
  if (order_nodes(&importer->orders, excerpt)->nodes.count > LONGEST_EXCERPT) return false;
  const int start = in->g->nodes.count;
  const value_list results = import_excerpt(importer, in, excerpt);
  bool blurred = false;
  EACH (result, results) blurred |= is_blurred(result);
  if (!blurred) {
    for (int i = 0; i < results.count; i++) define_name(in, outputs.items[i]->name, results.items[i]);
    return true;
  }
  const bool may_wait = is_repeatable(in->g, start);
  in->g->nodes.count = start;
  if (may_wait) postpone(importer->arena, waiting, node);
  return may_wait;
}

value_list import_remainder(importer *importer, const scope *in, const postponed *waiting, int position) {
  const int left = in->order->nodes.count - position;
  const onnx_node *const *rest = left ? in->order->nodes.items + position : NULL;
  return import_excerpt(importer, in, make_excerpt(importer->arena, waiting, rest, left, in->source->outputs));
}

value *import_postponed(importer *importer, const scope *in, const postponed *waiting, onnx_port *output) {
  port_list alone = {0};
  PUSH(importer->arena, alone, output);
  return import_excerpt(importer, in, make_excerpt(importer->arena, waiting, NULL, 0, alone)).items[0];
}
