// The course of a lowering: which layers, in what order and in which scope.
#include "lower.h"

#include "plugin.h"

// ---- Names ----

static const char *own_name(const trt_tensor *tensor) {
  return tensor->is_captured ? tensor->onnx_name : tensor->object.name;
}

static void reserve(translation *whole, trt_tensor *tensor) {
  void **holder = table_at_name(&whole->reserved, own_name(tensor));
  if (!*holder) *holder = tensor;
}

const char *trt_name_for(translation *whole, const trt_tensor *tensor) {
  const char *name = own_name(tensor);
  const trt_tensor *holder = table_get_name(&whole->reserved, name);
  const bool is_free = *name && (!holder || holder == tensor) && !stoker_graph_has_value(whole->main.graph, name);
  return is_free ? name : trt_fresh_name(whole, name);
}

onnx_value trt_name_value(lowering *l, onnx_value x, const trt_tensor *tensor) {
  if (x != l->newest) x = OP("Identity", IN(x));
  const char *name = trt_name_for(l->whole, tensor);
  trt_check(stoker_graph_rename(l->scope->graph, x, name));
  l->newest = NULL;
  return name;
}

// The name of an output that is converted belongs to its port.
static bool may_take_name(const trt_tensor *tensor) {
  return tensor->is_captured || !(tensor->is_output && trt_is_converted(tensor));
}

translation *trt_translation_create(arena *arena, trt_network *network, const stoker_trt_config *config, bool is_probe,
                                    struct plugin_operators *plugins) {
  translation *whole = NEW(arena, translation);
  const table empty = {.arena = arena};
  *whole = (translation){
      arena, network, {.values = empty}, config, is_probe, .bound = -1, .plugins = plugins, .reserved = empty, empty,
      empty, empty};
  stoker_options options = STOKER_OPTIONS_INIT;
  if (plugins) trt_offer_plugins(plugins, &options);
  trt_check(stoker_graph_create(network->model, LOWERED_OPSET, &options, &whole->main.graph));
  trt_adopt_graph(arena, whole->main.graph);
  EACH (tensor, network->tensors)
    if (tensor->is_captured) reserve(whole, tensor);
  EACH (tensor, network->inputs) reserve(whole, tensor);
  EACH (tensor, network->outputs) reserve(whole, tensor);
  return whole;
}

lowering trt_begin_lowering(translation *whole, trt_scope *scope, const char *name) {
  void **taken = table_at_name(&whole->taken_names, name);
  const char *unique = *taken ? format(whole->arena, "%s#%d", name, ++whole->serial) : name;
  *taken = whole;
  return (lowering){.whole = whole, whole->arena, scope, .name = unique, whole->network->implicit_batch};
}

// ---- Scopes ----

void trt_bind(trt_scope *scope, const trt_tensor *tensor, onnx_value value) {
  *table_at(&scope->values, &tensor, sizeof(void *)) = (void *)value;
}

static trt_scope *home_of(trt_scope *scope, const trt_layer *layer) {
  while (scope->outer && !(layer && scope->inside[layer->index])) scope = scope->outer;
  return scope;
}

static onnx_value find_value(trt_scope *scope, const trt_tensor *tensor) {
  return table_get(&home_of(scope, tensor->producer)->values, &tensor, sizeof(void *));
}

// ---- Layers ----

bool trt_converts_output(const trt_layer *layer, int64_t data_type) {
  if (layer->type == LAYER_QUANTIZE || layer->type == LAYER_CAST) return false;
  if (layer->type == LAYER_IDENTITY && data_type != TRT_INT8) return true;
  return data_type != TRT_INT8 && !type_is_float(trt_to_type(data_type));
}

