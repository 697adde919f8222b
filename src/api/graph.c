// The public functions that make a model by calls: the graph and its values. graph_nodes.c has its nodes.
#include "api/graph.h"

#include "api/options.h"
#include "base/boundary.h"
#include "base/size.h"
#include "engine/compile.h"
#include "engine/model.h"
#include "engine/plugins.h"
#include "format/edit.h"
#include "onnx/custom.h"
#include "onnx/serialize.h"

enum { IR_VERSION = 10 };

// ---- Graphs ----

static stoker_graph *create_graph(arena *arena, stoker_model *base, int opset, const stoker_options *given) {
  if (opset < 1)
    REFUSE("Give the version of ONNX's operators that the nodes follow, such as 21.", "the opset is %d", opset);
  stoker_graph *graph = NEW(arena, stoker_graph);
  *graph = (stoker_graph){arena, graph, NEW(arena, onnx_graph), .opset = opset, .used.arena = arena};
  if (base) model_adopt(arena, stoker_model_retain(base));
  onnx_model *model = graph->model = base ? source_parse(arena, &base->source) : NEW(arena, onnx_model);
  graph->base = base ? model->graph : NEW(arena, onnx_graph);
  model->graph = graph->graph;
  if (!base) model->ir_version = IR_VERSION;
  if (!base) model->producer = "Stoker " STOKER_VERSION;

  const stoker_options options = options_or_defaults(given);
  plugin_list *plugins = NEW(arena, plugin_list);
  *plugins = load_plugins(arena, &options);
  graph->inference = inference_create(arena, model, plugin_hooks_for(plugins));
  EACH (tensor, graph->base->initializers)
    inference_define(graph->inference, tensor->name, (definition){.constant = tensor});
  return graph;
}

stoker_error *stoker_graph_create(stoker_model *base, int opset, const stoker_options *options, stoker_graph **graph) {
  REQUIRE_RESULT(graph);
  RETURN_CAUGHT_IN_NEW_ARENA(own, *graph = create_graph(own, base, opset, options));
}

static stoker_graph *create_body(stoker_graph *root) {
  const stoker_graph body = {.arena = root->arena, root, NEW(root->arena, onnx_graph)};
  return arena_copy(root->arena, &body, sizeof body);
}

stoker_error *stoker_graph_create_body(stoker_graph *graph, stoker_graph **body) {
  REQUIRE_RESULT(body);
  REQUIRE_ARGUMENT(graph);
  RETURN_CAUGHT(*body = create_body(graph->root));
}

void stoker_graph_release(stoker_graph *graph) {
  if (graph && graph == graph->root) arena_destroy(graph->arena);
}

// ---- Names ----

static bool is_defined(const stoker_graph *graph, const char *name) {
  const definition known = inference_definition(graph->root->inference, name);
  return known.input || known.constant || known.node;
}

static void require_free(const stoker_graph *graph, const char *name) {
  if (!name || !*name) REFUSE("Give it a name.", "a value has no name");
  if (is_defined(graph, name)) REFUSE("Give each value a name of its own.", "the graph has a value '%s' already", name);
}

void define_value(stoker_graph *graph, const char *name, definition what) {
  require_free(graph, name);
  inference_define(graph->root->inference, name, what);
}

const char *use_value(stoker_graph *graph, const char *name) {
  if (!name || (*name && !is_defined(graph, name)))
    REFUSE("Add a value before what uses it.", "the graph has no value '%s'", name ? name : "(NULL)");
  *table_at_name(&graph->root->used, name) = graph;
  return arena_text(graph->arena, name);
}

static void rename_value(stoker_graph *graph, const char *old, const char *name) {
  const onnx_node *maker = inference_definition(graph->root->inference, old).node;
  if (!maker || table_get_name(&graph->root->used, old))
    REFUSE("Add an Identity node instead.", "'%s' is no node's output, or is in use, so it cannot be renamed", old);
  define_value(graph, name = arena_text(graph->arena, name), (definition){.node = maker});
  for (int i = 0; i < maker->outputs.count; i++)
    if (!strcmp(maker->outputs.items[i], old)) maker->outputs.items[i] = name;
  inference_define(graph->root->inference, old, (definition){0});
}

