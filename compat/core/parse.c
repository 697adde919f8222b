// An ONNX model as a network: a layer for each node, and a tensor for each value.
#include "lower.h"
#include "plugin.h"

enum { MODEL_DESERIALIZE_FAILED = 3, INVALID_GRAPH = 5, UNSUPPORTED_NODE = 8 };

typedef struct parser {
  trt_network *network;
  table tensors;
  stoker_graph *graph;  // to read nodes with
} parser;

static trt_tensor *tensor_named(parser *p, const char *name) {
  if (!*name) return NULL;
  trt_tensor **known = (trt_tensor **)table_at_name(&p->tensors, name);
  if (!*known) (*known = trt_new_tensor(p->network, name))->onnx_name = name;
  return *known;
}

// ---- Plugins ----

static const stoker_attribute *find_attribute(const stoker_node_details *details, const char *name) {
  for (size_t i = 0; i < details->attribute_count; i++)
    if (trt_same(details->attributes[i].name, name)) return &details->attributes[i];
  return NULL;
}

static const char *text_or(const stoker_node_details *details, const char *name, const char *otherwise) {
  const stoker_attribute *found = find_attribute(details, name);
  return found && found->strings ? found->strings[0] : otherwise;
}

// Numbers are converted to the type that the creator declared.
static stoker_trt_field convert_attribute(arena *arena, const stoker_trt_field *declared,
                                          const stoker_attribute *given) {
  if (given->strings)
    return (stoker_trt_field){declared->name, given->strings[0], FIELD_CHAR, (int32_t)given->string_sizes[0]};
  const stoker_tensor *tensor = given->tensor;
  const stoker_type from = tensor ? tensor->type : given->floats ? STOKER_FLOAT32 : STOKER_INT64;
  const void *elements = tensor ? tensor->data : given->floats ? (const void *)given->floats : given->integers;
  const int64_t count = tensor ? size_product(tensor->shape, tensor->rank) : (int64_t)given->count;
  if (tensor && !trt_field_element(declared->type))
    return (stoker_trt_field){declared->name, elements, declared->type, (int32_t)(count * type_size(from))};
  const int type = trt_field_element(declared->type) ? declared->type
                   : type_is_float(from)             ? FIELD_FLOAT32
                                                     : FIELD_INT32;
  const stoker_type to = trt_field_element(type);
  void *converted = arena_allocate(arena, (size_t)count + 1, stoker_type_size(to));
  for (int64_t i = 0; i < count; i++)
    scalar_store(to, converted, i, scalar_cast(from, to, scalar_load(from, elements, i)));
  return (stoker_trt_field){declared->name, converted, type, (int32_t)count};
}

// ONNX's own operators come before the registry, which comes before the stock plugins. The node's domain is ignored.
static stoker_trt_plugin *plugin_for(arena *arena, const stoker_node *node, const stoker_node_details *details) {
  const stoker_trt_creator *creator = stoker_trt_find_creator(node->op_type, text_or(details, "plugin_version", "1"),
                                                              text_or(details, "plugin_namespace", ""));
  const stoker_trt_creator *stock = NULL;
  for (int i = 0; creator && (stock = stoker_trt_creator_at(i)); i++)
    if (stock->language == STOKER_TRT_STOCK && trt_same(stock->name, node->op_type)) break;
  if (!creator || creator->language == STOKER_TRT_STOCK || (!stock && stoker_has_operator(node->domain, node->op_type)))
    return NULL;
  stoker_trt_field *fields = NEW_ARRAY(arena, stoker_trt_field, creator->field_count + 1);
  int count = 0;
  for (const stoker_trt_field *declared = creator->fields; declared < creator->fields + creator->field_count;
       declared++) {
    const stoker_attribute *given = find_attribute(details, declared->name);
    if (given) fields[count++] = convert_attribute(arena, declared, given);
  }
  return trt_create_plugin(arena, creator, node->name, fields, count, false);
}

static void adopt_plugin(trt_layer *layer, stoker_trt_plugin *plugin, const stoker_node_details *details) {
  trt_network *network = layer->object.network;
  if (plugin->output_count < layer->outputs.count)
    REFUSE("Give the node as many outputs as its plugin has.", "the node '%s' has %d outputs, but its plugin has %d",
           layer->object.name, layer->outputs.count, plugin->output_count);
  layer->plugin = plugin;
  layer->node = NULL;
  layer->type = plugin->interface_kind == STOKER_TRT_V3 ? LAYER_PLUGIN_V3 : LAYER_PLUGIN_V2;
  while (layer->outputs.count < plugin->output_count) {
    PUSH(network->arena, layer->outputs,
         trt_new_tensor(network, format(network->arena, "%s_output_%d", layer->object.name, layer->outputs.count + 1)));
    LAST(layer->outputs)->producer = layer;
  }
  // Shape inputs go last.
  const stoker_attribute *shape_inputs = find_attribute(details, "tensorrt_plugin_shape_input_indices");
  tensor_list sorted[2] = {0};
  for (int i = 0; i < layer->inputs.count; i++) {
    bool is_shape = false;
    for (size_t k = 0; shape_inputs && shape_inputs->integers && k < shape_inputs->count; k++)
      is_shape |= shape_inputs->integers[k] == i;
    if (layer->inputs.items[i]) PUSH(network->arena, sorted[is_shape], layer->inputs.items[i]);
  }
  layer->inputs = sorted[0];
  EACH (input, sorted[1]) PUSH(network->arena, layer->inputs, input);
  trt_store(&layer->object, "shape_input_count", (stoker_trt_value){.integer = sorted[1].count});
  network->edited = true;
}

