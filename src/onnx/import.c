// The model's ports, and the course of an import.
#include "onnx/importer.h"

#include "graph/build_control.h"

port_list onnx_inputs(arena *arena, const onnx_model *model) {
  table initialized = {.arena = arena};
  EACH (tensor, model->graph->initializers) *table_at_name(&initialized, tensor->name) = tensor;
  port_list inputs = {0};
  EACH (port, model->graph->inputs)
    if (!table_get_name(&initialized, port->name)) PUSH(arena, inputs, port);
  return inputs;
}

// ---- Types that the user asks for ----

static stoker_type outer_type(const import_request *request, const char *name, const value_type *inner) {
  for (size_t i = 0; i < request->io_type_count; i++) {
    const stoker_io_type wish = request->io_types[i];
    if (strcmp(wish.name, name) != 0 || wish.type == inner->element) continue;
    if (inner->kind != STOKER_TENSOR || inner->optional)
      fail(STOKER_INVALID_ARGUMENT, "Leave its type as it is.", "only a plain tensor can be given another type");
    return wish.type;
  }
  return inner->element;
}

static bool has_port(port_list ports, const char *name) {
  EACH (port, ports)
    if (!strcmp(port->name, name)) return true;
  return false;
}

static void check_io_types(const import_request *request, port_list inputs) {
  for (size_t i = 0; i < request->io_type_count; i++) {
    const stoker_io_type wish = request->io_types[i];
    if (!has_port(inputs, wish.name) && !has_port(request->model->graph->outputs, wish.name))
      fail(STOKER_INVALID_ARGUMENT, "Use one of the names that `stoker inspect` lists.",
           "a type is given for '%s', which is no input or output of the model", wish.name);
    if (!stoker_type_name(wish.type))
      fail(STOKER_INVALID_ARGUMENT, "Use a stoker_type.", "the type given for '%s' does not exist", wish.name);
  }
}

// ---- Inputs ----

bool onnx_is_placeholder(const char *name) {
  static const char *const placeholders[] = {"",        "?",       "*",   "-1",  "None",    "none",    "null", "unk",
                                             "unknown", "Unknown", "any", "Any", "dynamic", "Dynamic", "_"};
  for (int i = 0; i < COUNT_OF(placeholders); i++)
    if (!strcmp(name, placeholders[i])) return true;
  return false;
}

// `symbols` holds those that have a name.
static dim input_dim(graph *g, table *symbols, const onnx_port *port, int axis) {
  module *module = g->module;
  const onnx_dim declared = axis < port->dims.count ? port->dims.items[axis] : (onnx_dim){-1, ""};
  if (declared.size >= 0) return ir_dim(g, declared.size);
  if (port->kind == STOKER_SEQUENCE || port->optional) return NULL;

  const bool named = !onnx_is_placeholder(declared.name);
  dim symbol = named ? table_get_name(symbols, declared.name) : NULL;
  if (symbol) return symbol;
  symbol = dim_symbol(module->dims, named ? declared.name : format(module->arena, "%s[%d]", port->name, axis), 0,
                      DIM_LARGEST_SIZE);
  if (named) *table_at_name(symbols, declared.name) = (void *)symbol;
  PUSH(module->arena, g->fresh_symbols, symbol);
  return symbol;
}

shape input_shape(graph *g, table *symbols, const onnx_port *port, const pin *pin) {
  if (pin->level >= PIN_SHAPE) return shape_from_sizes(g->module->dims, pin->sizes, pin->rank);
  shape result = {.rank = port->has_shape ? port->dims.count : pin->level ? pin->rank : RANK_UNKNOWN};
  shape_check_rank(result.rank);
  for (int axis = 0; axis < result.rank; axis++) result.dims[axis] = input_dim(g, symbols, port, axis);
  return result;
}

// Gives the parameter its type, and returns what the nodes see of it.
static value *import_input(importer *importer, table *symbols, const onnx_port *port, int index) {
  graph *g = importer->module->main;
  const pin *pin = &importer->request->pins[index];
  if (!port->type)
    fail(STOKER_UNSUPPORTED, "Stoker takes tensors, sequences of tensors, and optionals of those.",
         "its type is missing, or is a map, a sparse tensor or a nested sequence");
  const value_type inner = {port->kind, port->optional, require_type(port->type), input_shape(g, symbols, port, pin)};
  value *x = g->parameters.items[index];
  x->type = inner;
  x->storage = x->type.element = outer_type(importer->request, port->name, &inner);

  if (inner.kind == STOKER_SEQUENCE || inner.optional)
    return inner.kind == STOKER_TENSOR && pin->level && pin->rank < 0 ? ir_optional(g, NULL, inner) : x;
  if (inner.shape.rank < 0) specialise_on_shape(importer, x);
  return ir_cast(g, pin->level == PIN_VALUE ? ir_constant(g, element_of(x), inner.shape, pin->data) : x, inner.element);
}

static value_list import_inputs(importer *importer, port_list ports) {
  table symbols = {.arena = importer->arena};
  value_list arguments = {0};
  EACH (port, ports) graph_add_parameter(importer->module->main, (value_type){.shape.rank = RANK_UNKNOWN}, port->name);
  for (int i = 0; i < ports.count; i++) {
    value *argument = NULL;
    stoker_error *error;
    CATCH(error, argument = import_input(importer, &symbols, ports.items[i], i));
    if (error) absorb_failure(importer, NULL, 0, error_within(error, "input '%s'", ports.items[i]->name));
    PUSH(importer->arena, arguments, argument);
  }
  return arguments;
}

// ---- Outputs ----

static void import_output(importer *importer, const onnx_port *port, value *x) {
  graph *g = importer->module->main;
  const stoker_type wanted = outer_type(importer->request, port->name, &x->type);
  g->module->origin = arena_copy(importer->arena, &(origin){port->name, "output"}, sizeof(origin));
  if (wanted != element_of(x) && rank_of(x) < 0) specialise_on_shape(importer, x);
  if (rank_of(x) < 0) x->type.shape.rank = RANK_UNKNOWN;
  PUSH(importer->arena, g->results, ir_cast(g, x, wanted));
}

importer *importer_create(arena *arena, const import_request *request) {
  module *module = module_create(arena);
  const table empty = {.arena = arena};
  const importer state = {request, arena, module,       graph_create(module->main), empty, empty,
                          empty,   empty, .scope = NULL};
  return arena_copy(arena, &state, sizeof state);
}

module *onnx_import(arena *arena, const import_request *request) {
  importer state = *importer_create(arena, request);
  module *module = state.module;
  const port_list inputs = onnx_inputs(arena, request->model), outputs = request->model->graph->outputs;
  if (!outputs.count) fail_invalid_model("the model has no outputs");
  check_io_types(request, inputs);

  const value_list arguments = import_inputs(&state, inputs);
  const value_list results = import_main(&state, arguments.items, arguments.count);
  for (int i = 0; i < results.count; i++) {
    stoker_error *error = NULL;
    if (results.items[i]) CATCH(error, import_output(&state, outputs.items[i], results.items[i]));
    if (error) absorb_failure(&state, NULL, 0, error_within(error, "output '%s'", outputs.items[i]->name));
  }
  if (state.problems.count) fail_with_problems(arena, state.problems);
  if (state.needs_pins) return NULL;

  EACH (current, module->main->nodes) PUSH(arena, state.weights->nodes, current);
  module->main->nodes = state.weights->nodes;
  return module;
}
