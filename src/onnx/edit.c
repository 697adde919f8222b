#include "onnx/edit.h"

static onnx_port *port_of_tensor(arena *arena, const onnx_tensor *tensor) {
  onnx_port port = {.name = tensor->name, .type = tensor->type, .has_shape = true};
  EACH (size, tensor->sizes) PUSH(arena, port.dims, (onnx_dim){size, ""});
  return arena_copy(arena, &port, sizeof port);
}

// The best description that the graph has of each of its values.
static table describe_values(arena *arena, const onnx_graph *graph) {
  table ports = {.arena = arena};
  EACH (node, graph->nodes)
    EACH (name, node->outputs)
      if (*name) *table_at_name(&ports, name) = arena_copy(arena, &(onnx_port){.name = name}, sizeof(onnx_port));
  EACH (port, graph->annotations)
    if (table_get_name(&ports, port->name)) *table_at_name(&ports, port->name) = port;
  EACH (port, graph->outputs) *table_at_name(&ports, port->name) = port;
  EACH (tensor, graph->initializers) *table_at_name(&ports, tensor->name) = port_of_tensor(arena, tensor);
  EACH (port, graph->inputs) *table_at_name(&ports, port->name) = port;
  return ports;
}

static port_list complete(arena *arena, const table *described, port_list ports) {
  port_list completed = {0};
  EACH (port, ports) {
    onnx_port *stated = table_get_name(described, port->name);
    if (!stated)
      fail(STOKER_INVALID_ARGUMENT, "Use the name of an input, a weight or a node's output in the main graph.",
           "the model has no value called '%s'", port->name);
    PUSH(arena, completed, port->type ? port : stated);
  }
  return completed;
}

onnx_model *onnx_with_ports(arena *arena, const onnx_model *model, port_list inputs, port_list outputs) {
  const table described = describe_values(arena, model->graph);
  onnx_graph cut = {.nodes = model->graph->nodes,
                    .inputs = complete(arena, &described, inputs),
                    .outputs = complete(arena, &described, outputs),
                    .annotations = model->graph->annotations};
  table supplied = {.arena = arena};
  EACH (port, cut.inputs) {
    if (!port->type)
      fail(STOKER_INVALID_ARGUMENT, "Give the new input a type and a shape.",
           "the model does not state the type of '%s'", port->name);
    *table_at_name(&supplied, port->name) = port;
  }
  EACH (tensor, model->graph->initializers)
    if (!table_get_name(&supplied, tensor->name)) PUSH(arena, cut.initializers, tensor);

  onnx_model *edited = arena_copy(arena, model, sizeof *model);
  edited->graph = arena_copy(arena, &cut, sizeof cut);
  return edited;
}
