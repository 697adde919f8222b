#include "onnx/infer.h"

#include "onnx/importer.h"
#include "onnx/limits.h"

typedef struct entry {
  const char *name;
  definition what;
  enum { UNVISITED, VISITING, KNOWN } state;
  const onnx_graph *alone;  // its node, as a graph with this one output
  value *value;             // NULL if it depends on pins
} entry;

struct inference {
  import_request request;
  importer *importer;
  scope scope;  // the values found so far
  table entries, symbols;
  int function_count;
};

inference *inference_create(arena *arena, const onnx_model *model, plugin_hooks plugins) {
  inference *in = NEW(arena, inference);
  in->request = (import_request){.model = model, .plugins = plugins};
  in->importer = importer_create(arena, &in->request);
  in->entries.arena = in->symbols.arena = arena;
  const onnx_graph *empty = NEW(arena, onnx_graph);
  in->scope = (scope){.source = empty,
                      .order = order_nodes(&in->importer->orders, empty),
                      .g = in->importer->module->main,
                      .values = {.arena = arena}};
  return in;
}

void inference_define(inference *in, const char *name, definition what) {
  *table_at_name(&in->entries, name) = arena_copy(in->importer->arena, &(entry){.name = name, what}, sizeof(entry));
}

definition inference_definition(const inference *in, const char *name) {
  const entry *found = table_get_name(&in->entries, name);
  return found ? found->what : (definition){0};
}

static entry *find_entry(const inference *in, const char *name) {
  entry *found = table_get_name(&in->entries, name);
  if (!found) fail_invalid_model("nothing defines '%s'", name);
  return found;
}

static name_list operands(inference *in, entry *wanted) {
  arena *arena = in->importer->arena;
  if (!wanted->what.node) return (name_list){0};
  if (!wanted->alone) {
    onnx_graph *alone = NEW(arena, onnx_graph);
    PUSH(arena, alone->nodes, (onnx_node *)wanted->what.node);
    PUSH(arena, alone->outputs, arena_copy(arena, &(onnx_port){.name = wanted->name}, sizeof(onnx_port)));
    wanted->alone = alone;
  }
  return order_nodes(&in->importer->orders, wanted->alone)->free_names;
}

static value *import_port(inference *in, const onnx_port *port) {
  graph *g = in->scope.g;
  const value_type type = {port->kind, port->optional, require_type(port->type),
                           input_shape(g, &in->symbols, port, g->parameters.count, &(pin){0})};
  value *parameter = graph_add_parameter(g, type, port->name);
  in->request.pins = NEW_ARRAY(in->importer->arena, pin, g->parameters.count);
  in->request.needed = NEW_ARRAY(in->importer->arena, pin_level, g->parameters.count);
  return parameter;
}

static value *import_alone(inference *in, entry *wanted) {
  importer *importer = in->importer;
  EACH (name, operands(in, wanted))
    if (!find_entry(in, name)->value) return NULL;
  for (; in->function_count < in->request.model->functions.count; in->function_count++) {
    onnx_function *added = in->request.model->functions.items[in->function_count];
    *table_at_name(&importer->functions, function_key(importer->arena, added->domain, added->name, added->overload)) =
        added;
  }
  importer->scope = &in->scope;
  importer->node_count = importer->problems.count = 0;
  importer->needs_pins = false;
  value_list results = {0};
  stoker_error *error;
  CATCH(error, results = import_body(&(call){.importer = importer}, wanted->alone, in->scope.g, NULL, 0));
  if (!error) return results.items[0];
  absorb_failure(importer, NULL, 0, error);
  if (importer->problems.count) fail_with_problems(importer->arena, importer->problems);
  return NULL;
}

static void import_entry(inference *in, entry *wanted) {
  const definition what = wanted->what;
  wanted->value = what.input      ? import_port(in, what.input)
                  : what.constant ? import_tensor(in->scope.g, what.constant)
                                  : import_alone(in, wanted);
  *table_at_name(&in->scope.values, wanted->name) = wanted->value;
  wanted->state = KNOWN;
}

typedef VEC(entry *) entry_stack;

// On a stack of its own, since a graph may be a chain of any length.
static void import_stack(inference *in, entry_stack *stack) {
  while (stack->count) {
    entry *top = LAST(*stack), *missing = NULL;
    top->state = VISITING;
    EACH (name, operands(in, top))
      if (!missing && find_entry(in, name)->state != KNOWN) missing = find_entry(in, name);
    if (missing && missing->state == VISITING) fail_invalid_model("'%s' depends on itself", missing->name);
    if (missing) {
      PUSH(in->importer->arena, *stack, missing);
    } else {
      import_entry(in, top);
      stack->count--;
    }
  }
}

static value *find_value(inference *in, const char *name) {
  entry *wanted = find_entry(in, name);
  if (wanted->state == KNOWN) return wanted->value;
  entry_stack *stack = NEW(in->importer->arena, entry_stack);
  PUSH(in->importer->arena, *stack, wanted);
  stoker_error *error;
  CATCH(error, import_stack(in, stack));
  EACH (unfinished, *stack) unfinished->state = UNVISITED;
  if (error) fail_with(error);
  return wanted->value;
}

const value_type *inference_type(inference *in, const char *name) {
  const value *x = find_value(in, name);
  return x ? &x->type : NULL;
}

const void *inference_elements(inference *in, const char *name) {
  value *x = find_value(in, name);
  return x ? value_data(in->importer->module, x) : NULL;
}