// ---- Nodes ----

static void add_node(parser *p, int index) {
  trt_network *network = p->network;
  arena *arena = network->arena;
  const stoker_node *node = stoker_model_node(network->model, (size_t)index);
  trt_layer *layer = trt_new_layer(network, trt_type_of_node(node),
                                   *node->name || !node->output_count ? node->name : node->outputs[0]);
  layer->node = node;
  layer->node_index = index;
  for (size_t i = 0; i < node->input_count; i++) PUSH(arena, layer->inputs, tensor_named(p, node->inputs[i]));
  for (size_t i = 0; i < node->output_count; i++) {
    trt_tensor *output = tensor_named(p, node->outputs[i]);
    PUSH(arena, layer->outputs, output && !output->is_input ? output : NULL);
    if (LAST(layer->outputs)) output->producer = layer;
  }
  PUSH(arena, network->layers, layer);
  if (layer->type != LAYER_PLUGIN_V2 && !stoker_trt_find_creator(node->op_type, "1", "")) return;

  const stoker_node_details *details;
  trt_check(stoker_graph_read_node(p->graph, (size_t)index, &details));
  for (size_t i = 0; i < details->capture_count; i++) {
    PUSH(arena, layer->captures, tensor_named(p, arena_text(arena, details->captures[i])));
    LAST(layer->captures)->is_captured = true;
  }
  stoker_trt_plugin *plugin = plugin_for(arena, node, details);
  if (plugin) adopt_plugin(layer, plugin, details);
}

static void read_model(trt_network *network) {
  arena *arena = network->arena;
  parser p = {network, {.arena = arena}, NULL};
  trt_check(stoker_graph_create(network->model, LOWERED_OPSET, NULL, &p.graph));
  trt_adopt_graph(arena, p.graph);
  const stoker_port *port;
  for (size_t i = 0; (port = stoker_model_input(network->model, i)); i++) {
    PUSH(arena, network->inputs, tensor_named(&p, *port->name ? port->name : "?"));
    LAST(network->inputs)->is_input = true;
    LAST(network->inputs)->declared = *port;
  }
  for (size_t i = 0; (port = stoker_model_output(network->model, i)); i++) {
    trt_tensor *output = tensor_named(&p, *port->name ? port->name : "?");
    PUSH(arena, network->outputs, output);
    output->is_output = true;
    if (!output->is_input) output->declared = *port;
  }
  for (int i = 0; i < (int)stoker_model_node_count(network->model); i++) add_node(&p, i);
  if (!network->edited) trt_check(stoker_model_check(network->model, NULL));
  // The model alone cannot be checked where it has users' plugins.
  if (network->edited)
    EACH (output, network->outputs) trt_tensor_shape(output);
}

static void parse(trt_network *network, const void *bytes, size_t size, const char *path) {
  trt_note_edit(network, NULL);
  network->inputs = network->outputs = network->tensors = (tensor_list){0};
  network->layers = (layer_list){0};
  network->model = NULL;
  network->parse_failure = NULL;
  network->edited = network->implicit_batch = false;
  stoker_model *model;
  trt_check(bytes ? stoker_model_open_as(bytes, size, path, &model) : stoker_model_open(path, &model));
  network->model = trt_adopt_model(network->arena, model);
  read_model(network);
}

static void keep_failure(trt_network *network, const stoker_error *error) {
  stoker_error *copy =
      error_create(stoker_error_code(error), stoker_error_hint(error), "%s", stoker_error_message(error));
  arena_adopt_error(network->arena, copy);
  network->parse_failure = copy;
}

stoker_error *stoker_trt_parse(trt_object *object, const void *bytes, size_t size, const char *path, int32_t *code) {
  trt_network *network = object->network;
  stoker_error *error, *second;
  CATCH(error, parse(network, bytes, size, path));
  if (!error) return NULL;
  *code = stoker_error_code(error) == STOKER_UNSUPPORTED ? UNSUPPORTED_NODE
          : network->model                               ? INVALID_GRAPH
                                                         : MODEL_DESERIALIZE_FAILED;
  CATCH(second, keep_failure(network, error));
  stoker_error_release(second);
  return error;
}