static void copy_node(lowering *l) {
  const trt_layer *layer = l->layer;
  for (int i = 0; i < layer->inputs.count; i++)
    if (!l->in[i]) l->in[i] = "";
  for (int i = 0; i < layer->outputs.count; i++) {
    const trt_tensor *output = layer->outputs.items[i];
    const bool is_final =
        output && may_take_name(output) && !trt_find_setting(&layer->object, format(l->arena, "output_type.%d", i));
    l->out[i] = !output ? "" : is_final ? trt_name_for(l->whole, output) : trt_fresh_name(l->whole, l->name);
    for (int earlier = 0; output && earlier < i; earlier++)
      if (trt_same(l->out[earlier], l->out[i])) l->out[i] = trt_fresh_name(l->whole, l->name);
  }
  const stoker_node wiring = {
      .name = l->name, .inputs = l->in, (size_t)layer->inputs.count, l->out, (size_t)layer->outputs.count};
  trt_check(stoker_graph_copy_node(l->scope->graph, (size_t)layer->node_index, &wiring));
  l->node_count = 1;
}

static void lower_by_type(lowering *l) {
  static onnx_value (*const lowerings[])(lowering *) = {
#define X(id, name, function, ...) trt_lower_##function,
      LAYER_TYPES(X)
#undef X
  };
  trt_layer *layer = l->layer;
  if (layer->node && layer->reading == OPAQUE)
    fail(STOKER_UNSUPPORTED, "Make the change in the ONNX model.",
         "its %s was changed, which this %s node does not allow", layer->changed, layer->node->op_type);
  trt_check_settings(layer);
  l->out[0] = lowerings[layer->type](l);
}

static void finish_output(lowering *l, int index, bool copied) {
  trt_layer *layer = l->layer;
  const trt_tensor *tensor = layer->outputs.items[index];
  const stoker_trt_value *type = trt_find_setting(&layer->object, format(l->arena, "output_type.%d", index));
  onnx_value x = l->out[index];
  if (type && trt_converts_output(layer, type->integer)) x = trt_cast(l, x, trt_to_type(type->integer));
  if ((!copied || type) && may_take_name(tensor) && (!l->whole->is_probe || tensor->is_captured))
    x = trt_name_value(l, x, tensor);
  // So that this layer is blamed for what is wrong with it, and not the next.
  const stoker_port *port;
  if (!copied) trt_check(stoker_graph_describe(l->scope->graph, x, &port));
  trt_bind(l->scope, tensor, x);
}

// The inputs that must be lowered before the layer is.
static tensor_list operands(const translation *whole, const trt_layer *layer) {
  tensor_list needed = layer->inputs;
  if (layer->construct && !whole->is_probe) needed.count = 0;
  if (layer->type == LAYER_RECURRENCE) needed.count = MIN(needed.count, 1);
  return needed;
}

static void lower_layer(translation *whole, trt_scope *scope, trt_layer *layer) {
  lowering l = trt_begin_lowering(whole, scope, layer->object.name);
  l.layer = layer;
  *table_at(&whole->node_names, &layer, sizeof(void *)) = (void *)l.name;
  l.in = NEW_ARRAY(l.arena, onnx_value, layer->inputs.count + 1);
  l.out = NEW_ARRAY(l.arena, onnx_value, layer->outputs.count + 1);
  const tensor_list inputs = operands(whole, layer);
  for (int i = 0; i < inputs.count; i++) {
    if (!inputs.items[i]) continue;
    l.in[i] = find_value(scope, inputs.items[i]);
    *table_at(&whole->used, &inputs.items[i], sizeof(void *)) = layer;
  }
  const bool copied = layer->node && !layer->changed;
  if (copied) copy_node(&l);
  if (!copied) lower_by_type(&l);
  for (int i = 0; i < layer->outputs.count; i++)
    if (layer->outputs.items[i]) finish_output(&l, i, copied);
}

typedef struct visit {
  trt_scope *scope;
  trt_tensor *tensor;
} visit;

static trt_tensor *first_missing(trt_scope *scope, tensor_list tensors) {
  EACH (tensor, tensors)
    if (tensor && !find_value(scope, tensor)) return tensor;
  return NULL;
}

