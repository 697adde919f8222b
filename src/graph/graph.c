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
