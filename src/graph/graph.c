#include "graph/graph.h"

const char *op_name(op op) {
  static const char *const names[] = {
#define X(id, name) #name,
      OPS(X)
#undef X
  };
  return names[op];
}

module *module_create(arena *arena) {
  static const origin nowhere = {"", ""};
  module *module = NEW(arena, struct module);
  *module =
      (struct module){.arena = arena, .dims = dim_table_create(arena), .main = NEW(arena, graph), .origin = &nowhere};
  module->main->module = module;
  return module;
}

graph *graph_create(graph *parent) {
  graph *body = NEW(parent->module->arena, graph);
  body->module = parent->module;
  body->parent = parent;
  return body;
}

value *value_create(module *module, value_type type) {
  value *fresh = NEW(module->arena, value);
  *fresh = (value){.id = module->value_count++, .type = type, .storage = type.element};
  return fresh;
}

value *graph_add_parameter(graph *graph, value_type type, const char *name) {
  value *parameter = value_create(graph->module, type);
  parameter->name = name;
  PUSH(graph->module->arena, graph->parameters, parameter);
  return parameter;
}

node *graph_add_node(graph *graph, op op, const attributes *as, value *const *inputs, int input_count) {
  arena *arena = graph->module->arena;
  node *fresh = NEW(arena, node);
  fresh->op = op;
  fresh->origin = graph->module->origin;
  if (as) fresh->as = *as;
  for (int i = 0; i < input_count; i++) PUSH(arena, fresh->inputs, inputs[i]);
  PUSH(arena, graph->nodes, fresh);
  return fresh;
}

value *node_add_output(graph *graph, node *node, value_type type) {
  value *output = value_create(graph->module, type);
  output->producer = node;
  PUSH(graph->module->arena, node->outputs, output);
  return output;
}

void node_for_each_dim(const node *node, void (*visit)(dim, void *), void *context) {
  const attributes *as = &node->as;
  const int rank = node->outputs.count ? rank_of(result_of(node)) : 0;
  struct {
    const dim *items;
    int count;
  } runs[3] = {0};
#define RUN(index, first, length) (runs[index].items = (first), runs[index].count = (length))
  switch (node->op) {
    case OP_DIMS:
    case OP_BIND: RUN(0, as->dims.items, as->dims.count); break;
    case OP_SLICE: RUN(0, as->slice.start, rank), RUN(1, as->slice.step, rank); break;
    case OP_PAD: RUN(0, as->pad.before, rank); break;
    case OP_POOL: RUN(0, as->pool.window.before, as->pool.window.rank); break;
    case OP_CONV: RUN(0, as->conv.window.before, as->conv.window.rank); break;
    case OP_CHECK: RUN(0, &as->check.found, 1), RUN(1, &as->check.expected, 1); break;
    case OP_IF: RUN(0, &as->branch.condition, 1); break;
    case OP_LOOP: RUN(0, &as->loop.limit, 1), RUN(1, &as->loop.turn, 1), RUN(2, &as->loop.go_on, 1); break;
    case OP_CONTAINER: RUN(0, &as->container.position, 1); break;
    default: break;
  }
#undef RUN
  for (int r = 0; r < COUNT_OF(runs); r++)
    for (int i = 0; i < runs[r].count; i++)
      if (runs[r].items[i]) visit(runs[r].items[i], context);
}

void invert_permutation(const int *permutation, int rank, int *inverse) {
  for (int i = 0; i < rank; i++) inverse[permutation[i]] = i;
}
