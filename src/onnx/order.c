#include "onnx/order.h"

#include "graph/build.h"

typedef struct vertex {
  const onnx_node *node;
  VEC(struct vertex *) sources;
  int sources_seen;
  enum { UNNEEDED, NEEDED, OPEN, PLACED } state;
} vertex;

typedef struct sorter {
  arena *arena, *scratch;
  table *known;
  node_order *order;
  table makers;  // a vertex for each node output
  table given;   // the inputs, and the free names found so far
  VEC(vertex *) stack;
} sorter;

const char *node_label(const onnx_node *node) {
  return *node->name || !node->outputs.count ? node->name : node->outputs.items[0];
}

// An input hides a node's output of the same name, which is how a model is cut.
static void need(sorter *s, vertex *user, const char *name) {
  if (!*name || table_get_name(&s->given, name)) return;
  vertex *maker = table_get_name(&s->makers, name);
  if (maker) {
    if (user) PUSH(s->scratch, user->sources, maker);
    if (maker->state == UNNEEDED) PUSH(s->scratch, s->stack, maker);
    maker->state = NEEDED;
    *table_at_name(&s->order->needed, name) = s->order;
  } else if (!table_get_name(&s->order->initializers, name)) {
    *table_at_name(&s->given, name) = s;
    PUSH(s->arena, s->order->free_names, name);
  }
}

static void mark_needed(sorter *s, const onnx_graph *graph) {
  EACH (port, graph->outputs) need(s, NULL, port->name);
  while (s->stack.count) {
    vertex *user = s->stack.items[--s->stack.count];
    EACH (name, user->node->inputs) need(s, user, name);
    EACH (attribute, user->node->attributes) {
      if (!attribute->graph) continue;
      const node_order *inner = order_nodes(s->known, attribute->graph);
      EACH (name, inner->free_names) need(s, user, name);
    }
  }
}

// Depth first, on a stack of its own, since a model may be a chain of any length.
static void place(sorter *s, vertex *root) {
  PUSH(s->scratch, s->stack, root);
  while (s->stack.count) {
    vertex *top = LAST(s->stack);
    top->state = OPEN;
    if (top->sources_seen == top->sources.count) {
      top->state = PLACED;
      PUSH(s->arena, s->order->nodes, top->node);
      s->stack.count--;
      continue;
    }
    vertex *source = top->sources.items[top->sources_seen++];
    if (source->state == OPEN)
      fail_invalid_model("the graph has a cycle: node '%s' (%s) depends on its own result", node_label(source->node),
                         source->node->op_type);
    if (source->state == NEEDED) PUSH(s->scratch, s->stack, source);
  }
}

const node_order *order_nodes(table *known, const onnx_graph *graph) {
  const uintptr_t key = (uintptr_t)graph;
  void **answer = table_at(known, &key, sizeof key);
  if (*answer) return *answer;
  arena *scratch = arena_create(known->arena);
  sorter s = {known->arena, scratch, known, NEW(known->arena, node_order), {.arena = scratch}, {.arena = scratch}, {0}};
  s.order->initializers.arena = s.order->needed.arena = s.arena;
  EACH (tensor, graph->initializers) *table_at_name(&s.order->initializers, tensor->name) = tensor;
  EACH (port, graph->inputs) *table_at_name(&s.given, port->name) = port;

  vertex *vertices = NEW_ARRAY(scratch, vertex, graph->nodes.count);
  for (int i = 0; i < graph->nodes.count; i++) {
    vertices[i].node = graph->nodes.items[i];
    EACH (name, vertices[i].node->outputs) {
      void **maker = table_at_name(&s.makers, name);
      if (*maker && *name)
        fail_invalid_model("'%s' is defined twice, by nodes '%s' and '%s'", name, node_label(((vertex *)*maker)->node),
                           node_label(vertices[i].node));
      *maker = &vertices[i];
    }
  }
  mark_needed(&s, graph);
  for (int i = 0; i < graph->nodes.count; i++)
    if (vertices[i].state == NEEDED) place(&s, &vertices[i]);
  arena_destroy(scratch);
  return *answer = s.order;
}
