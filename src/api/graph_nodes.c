// The public functions that add nodes to a stoker_graph, and read those of its base.
#include "api/graph.h"
#include "base/boundary.h"
#include "onnx/custom.h"
#include "onnx/lower.h"
#include "onnx/order.h"

#define NEWER_DOMAIN "stoker.opset"

bool stoker_has_operator(const char *domain, const char *op_type) {
  return op_type && find_operator(domain && strcmp(domain, "ai.onnx") ? domain : "", op_type);
}

// ---- Attributes ----

// ONNX tells a list of one from a single value, and stoker_attribute does not.
static bool is_list(const stoker_attribute *given) {
  static const char *const lists[] = {
      "activation_alpha", "activation_beta", "activations", "axes", "dilations", "kernel_shape",
      "output_padding",   "output_shape",    "pads",        "perm", "shape",     "split",
      "strides",          "value_floats",    "value_ints"};
  for (int i = 0; i < COUNT_OF(lists); i++)
    if (!strcmp(given->name, lists[i])) return true;
  return given->count != 1;
}

static onnx_attribute *convert_setting(arena *arena, const stoker_attribute *given) {
  if (!given->name || (given->count && !given->integers && !given->floats && !given->strings && !given->tensor))
    REFUSE("Give it a name, and one of integers, floats, strings or a tensor.", "an attribute is not filled in");
  onnx_attribute *made = NEW(arena, onnx_attribute);
  made->name = arena_text(arena, given->name);
  if (given->tensor) {
    made->tensor = convert_constant(arena, given->name, given->tensor, true);
    return made;
  }
  for (size_t i = 0; i < given->count; i++) {
    if (given->integers) {
      PUSH(arena, made->integers, given->integers[i]);
    } else if (given->floats) {
      PUSH(arena, made->floats, given->floats[i]);
    } else {
      const size_t size = given->string_sizes ? given->string_sizes[i] : strlen(given->strings[i]);
      PUSH(arena, made->strings, (span){arena_string(arena, given->strings[i], size), size});
    }
  }
  if (is_list(given))
    made->kind = given->floats ? ATTRIBUTE_FLOATS : given->strings ? ATTRIBUTE_STRINGS : ATTRIBUTE_INTEGERS;
  return made;
}

static onnx_attribute *convert_body(stoker_graph *graph, const stoker_body *given) {
  if (!given->name || !given->graph || given->graph->root != graph->root || given->graph == graph->root ||
      given->graph == graph)
    REFUSE("Give it a name, and a graph from stoker_graph_create_body.", "a node's body is not valid");
  // A copy, so that no later call can make a body contain itself.
  const onnx_attribute made = {.name = arena_text(graph->arena, given->name),
                               .graph = arena_copy(graph->arena, given->graph->graph, sizeof(onnx_graph))};
  return arena_copy(graph->arena, &made, sizeof made);
}

// ---- Nodes ----

// The version of a domain, which is `otherwise` from now on if the model had none.
static int64_t adopt_opset(stoker_graph *root, const char *domain, int64_t otherwise) {
  EACH (opset, root->model->opsets)
    if (!strcmp(opset.domain, domain)) return opset.version;
  PUSH(root->arena, root->model->opsets, (onnx_opset){domain, otherwise});
  return otherwise;
}

static name_list name_formals(arena *arena, name_list actuals, char letter, port_list *formals) {
  name_list names = {0};
  for (int i = 0; i < actuals.count; i++) {
    const char *name = format(arena, "%c%d", letter, i);
    PUSH(arena, names, name);
    PUSH(arena, *formals, arena_copy(arena, &(onnx_port){.name = name}, sizeof(onnx_port)));
  }
  return names;
}

// A model has one opset, but each of its functions has its own.
static void move_into_function(stoker_graph *root, onnx_node *node) {
  arena *arena = root->arena;
  onnx_function *function = NEW(arena, onnx_function);
  *function =
      (onnx_function){.name = format(arena, "%s_%d", node->op_type, root->model->functions.count), NEWER_DOMAIN, ""};
  onnx_node *inner = arena_copy(arena, node, sizeof *node);
  inner->name = "#";
  inner->inputs = name_formals(arena, node->inputs, 'x', &function->body.inputs);
  inner->outputs = name_formals(arena, node->outputs, 'y', &function->body.outputs);
  PUSH(arena, function->body.nodes, inner);
  PUSH(arena, function->opsets, (onnx_opset){"", root->opset});
  PUSH(arena, root->model->functions, function);
  adopt_opset(root, NEWER_DOMAIN, 1);
  *node = (onnx_node){.name = node->name, function->name, NEWER_DOMAIN, "", node->inputs, node->outputs};
}