// Depth first, on a stack of its own, since a network may be a chain of any length.
onnx_value trt_value_of(translation *whole, trt_scope *scope, trt_tensor *wanted) {
  VEC(visit) stack = {0};
  if (!find_value(scope, wanted)) PUSH(whole->arena, stack, (visit){scope, wanted});
  while (stack.count) {
    trt_tensor *tensor = LAST(stack).tensor;
    trt_layer *layer = tensor->producer;
    trt_scope *home = home_of(LAST(stack).scope, layer);
    if (stack.count > whole->network->layers.count + 1)
      REFUSE("Only a recurrence's second input may lead back.", "the tensor '%s' depends on itself",
             tensor->object.name);
    trt_tensor *missing = layer ? first_missing(home, operands(whole, layer)) : NULL;
    if (layer && !missing) missing = first_missing(home, layer->captures);
    if (missing) {
      PUSH(whole->arena, stack, (visit){home, missing});
      continue;
    }
    stoker_error *error = NULL;
    if (layer) CATCH(error, lower_layer(whole, home, layer));
    if (error) fail_with(error_within(error, "layer '%s'", layer->object.name));
    if (!layer) trt_bind(home, tensor, tensor->is_input ? trt_lower_input(whole, tensor) : tensor->onnx_name);
    stack.count--;
  }
  return find_value(scope, wanted);
}

// ---- The probe ----

translation *trt_probe(trt_network *network) {
  if (!network->probe) network->probe = trt_translation_create(arena_create(network->arena), network, NULL, true, NULL);
  return network->probe;
}

// Mostly it is the newest layer that changes, and then only its own values are forgotten.
void trt_note_edit(trt_network *network, const trt_layer *layer) {
  translation *probe = network->probe;
  network->edited = true;
  if (!probe) return;
  bool spreads = !layer || layer->node;
  for (int i = 0; !spreads && i < layer->outputs.count; i++) {
    spreads = table_get(&probe->used, &layer->outputs.items[i], sizeof(void *));
    trt_bind(&probe->main, layer->outputs.items[i], NULL);
  }
  if (!spreads) return;
  arena_destroy(probe->arena);
  network->probe = NULL;
}

static const stoker_port *describe_tensor(trt_tensor *tensor) {
  translation *probe = trt_probe(tensor->object.network);
  const stoker_port *port;
  trt_check(stoker_graph_describe(probe->main.graph, trt_value_of(probe, &probe->main, tensor), &port));
  return port->type ? port : &tensor->declared;
}

// After a failed parse, the model's own word is all there is.
static bool is_declared(const trt_tensor *tensor) {
  return tensor->is_input || (tensor->object.network->parse_failure && tensor->declared.type);
}

trt_dims trt_tensor_shape(trt_tensor *tensor) {
  const stoker_trt_value *given = trt_find_setting(&tensor->object, "shape");
  if (given) return given->dims;
  const stoker_port *port = is_declared(tensor) ? &tensor->declared : describe_tensor(tensor);
  const trt_dims shape = trt_make_dims(port->shape, port->type ? port->rank : -1);
  return tensor->object.network->implicit_batch && !tensor->is_input ? trt_remove_axis(shape, 0) : shape;
}

stoker_type trt_tensor_type(trt_tensor *tensor) {
  return (is_declared(tensor) ? &tensor->declared : describe_tensor(tensor))->type;
}

stoker_tensor trt_evaluate_tensor(trt_tensor *tensor) {
  trt_network *network = tensor->object.network;
  translation *probe = trt_probe(network);
  stoker_tensor found;
  trt_check(stoker_graph_evaluate(probe->main.graph, trt_value_of(probe, &probe->main, tensor), &found));
  // An initializer lies in the model, but what is computed would go with the probe.
  if (found.data && tensor->producer)
    found.data = arena_copy(network->arena, found.data,
                            (size_t)size_product(found.shape, found.rank) * stoker_type_size(found.type));
  return found;
}