stoker_error *stoker_graph_rename(stoker_graph *graph, const char *old_name, const char *name) {
  REQUIRE_ARGUMENT(graph);
  REQUIRE_ARGUMENT(old_name);
  RETURN_CAUGHT(rename_value(graph, old_name, name));
}

bool stoker_graph_has_value(const stoker_graph *graph, const char *name) {
  return graph && name && is_defined(graph, name);
}

// ---- Types and shapes ----

static stoker_port describe_value(stoker_graph *graph, const char *name) {
  const value_type *type = inference_type(graph->root->inference, name);
  stoker_port port = {.name = arena_text(graph->arena, name), .rank = -1};
  if (!type) return port;
  refine_port(graph->arena, &port, type);
  // A fraction of the largest size that there is bounds nothing either.
  int64_t *largest = NEW_ARRAY(graph->arena, int64_t, MAX(port.rank, 0));
  for (int axis = 0; axis < port.rank; axis++) {
    const dim size = type->shape.dims[axis];
    largest[axis] = size && size->high < DIM_LARGEST_SIZE / 65536 ? size->high : port.shape[axis];
  }
  port.largest = largest;
  return port;
}

stoker_error *stoker_graph_describe(stoker_graph *graph, const char *name, const stoker_port **port) {
  REQUIRE_RESULT(port);
  REQUIRE_ARGUMENT(graph);
  REQUIRE_ARGUMENT(name);
  RETURN_CAUGHT(*port = arena_copy(graph->arena, (stoker_port[]){describe_value(graph, name)}, sizeof **port));
}

static stoker_tensor evaluate(stoker_graph *graph, const char *name) {
  const stoker_port port = describe_value(graph, name);
  return (stoker_tensor){
      .data = (void *)inference_elements(graph->root->inference, name), port.type, port.rank, port.shape};
}

stoker_error *stoker_graph_evaluate(stoker_graph *graph, const char *name, stoker_tensor *tensor) {
  REQUIRE_ARGUMENT(graph);
  REQUIRE_ARGUMENT(name);
  REQUIRE_ARGUMENT(tensor);
  RETURN_CAUGHT(*tensor = evaluate(graph, name));
}

// ---- Inputs, constants and outputs ----

static onnx_port *convert_port(arena *arena, const stoker_port *given, bool with_names) {
  onnx_port *port = NEW(arena, onnx_port);
  *port = (onnx_port){arena_text(arena, given->name), given->kind, given->optional, given->rank >= 0, given->type, {0}};
  for (int axis = 0; axis < given->rank; axis++) {
    const char *name = with_names && given->dim_names ? given->dim_names[axis] : NULL;
    PUSH(arena, port->dims, (onnx_dim){MAX(given->shape[axis], -1), name ? arena_text(arena, name) : ""});
  }
  return port;
}

static void check_description(const char *name, stoker_type type, int rank, const int64_t *shape) {
  if (!stoker_type_size(type) || rank > MAX_RANK || (rank > 0 && !shape))
    REFUSE("Pass a stoker_type, and a shape with `rank` dimensions, at most 12.",
           "the type or the shape of '%s' is not valid", name);
}

static void add_input(stoker_graph *graph, const stoker_port *given) {
  check_description(given->name, given->type, given->rank, given->shape);
  onnx_port *port = convert_port(graph->arena, given, true);
  define_value(graph, port->name, (definition){.input = port});
  PUSH(graph->arena, graph->graph->inputs, port);
}

stoker_error *stoker_graph_add_input(stoker_graph *graph, const char *name, stoker_type type, int rank,
                                     const int64_t *shape, const char *const *dim_names) {
  REQUIRE_ARGUMENT(graph);
  REQUIRE_ARGUMENT(name);
  RETURN_CAUGHT(
      add_input(graph, &(stoker_port){name, STOKER_TENSOR, false, type, rank, shape, .dim_names = dim_names}));
}