static name_list free_names(arena *arena, const onnx_node *node) {
  table known = {.arena = arena};
  name_list names = {0};
  EACH (attribute, node->attributes)
    if (attribute->graph)
      EACH (name, order_nodes(&known, attribute->graph)->free_names) PUSH(arena, names, name);
  return names;
}

// Nothing is added unless all is well.
static void connect_node(stoker_graph *graph, onnx_node *node, const stoker_node *given) {
  arena *arena = graph->arena;
  if ((given->input_count && !given->inputs) || !given->output_count || !given->outputs)
    REFUSE("Name its inputs, and at least one output.", "the %s node has no inputs or no outputs", node->op_type);
  node->name = given->name ? arena_text(arena, given->name) : "";
  node->inputs = node->outputs = (name_list){0};
  for (size_t i = 0; i < given->input_count; i++) PUSH(arena, node->inputs, use_value(graph, given->inputs[i]));
  EACH (name, free_names(arena, node)) use_value(graph, name);
  for (size_t i = 0; i < given->output_count; i++) {
    const char *name = given->outputs[i] ? arena_text(arena, given->outputs[i]) : "";
    bool taken = stoker_graph_has_value(graph, name);
    EACH (earlier, node->outputs) taken |= *name && !strcmp(earlier, name);
    if (taken) REFUSE("Give each value a name of its own.", "the graph has a value '%s' already", name);
    PUSH(arena, node->outputs, name);
  }
  EACH (name, node->outputs)
    if (*name) define_value(graph, name, (definition){.node = node});
  PUSH(arena, graph->graph->nodes, node);
}

static void add_node(stoker_graph *graph, const stoker_node *given, const stoker_attribute *attributes, size_t count,
                     const stoker_body *bodies, size_t body_count) {
  arena *arena = graph->arena;
  stoker_graph *root = graph->root;
  onnx_node *node = NEW(arena, onnx_node);
  const bool standard = !given->domain || !*given->domain || !strcmp(given->domain, "ai.onnx");
  *node =
      (onnx_node){.op_type = arena_text(arena, given->op_type), standard ? "" : arena_text(arena, given->domain), ""};
  for (size_t i = 0; i < count; i++) PUSH(arena, node->attributes, convert_setting(arena, &attributes[i]));
  for (size_t i = 0; i < body_count; i++) PUSH(arena, node->attributes, convert_body(graph, &bodies[i]));
  connect_node(graph, node, given);
  // A function cannot see the values around it, as bodies must; If and Loop mean the same in every opset.
  if (adopt_opset(root, node->domain, standard ? root->opset : 1) != root->opset && standard && !body_count)
    move_into_function(root, node);
}

stoker_error *stoker_graph_add_node(stoker_graph *graph, const stoker_node *node, const stoker_attribute *attributes,
                                    size_t attribute_count, const stoker_body *bodies, size_t body_count) {
  REQUIRE_ARGUMENT(graph);
  REQUIRE_ARGUMENT(node);
  REQUIRE_ARGUMENT(node->op_type);
  if (attribute_count) REQUIRE_ARGUMENT(attributes);
  if (body_count) REQUIRE_ARGUMENT(bodies);
  RETURN_CAUGHT(add_node(graph, node, attributes, attribute_count, bodies, body_count));
}

// ---- The base's nodes ----

static const onnx_node *base_node(const stoker_graph *graph, size_t index) {
  const onnx_graph *base = graph->root->base;
  if (index >= (size_t)base->nodes.count)
    REFUSE("Use an index below stoker_model_node_count.", "the base has %d nodes, so none of index %zu",
           base->nodes.count, index);
  return base->nodes.items[index];
}

stoker_error *stoker_graph_copy_node(stoker_graph *graph, size_t index, const stoker_node *wiring) {
  REQUIRE_ARGUMENT(graph);
  REQUIRE_ARGUMENT(wiring);
  RETURN_CAUGHT(connect_node(graph, arena_copy(graph->arena, base_node(graph, index), sizeof(onnx_node)), wiring));
}

static stoker_node_details *read_node(stoker_graph *root, const onnx_node *node) {
  arena *arena = root->arena;
  VEC(stoker_attribute) attributes = {0};
  graph *scratch = module_create(arena)->main;
  EACH (given, node->attributes)
    if (!given->graph && !given->type) PUSH(arena, attributes, convert_attribute(scratch, given));
  const name_list captures = free_names(arena, node);
  const stoker_node_details details = {adopt_opset(root, node->domain, 1), attributes.items, (size_t)attributes.count,
                                       captures.items, (size_t)captures.count};
  return arena_copy(arena, &details, sizeof details);
}

stoker_error *stoker_graph_read_node(stoker_graph *graph, size_t index, const stoker_node_details **details) {
  REQUIRE_RESULT(details);
  REQUIRE_ARGUMENT(graph);
  RETURN_CAUGHT(*details = read_node(graph->root, base_node(graph, index)));
}
