// The model's ports, and the course of an import.
#include "onnx/implied_sizes.h"
#include "onnx/importer.h"

#include "graph/assume.h"
#include "graph/build_control.h"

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

// Gives the parameter its type, and returns what the nodes see of it.
static value *import_input(importer *importer, table *names, const onnx_port *port, int index) {
  graph *g = importer->module->main;
  const pin *pin = &importer->request->pins[index];
  if (!port->type)
    fail(STOKER_UNSUPPORTED, "Stoker takes tensors, sequences of tensors, and optionals of those.",
         "its type is missing, or is a map, a sparse tensor or a nested sequence");
  const value_type inner = {port->kind, port->optional, require_type(port->type),
                            input_shape(g, names, port, index, pin)};
  value *x = g->parameters.items[index];
  x->type = inner;
  x->storage = x->type.element = outer_type(importer->request, port->name, &inner);

  if (inner.kind == STOKER_SEQUENCE || inner.optional)
    return inner.kind == STOKER_TENSOR && pin->level && pin->rank < 0 ? ir_optional(g, NULL, inner) : x;
  if (inner.shape.rank < 0) specialise_on_shape(importer, x);
  return ir_cast(g, pin->level == PIN_VALUE ? ir_constant(g, element_of(x), inner.shape, pin->data) : x, inner.element);
}

// Lists the inputs that a run gives, with what the nodes see of each. The others keep their initializers.
static value_list import_inputs(importer *importer, port_list ports, bool trusts_names, port_list *given) {
  graph *g = importer->module->main;
  const pin *pins = importer->request->pins;
  const int required = onnx_inputs(importer->arena, importer->request->model).count;
  table names = {.arena = importer->arena};
  value_list arguments = {0};
  EACH (port, ports) graph_add_parameter(g, (value_type){.shape.rank = RANK_UNKNOWN}, port->name);
  for (int i = 0; i < ports.count; i++) find_differing_namesakes(g, &names, ports.items[i], i, &pins[i]);
  table *shared = trusts_names ? &names : NULL;
  for (int i = 0; i < ports.count; i++) {
    if (i >= required && (!pins[i].level || pins[i].rank < 0)) {
      value *unused = g->parameters.items[i];
      unused->type.optional = true;
      unused->storage = unused->type.element = require_type(ports.items[i]->type);
      continue;
    }
    value *argument = NULL;
    stoker_error *error;
    CATCH(error, argument = import_input(importer, shared, ports.items[i], i));
    if (error) absorb_failure(importer, NULL, 0, error_within(error, "input '%s'", ports.items[i]->name));
    PUSH(importer->arena, arguments, argument);
    PUSH(importer->arena, *given, ports.items[i]);
  }
  assumptions *known = importer->module->assumptions;
  if (known->example.count < known->places.count) known->example.count = 0;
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

static module *import_as_declared(arena *arena, const import_request *request, bool trusts_names) {
  importer state = *importer_create(arena, request);
  module *module = state.module;
  const port_list inputs = onnx_parameters(arena, request->model), outputs = request->model->graph->outputs;
  if (!outputs.count) fail_invalid_model("the model has no outputs");
  check_io_types(request, inputs);

  module->assumptions = arena_copy(arena, &(assumptions){.decided.arena = arena}, sizeof(assumptions));
  port_list given = {0};
  const value_list arguments = import_inputs(&state, inputs, trusts_names, &given);
  const value_list results = import_main(&state, given, arguments.items);
  for (int i = 0; i < results.count; i++) {
    stoker_error *error = NULL;
    if (results.items[i]) CATCH(error, import_output(&state, outputs.items[i], results.items[i]));
    if (error) absorb_failure(&state, NULL, 0, error_within(error, "output '%s'", outputs.items[i]->name));
  }
  if (state.problems.count) fail_with_problems(arena, state.problems);
  if (state.needs_pins) return NULL;

  module->assumptions->closed = true;
  EACH (current, module->main->nodes) PUSH(arena, state.weights->nodes, current);
  module->main->nodes = state.weights->nodes;
  return module;
}

// From an import in which each axis has a symbol of its own. If that fails, nothing is implied.
static implied_list implied_whatever_the_names(arena *arena, const import_request *request, int input_count) {
  import_request apart = *request;
  apart.needed = NEW_ARRAY(arena, pin_level, input_count);
  const module *imported = NULL;
  stoker_error *error;
  CATCH(error, imported = import_as_declared(arena, &apart, false));
  stoker_error_release(error);
  return imported ? find_implied_sizes(arena, request, imported->main) : (implied_list){0};
}

module *onnx_import(arena *arena, const import_request *request) {
  module *imported = import_as_declared(arena, request, true);
  implied_list implied = imported ? find_implied_sizes(arena, request, imported->main) : (implied_list){0};
  if (implied.count && rests_on_a_name(implied, imported->main))
    implied = implied_whatever_the_names(arena, request, imported->main->parameters.count);
  if (!implied.count) return imported;

  const port_list inputs = onnx_inputs(arena, request->model);
  EACH (fixed, implied) inputs.items[fixed.input]->dims.items[fixed.axis] = (onnx_dim){fixed.size, ""};
  imported = import_as_declared(arena, request, true);
  // The checks are gone, and what a pin implies is not in the engine's signature.
  for (int i = 0; imported && i < implied.count; i++)
    guard_size(arena, &imported->assumptions->held, input_place(implied.items[i].input, implied.items[i].axis),
               implied.items[i].size);
  return imported;
}