onnx_tensor *convert_constant(arena *arena, const char *name, const stoker_tensor *given, bool copy) {
  check_description(name, given->type, given->rank, given->shape);
  onnx_tensor *tensor = NEW(arena, onnx_tensor);
  *tensor = (onnx_tensor){.name = arena_text(arena, name), given->type};
  bool valid = given->rank >= 0 && !given->strides && given->memory == STOKER_MEMORY_HOST;
  for (int axis = 0; axis < given->rank; axis++) {
    valid &= given->shape[axis] >= 0;
    PUSH(arena, tensor->sizes, given->shape[axis]);
  }
  const int64_t count = valid ? size_product(given->shape, given->rank) : 0, bits = type_bits(given->type);
  if (!valid || (count && !given->data))
    REFUSE("Pass dense elements in host memory, with all their sizes.", "the constant '%s' cannot be read", name);
  tensor->raw = (span){count ? given->data : "", (size_t)ceil_div(size_mul(count, bits), 8)};
  if (bits >= 8) {
    if (copy) tensor->raw.data = arena_copy(arena, tensor->raw.data, tensor->raw.size);
    return tensor;
  }
  unsigned char *packed = NEW_ARRAY(arena, unsigned char, tensor->raw.size);
  for (int64_t i = 0; i < count; i++)
    packed[i * bits / 8] |= (tensor->raw.data[i] & ((1 << bits) - 1)) << (i * bits % 8);
  tensor->raw.data = (const char *)packed;
  return tensor;
}

static void add_constant(stoker_graph *root, const char *name, const stoker_tensor *given) {
  onnx_tensor *tensor = convert_constant(root->arena, name, given, false);
  define_value(root, tensor->name, (definition){.constant = tensor});
  PUSH(root->arena, root->graph->initializers, tensor);
}

stoker_error *stoker_graph_add_constant(stoker_graph *graph, const char *name, const stoker_tensor *tensor) {
  REQUIRE_ARGUMENT(graph);
  REQUIRE_ARGUMENT(name);
  REQUIRE_ARGUMENT(tensor);
  RETURN_CAUGHT(add_constant(graph->root, name, tensor));
}

// ONNX wants outputs to have types. One that cannot be found is left for the build to explain, with all other problems.
static void add_output(stoker_graph *graph, const char *name) {
  if (!*name) REFUSE("Name a value of the graph.", "an output has no name");
  stoker_port found = {.name = use_value(graph, name), .rank = -1};
  stoker_error *error;
  CATCH(error, found = describe_value(graph, name));
  if (stoker_error_code(error) == STOKER_OUT_OF_MEMORY) fail_with(error);
  stoker_error_release(error);
  EACH (declared, graph->root->base->outputs)
    if (!found.type && !strcmp(declared->name, name)) found = describe_declared(graph->arena, declared);
  // A loop's carried values may change their shapes.
  if (graph != graph->root) found.rank = -1;
  PUSH(graph->arena, graph->graph->outputs, convert_port(graph->arena, &found, false));
}

stoker_error *stoker_graph_add_output(stoker_graph *graph, const char *name) {
  REQUIRE_ARGUMENT(graph);
  REQUIRE_ARGUMENT(name);
  RETURN_CAUGHT(add_output(graph, name));
}

// ---- The model ----

static stoker_model *finish(arena *scratch, const stoker_graph *root) {
  if (!root->graph->outputs.count) REFUSE("Call stoker_graph_add_output.", "the graph has no outputs");
  onnx_model model = *root->model;
  onnx_graph graph = *root->graph;
  model.graph = &graph;
  graph.initializers.capacity = graph.initializers.count;  // so that PUSH makes a new array
  EACH (tensor, root->base->initializers)
    if (table_get_name(&root->used, tensor->name)) PUSH(scratch, graph.initializers, tensor);
  const onnx_pieces pieces = onnx_serialize(scratch, &model);
  const span file = join_spans(scratch, pieces.items, pieces.count);
  stoker_model *finished;
  stoker_error *error = stoker_model_open_from_memory(file.data, file.size, &finished);
  if (error) fail_with(error);
  return finished;
}

stoker_error *stoker_model_from_graph(const stoker_graph *graph, stoker_model **model) {
  REQUIRE_RESULT(model);
  REQUIRE_ARGUMENT(graph);
  RETURN_CAUGHT_IN_SCRATCH(scratch, *model = finish(scratch, graph->root));
}
