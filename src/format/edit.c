#include "format/edit.h"

// ---- What is needed ----

typedef struct needs {
  table names;
  name_list unexplored;
} needs;

static void need(needs *needed, const char *name) {
  void **known = table_at_name(&needed->names, name);
  if (!*known) PUSH(needed->names.arena, needed->unexplored, name);
  *known = needed->names.arena;
}

// Also what its bodies take from outside, and, harmlessly, what they define.
static void need_inputs(needs *needed, const onnx_node *node) {
  EACH (name, node->inputs) need(needed, name);
  EACH (attribute, node->attributes) {
    if (!attribute->graph) continue;
    EACH (inner, attribute->graph->nodes) need_inputs(needed, inner);
    EACH (port, attribute->graph->outputs) need(needed, port->name);
  }
}

static bool is_needed(const table *needed, const onnx_node *node) {
  EACH (name, node->outputs)
    if (*name && table_get_name(needed, name)) return true;
  return !node->outputs.count;  // it is there for its effect
}

// The names on which the outputs depend. The nodes need not be in order.
static table needed_values(arena *arena, const onnx_graph *graph) {
  needs needed = {.names.arena = arena};
  table makers = {.arena = arena};
  EACH (port, graph->outputs) need(&needed, port->name);
  EACH (node, graph->nodes) {
    if (!node->outputs.count) need_inputs(&needed, node);
    EACH (name, node->outputs)
      if (*name) *table_at_name(&makers, name) = node;
  }
  while (needed.unexplored.count) {
    const onnx_node *maker = table_get_name(&makers, needed.unexplored.items[--needed.unexplored.count]);
    if (maker) need_inputs(&needed, maker);
  }
  return needed.names;
}

#define KEEP_IF(item, vec, condition)             \
  do {                                            \
    int kept_ = 0;                                \
    EACH (item, vec)                              \
      if (condition) (vec).items[kept_++] = item; \
    (vec).count = kept_;                          \
  } while (0)

static void trim_graph(arena *arena, onnx_graph *graph, table *dropped) {
  const table needed = needed_values(arena, graph);
  table constants = {.arena = arena};
  EACH (tensor, graph->initializers) *table_at_name(&constants, tensor->name) = tensor;
  EACH (node, graph->nodes)
    for (int i = 0; i < node->outputs.count && !is_needed(&needed, node); i++)
      *table_at_name(dropped, node->outputs.items[i]) = node;
  KEEP_IF(node, graph->nodes, is_needed(&needed, node));
  KEEP_IF(tensor, graph->initializers, table_get_name(&needed, tensor->name));
  KEEP_IF(port, graph->inputs, table_get_name(&needed, port->name) || !table_get_name(&constants, port->name));
  KEEP_IF(port, graph->annotations, table_get_name(&needed, port->name));
  EACH (node, graph->nodes)
    EACH (attribute, node->attributes)
      if (attribute->graph) trim_graph(arena, attribute->graph, &(table){.arena = arena});
}

static void note_operators(table *called, const onnx_graph *graph) {
  EACH (node, graph->nodes) {
    *table_at_name(called, node->op_type) = node;
    EACH (attribute, node->attributes)
      if (attribute->graph) note_operators(called, attribute->graph);
  }
}

table drop_unneeded(arena *arena, onnx_model *model) {
  table dropped = {.arena = arena}, called = {.arena = arena};
  trim_graph(arena, model->graph, &dropped);
  note_operators(&called, model->graph);
  for (size_t before = 0; before != called.count;) {
    before = called.count;
    EACH (function, model->functions) {
      if (!table_get_name(&called, function->name)) continue;
      note_operators(&called, &function->body);
      EACH (attribute, function->defaults)
        if (attribute->graph) note_operators(&called, attribute->graph);
    }
  }
  KEEP_IF(function, model->functions, table_get_name(&called, function->name));
  return dropped;
}

// ---- The user's edits ----

static onnx_port *find_port(onnx_port *const *ports, int count, const char *name) {
  for (int i = 0; i < count; i++)
    if (!strcmp(ports[i]->name, name)) return ports[i];
  return NULL;
}
#define FIND_PORT(ports, name) find_port((ports).items, (ports).count, name)

