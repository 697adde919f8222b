#include "onnx/lower.h"

struct importer {
  const import_request *request;
  module *module;
  table values;   // by ONNX name
  table symbols;  // by the name of an input's dimension
  bool needs_pins;
};

port_list onnx_inputs(arena *arena, const onnx_model *model) {
  table initialized = {.arena = arena};
  EACH (tensor, model->graph->initializers) *table_at_name(&initialized, tensor->name) = tensor;
  port_list inputs = {0};
  EACH (port, model->graph->inputs)
    if (!table_get_name(&initialized, port->name)) PUSH(arena, inputs, port);
  return inputs;
}

void specialise_on(importer *importer, value *x) {
  const graph *main = importer->module->main;
  for (int i = 0; i < main->parameters.count; i++)
    if (main->parameters.items[i] == x) {
      importer->request->needed[i] = PIN_VALUE;
      importer->needs_pins = true;
    }
  fail(STOKER_UNSUPPORTED, "Make it a constant or an input of the model.", "an axis or a rank depends on data");
}

static void define(importer *importer, const char *name, value *x) {
  if (!x->name) x->name = name;
  *table_at_name(&importer->values, name) = x;
}

static value *look_up(const importer *importer, const char *name) {
  value *x = table_get_name(&importer->values, name);
  if (!x) fail_invalid_model("nothing defines '%s'", name);
  return x;
}

static dim input_dim(importer *importer, const onnx_port *port, int axis) {
  module *module = importer->module;
  const onnx_dim declared = port->dims.items[axis];
  if (declared.size >= 0) return dim_constant(module->dims, declared.size);
  const char *name = *declared.name ? declared.name : format(module->arena, "%s[%d]", port->name, axis);
  void **known = table_at_name(&importer->symbols, name);
  if (!*known) {
    *known = (void *)dim_symbol(module->dims, name, 0, DIM_LARGEST_SIZE);
    PUSH(module->arena, module->main->fresh_symbols, *known);
  }
  return *known;
}

static void import_input(importer *importer, const onnx_port *port, const pin *pin) {
  graph *g = importer->module->main;
  value_type type = {port->kind, port->optional, require_type(port->type), {0}};
  if (pin->level) type.shape = shape_from_sizes(g->module->dims, pin->sizes, pin->rank);
  for (int axis = 0; !pin->level && axis < port->dims.count; axis++)
    type.shape = shape_append(type.shape, input_dim(importer, port, axis));
  value *parameter = graph_add_parameter(g, type, port->name);
  define(importer, port->name,
         pin->level == PIN_VALUE ? ir_constant(g, type.element, type.shape, pin->data) : parameter);
}

static int64_t opset_of(const onnx_model *model, const char *domain) {
  EACH (opset, model->opsets)
    if (!strcmp(opset.domain, domain)) return opset.version;
  return 1;
}

static void import_node(importer *importer, graph *g, const onnx_node *node) {
  arena *arena = g->module->arena;
  const operator_entry *entry = find_operator(node->domain, node->op_type);
  if (!entry) fail(STOKER_UNSUPPORTED, "Export the model without it.", "the operator is not supported");
  g->module->origin = arena_copy(arena, &(origin){node->name, node->op_type}, sizeof(origin));

  call c = {.importer = importer,
            .g = g,
            .node = node,
            .opset = opset_of(importer->request->model, node->domain),
            .variant = entry->variant,
            .outputs = NEW_ARRAY(arena, value *, node->outputs.count + 1)};
  EACH (name, node->inputs) PUSH(arena, c.inputs, *name ? look_up(importer, name) : NULL);
  c.outputs[0] = entry->lower(&c);
  for (int i = 0; i < node->outputs.count; i++)
    if (*node->outputs.items[i] && c.outputs[i]) define(importer, node->outputs.items[i], c.outputs[i]);
}

module *onnx_import(arena *arena, const import_request *request) {
  importer state = {request, module_create(arena), {.arena = arena}, {.arena = arena}, false};
  graph *g = state.module->main;
  const onnx_graph *source = request->model->graph;
  const port_list inputs = onnx_inputs(arena, request->model);
  for (int i = 0; i < inputs.count; i++) import_input(&state, inputs.items[i], &request->pins[i]);
  EACH (tensor, source->initializers) define(&state, tensor->name, import_tensor(g, tensor));

  EACH (node, source->nodes) {
    stoker_error *error;
    CATCH(error, import_node(&state, g, node));
    if (state.needs_pins) {
      stoker_error_release(error);
      return NULL;
    }
    if (error) fail_with(error_within(error, "node '%s' (%s)", node->name, node->op_type));
  }
  EACH (port, source->outputs) PUSH(arena, g->results, look_up(&state, port->name));
  return state.module;
}
