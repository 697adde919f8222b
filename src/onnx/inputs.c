// The model's inputs: which there are, and the symbols for their dynamic dimensions.
#include "graph/assume.h"
#include "onnx/importer.h"

static port_list inputs_by_kind(arena *arena, const onnx_model *model, bool with_initializer) {
  table initialized = {.arena = arena};
  EACH (tensor, model->graph->initializers) *table_at_name(&initialized, tensor->name) = tensor;
  port_list inputs = {0};
  EACH (port, model->graph->inputs)
    if (!table_get_name(&initialized, port->name) != with_initializer) PUSH(arena, inputs, port);
  return inputs;
}

port_list onnx_inputs(arena *arena, const onnx_model *model) { return inputs_by_kind(arena, model, false); }

// Before IR version 4, every initializer had to be listed as an input.
port_list onnx_parameters(arena *arena, const onnx_model *model) {
  port_list all = onnx_inputs(arena, model);
  const port_list overridable = model->ir_version < 4 ? (port_list){0} : inputs_by_kind(arena, model, true);
  EACH (port, overridable)
    if (port->kind == STOKER_TENSOR && stoker_type_name((stoker_type)port->type)) PUSH(arena, all, port);
  return all;
}

bool onnx_is_placeholder(const char *name) {
  static const char *const placeholders[] = {"",        "?",       "*",   "-1",  "None",    "none",    "null", "unk",
                                             "unknown", "Unknown", "any", "Any", "dynamic", "Dynamic", "_"};
  for (int i = 0; i < COUNT_OF(placeholders); i++)
    if (!strcmp(name, placeholders[i])) return true;
  return false;
}

// The axes that have one name.
typedef struct namesakes {
  int64_t place, example;  // of the first
  bool differ;             // in the example, so that each has its own symbol
  dim symbol;
} namesakes;

static bool has_symbols(const onnx_port *port, const pin *pin) {
  return port->kind == STOKER_TENSOR && !port->optional && pin->level < PIN_SHAPE;
}

void find_differing_namesakes(graph *g, table *names, const onnx_port *port, int index, const pin *pin) {
  guard *exception = &g->module->assumptions->exception;
  for (int axis = 0; has_symbols(port, pin) && pin->example && axis < port->dims.count && axis < pin->rank; axis++) {
    const onnx_dim declared = port->dims.items[axis];
    if (declared.size >= 0 || onnx_is_placeholder(declared.name)) continue;
    const namesakes here = {.place = input_place(index, axis), .example = pin->example[axis]};
    namesakes **known = (namesakes **)table_at_name(names, declared.name);
    if (!*known) *known = arena_copy(names->arena, &here, sizeof here);
    if ((*known)->example == here.example) continue;
    (*known)->differ = true;
    if (!exception->count) guard_compare(g->module->arena, exception, (*known)->place, here.place, false);
  }
}

static dim new_symbol(graph *g, const char *name, const onnx_port *port, int index, int axis, const pin *pin) {
  arena *arena = g->module->arena;
  const dim symbol =
      dim_symbol(g->module->dims, name ? name : format(arena, "%s[%d]", port->name, axis), 0, DIM_LARGEST_SIZE);
  dim_set_source(symbol, format(arena, "dimension %d of the input '%s'", axis, port->name));
  PUSH(arena, g->fresh_symbols, symbol);
  assumptions *known = g->module->assumptions;
  if (known) PUSH(arena, known->places, input_place(index, axis));
  if (known && pin->example && axis < pin->rank) PUSH(arena, known->example, pin->example[axis]);
  return symbol;
}

// Axes of one name are assumed to be equal.
static dim input_dim(graph *g, table *names, const onnx_port *port, int index, int axis, const pin *pin) {
  const onnx_dim declared = axis < port->dims.count ? port->dims.items[axis] : (onnx_dim){-1, ""};
  if (declared.size >= 0) return ir_dim(g, declared.size);
  if (!has_symbols(port, pin)) return NULL;
  if (!names || onnx_is_placeholder(declared.name)) return new_symbol(g, NULL, port, index, axis, pin);

  namesakes **entry = (namesakes **)table_at_name(names, declared.name);
  namesakes *group = *entry = *entry ? *entry : NEW(names->arena, namesakes);
  if (group->differ) return new_symbol(g, NULL, port, index, axis, pin);
  if (!group->symbol) {
    group->place = input_place(index, axis);
    group->symbol = new_symbol(g, declared.name, port, index, axis, pin);
  } else if (g->module->assumptions) {
    guard_compare(g->module->arena, &g->module->assumptions->held, group->place, input_place(index, axis), true);
  }
  return group->symbol;
}

shape input_shape(graph *g, table *names, const onnx_port *port, int index, const pin *pin) {
  if (pin->level >= PIN_SHAPE) return shape_from_sizes(g->module->dims, pin->sizes, pin->rank);
  shape result = {.rank = port->has_shape ? port->dims.count : pin->level ? pin->rank : RANK_UNKNOWN};
  shape_check_rank(result.rank);
  for (int axis = 0; axis < result.rank; axis++) result.dims[axis] = input_dim(g, names, port, index, axis, pin);
  return result;
}