static void require_value(arena *arena, const onnx_graph *graph, const char *wanted) {
  name_list names = {0};
  EACH (port, graph->inputs) PUSH(arena, names, port->name);
  EACH (tensor, graph->initializers) PUSH(arena, names, tensor->name);
  EACH (node, graph->nodes)
    EACH (name, node->outputs) PUSH(arena, names, name);
  EACH (name, names)
    if (*name && !strcmp(name, wanted)) return;
  fail(STOKER_INVALID_ARGUMENT, "Use the name of an input, an initializer or a node's output.",
       "the graph has no value '%s'%s", wanted, format_suggestion(arena, wanted, names.items, names.count));
}

// A new port with all that the model says of a value.
static onnx_port *port_for(arena *arena, const onnx_graph *graph, const char *name) {
  require_value(arena, graph, name);
  const onnx_port *known = FIND_PORT(graph->inputs, name);
  if (!known) known = FIND_PORT(graph->outputs, name);
  if (!known) known = FIND_PORT(graph->annotations, name);
  onnx_port *port = arena_copy(arena, known ? known : &(onnx_port){.name = name}, sizeof *port);
  EACH (tensor, graph->initializers) {
    if (known || strcmp(tensor->name, name)) continue;
    port->type = tensor->type;
    fix_port_sizes(arena, port, tensor->sizes.count, tensor->sizes.items);
  }
  return port;
}

void fix_port_sizes(arena *arena, onnx_port *port, int rank, const int64_t *shape) {
  const bool same_rank = port->has_shape && port->dims.count == rank;
  __typeof__(port->dims) dims = {0};
  for (int axis = 0; axis < rank; axis++)
    PUSH(arena, dims, shape[axis] < 0 && same_rank ? port->dims.items[axis] : (onnx_dim){shape[axis], ""});
  port->dims = dims;
  port->has_shape = true;
}

static void edit_input(arena *arena, onnx_graph *graph, const input_edit *edit) {
  onnx_port *port = FIND_PORT(graph->inputs, edit->name);
  if (!port) PUSH(arena, graph->inputs, port = port_for(arena, graph, edit->name));
  KEEP_IF(tensor, graph->initializers, strcmp(tensor->name, edit->name));
  EACH (node, graph->nodes)
    for (int i = 0; i < node->outputs.count; i++)
      if (!strcmp(node->outputs.items[i], edit->name)) node->outputs.items[i] = format(arena, "%s (cut)", edit->name);

  if (edit->type) port->type = (int)edit->type;
  if (!port->type)
    fail(STOKER_INVALID_ARGUMENT, "Give the new input a type.", "the model does not say what type '%s' has",
         edit->name);
  if (edit->shape.rank < 0) return;
  fix_port_sizes(arena, port, edit->shape.rank, edit->shape.extents);
  for (int axis = 0; axis < edit->shape.rank; axis++) port->dims.items[axis].size = edit->shape.extents[axis];
}

void apply_edits(arena *arena, onnx_model *model, const settings *edits) {
  onnx_graph *graph = model->graph;
  if (edits->outputs.count) {
    __typeof__(graph->outputs) outputs = {0};
    EACH (name, edits->outputs) PUSH(arena, outputs, port_for(arena, graph, name));
    graph->outputs = outputs;
  }
  if (!edits->input_edits.count) return;

  const table before = needed_values(arena, graph);
  EACH (edit, edits->input_edits) edit_input(arena, graph, &edit);
  const table after = needed_values(arena, graph);
  KEEP_IF(port, graph->inputs, table_get_name(&after, port->name) || !table_get_name(&before, port->name));
  // What the model says of shapes downstream may no longer be true.
  graph->annotations.count = 0;
  EACH (port, graph->outputs) {
    port->has_shape = false;
    port->dims.count = 0;
  }
}

// ---- Describing ----

stoker_port describe_declared(arena *arena, const onnx_port *declared) {
  int64_t *shape = NEW_ARRAY(arena, int64_t, declared->dims.count);
  const char **names = NEW_ARRAY(arena, const char *, declared->dims.count);
  for (int axis = 0; axis < declared->dims.count; axis++) {
    const onnx_dim size = declared->dims.items[axis];
    shape[axis] = size.size < 0 ? -1 : size.size;
    if (size.size < 0)
      names[axis] = !onnx_is_placeholder(size.name) ? arena_text(arena, size.name)
                                                    : format(arena, "%s[%d]", declared->name, axis);
  }
  const stoker_type type = stoker_type_size((stoker_type)declared->type) ? (stoker_type)declared->type : STOKER_NO_TYPE;
  return (stoker_port){arena_text(arena, declared->name),
                       declared->kind,
                       declared->optional,
                       type,
                       declared->has_shape ? declared->dims.count : -1,
                       shape,
                       .dim_names = names};
}
