// The structure of a network: its tensors, layers, loops and conditionals.
#include "network.h"

#include "lower.h"
#include "plugin.h"

enum { EXPLICIT_BATCH = 1, STRONGLY_TYPED = 2 };

const layer_traits trt_layer_traits[] = {
#define X(id, name, lowering, ...) {name, __VA_ARGS__},
    LAYER_TYPES(X)
#undef X
};

void *trt_require(const trt_object *object, int kind, const trt_network *network) {
  static const char *const nouns[] = {"network", "tensor", "layer", "loop or conditional"};
  if (!object || (int)object->kind != kind)
    REFUSE("If an earlier call failed to make it, its reason is earlier in the log.", "no %s was given", nouns[kind]);
  if (network && object->network != network)
    REFUSE("Use only the network's own tensors.", "the %s '%s' belongs to another network", nouns[kind], object->name);
  return (void *)object;
}

// ---- Networks ----

static trt_object *create_network(arena *arena, uint32_t flags, int generation) {
  trt_network *network = NEW(arena, trt_network);
  *network = (trt_network){.object = {.kind = OBJECT_NETWORK, network, "Unnamed Network 0"},
                           .arena = arena,
                           .generation = generation,
                           .implicit_batch = trt_is_old(generation) && !(flags & EXPLICIT_BATCH),
                           .strongly_typed = flags & STRONGLY_TYPED,
                           .weight_names.arena = arena};
  trt_store(&network->object, "flags", (stoker_trt_value){.integer = flags});
  return &network->object;
}

stoker_error *stoker_trt_network_create(uint32_t flags, int32_t generation, trt_object **network) {
  RETURN_CAUGHT_IN_NEW_ARENA(own, *network = create_network(own, flags, generation));
}

void stoker_trt_network_release(trt_object *network) {
  if (network) arena_destroy(network->network->arena);
}

// ---- Lists ----

static tensor_list tensors_in(const trt_object *owner, stoker_trt_list list) {
  const trt_layer *layer = (const trt_layer *)owner;
  if (owner->kind == OBJECT_LAYER) return list == STOKER_TRT_INPUTS ? layer->inputs : layer->outputs;
  return list == STOKER_TRT_INPUTS ? owner->network->inputs : owner->network->outputs;
}

int32_t stoker_trt_count(const trt_object *owner, stoker_trt_list list) {
  return list == STOKER_TRT_LAYERS ? owner->network->layers.count : tensors_in(owner, list).count;
}

static trt_object *find_item(const trt_object *owner, stoker_trt_list list, int index) {
  static const char *const nouns[] = {"inputs", "outputs", "layers"};
  const trt_network *network = owner->network;
  const int count = stoker_trt_count(owner, list);
  if (index >= 0 && index < count)
    return list == STOKER_TRT_LAYERS ? (trt_object *)network->layers.items[index]
                                     : (trt_object *)tensors_in(owner, list).items[index];
  if (owner->kind == OBJECT_LAYER && list == STOKER_TRT_INPUTS && index >= 0) return NULL;
  const stoker_error *earlier = network->parse_failure;
  REFUSE(earlier ? format(network->arena, "Its parse failed: %s", stoker_error_message(earlier)) : "Use a lower index.",
         "the %s '%s' has %d %s, so none of index %d", owner->kind == OBJECT_LAYER ? "layer" : "network", owner->name,
         count, nouns[list], index);
}

stoker_error *stoker_trt_item(const trt_object *owner, stoker_trt_list list, int32_t index, trt_object **item) {
  RETURN_CAUGHT(*item = find_item(owner, list, index));
}

// ---- Tensors ----

trt_tensor *trt_new_tensor(trt_network *network, const char *name) {
  trt_tensor *tensor = NEW(network->arena, trt_tensor);
  tensor->object = (trt_object){OBJECT_TENSOR, network, arena_text(network->arena, name), {0}};
  PUSH(network->arena, network->tensors, tensor);
  return tensor;
}

static trt_object *add_input(trt_network *network, const char *name, int32_t type, const trt_dims *shape) {
  if (!name || !*name) REFUSE("Give it a name.", "an input has no name");
  EACH (other, network->inputs)
    if (trt_same(other->object.name, name))
      REFUSE("Give each input its own name.", "there is an input '%s' already", name);
  bool valid = shape->rank >= 0;
  for (int axis = 0; axis < shape->rank; axis++) valid &= shape->d[axis] >= (network->implicit_batch ? 0 : -1);
  if (!valid)
    REFUSE("Give each dimension a size, or -1 in a network with an explicit batch.",
           "the input '%s' cannot have the shape %s", name, trt_show(shape).text);
  const stoker_type element = trt_to_type(type);
  trt_tensor *input = trt_new_tensor(network, name);
  input->is_input = network->edited = true;
  input->declared = (stoker_port){
      .type = element, .rank = shape->rank, .shape = arena_copy(network->arena, shape->d, sizeof shape->d)};
  PUSH(network->arena, network->inputs, input);
  return &input->object;
}

stoker_error *stoker_trt_add_input(trt_object *network, const char *name, int32_t type, const trt_dims *shape,
                                   trt_object **tensor) {
  RETURN_CAUGHT(*tensor = add_input(network->network, name, type, shape));
}

static void remove_from(tensor_list *list, const trt_tensor *tensor) {
  int kept = 0;
  EACH (other, *list)
    if (other != tensor) list->items[kept++] = other;
  list->count = kept;
}

static void mark_output(trt_network *network, trt_tensor *tensor, bool marked) {
  if (tensor->is_output == marked) return;
  if (marked) PUSH(network->arena, network->outputs, tensor);
  if (!marked) remove_from(&network->outputs, tensor);
  tensor->is_output = marked;
  network->edited = true;
}

stoker_error *stoker_trt_mark_output(trt_object *network, trt_object *tensor, bool marked) {
  RETURN_CAUGHT(mark_output(network->network, trt_require(tensor, OBJECT_TENSOR, network->network), marked));
}

static void remove_tensor(trt_network *network, trt_tensor *tensor) {
  EACH (layer, network->layers)
    EACH (input, layer->inputs)
      if (input == tensor)
        REFUSE("Give that layer another input first.", "the tensor '%s' is an input of the layer '%s'",
               tensor->object.name, layer->object.name);
  mark_output(network, tensor, false);
  remove_from(&network->inputs, tensor);
  trt_note_edit(network, NULL);
}

stoker_error *stoker_trt_remove_tensor(trt_object *network, trt_object *tensor) {
  RETURN_CAUGHT(remove_tensor(network->network, trt_require(tensor, OBJECT_TENSOR, network->network)));
}

static void name_weights(trt_network *network, const stoker_trt_weights *weights, const char *name) {
  if (!name || !*name || !weights->values)
    REFUSE("Pass weights that a layer has, and a name.", "the weights or their name are empty");
  *table_at(&network->weight_names, &weights->values, sizeof weights->values) =
      (void *)arena_text(network->arena, name);
}

stoker_error *stoker_trt_name_weights(trt_object *network, const stoker_trt_weights *weights, const char *name) {
  RETURN_CAUGHT(name_weights(network->network, weights, name));
}

// ---- Layers ----

trt_layer *trt_new_layer(trt_network *network, layer_type type, const char *name) {
  const int index = network->layers.count;
  trt_layer *layer = NEW(network->arena, trt_layer);
  if (!name) name = format(network->arena, "(Unnamed Layer* %d) [%s]", index, trt_layer_traits[type].name);
  *layer = (trt_layer){.object = {OBJECT_LAYER, network, name, {0}}, type, index};
  return layer;
}

static int count_outputs(trt_layer *layer) {
  enum { LSTM = 2 };
  if (layer->plugin) return layer->plugin->output_count;
  return trt_layer_traits[layer->type].outputs +
         (layer->type == LAYER_RNN_V2 && trt_property(&layer->object, "op").integer == LSTM);
}

static void equip_layer(trt_layer *layer, trt_object *const *inputs, int input_count,
                        const stoker_trt_setting *settings, int setting_count) {
  trt_network *network = layer->object.network;
  const layer_traits *traits = &trt_layer_traits[layer->type];
  if (input_count < traits->least_inputs || input_count > traits->most_inputs || (input_count && !inputs))
    REFUSE("Give it the tensors that it needs.", "it cannot have %d inputs", inputs ? input_count : 0);
  for (int i = 0; i < input_count; i++)
    PUSH(network->arena, layer->inputs, trt_require(inputs[i], OBJECT_TENSOR, network));
  for (const stoker_trt_setting *next = settings; next < settings + setting_count; next++) {
    if (trt_same(next->name, "plugin"))
      layer->plugin = trt_clone_plugin(network->arena, next->value.object, NULL);
    else
      trt_store(&layer->object, next->name, next->value);
  }
  // TensorRT's header says 1, but this is what it does.
  if (layer->type == LAYER_POOLING)
    trt_store(&layer->object, "stride_nd", trt_property(&layer->object, "window_size_nd"));
  trt_check_settings(layer);
}

static trt_object *add_layer(trt_object *owner, int type, trt_object *const *inputs, int input_count,
                             const stoker_trt_setting *settings, int setting_count) {
  trt_network *network = owner->network;
  ASSERT(type >= 0 && type < LAYER_TYPE_COUNT);
  trt_layer *layer = trt_new_layer(network, type, NULL);
  stoker_error *error;
  CATCH(error, equip_layer(layer, inputs, input_count, settings, setting_count));
  trt_check(error_within(error, "layer '%s'", layer->object.name));
  for (int i = 0, count = count_outputs(layer); i < count; i++) {
    const char *number = count > 1 ? format(network->arena, "_%d", i + 1) : "";
    PUSH(network->arena, layer->outputs,
         trt_new_tensor(network, format(network->arena, "%s_output%s", layer->object.name, number)));
    LAST(layer->outputs)->producer = layer;
  }
  if (owner->kind == OBJECT_CONSTRUCT) {
    layer->construct = (trt_construct *)owner;
    PUSH(network->arena, layer->construct->boundary, layer);
  }
  PUSH(network->arena, network->layers, layer);
  network->edited = true;
  return &layer->object;
}

stoker_error *stoker_trt_add_layer(trt_object *owner, int32_t type, trt_object *const *inputs, int32_t input_count,
                                   const stoker_trt_setting *settings, int32_t setting_count, trt_object **layer) {
  RETURN_CAUGHT(*layer = add_layer(owner, type, inputs, input_count, settings, setting_count));
}

static trt_object *add_construct(trt_network *network, bool is_loop) {
  if (network->implicit_batch)
    REFUSE("Create the network with the flag EXPLICIT_BATCH.",
           "a network with an implicit batch has no loops or conditionals");
  trt_construct *made = NEW(network->arena, trt_construct);
  const char *name =
      format(network->arena, "(Unnamed %s* %d)", is_loop ? "Loop" : "Conditional", network->layers.count);
  *made = (trt_construct){{OBJECT_CONSTRUCT, network, name, {0}}, is_loop, {0}};
  return &made->object;
}

stoker_error *stoker_trt_add_construct(trt_object *network, bool is_loop, trt_object **construct) {
  RETURN_CAUGHT(*construct = add_construct(network->network, is_loop));
}

static void set_input(trt_layer *layer, int index, const trt_object *given) {
  trt_network *network = layer->object.network;
  trt_tensor *tensor = trt_require(given, OBJECT_TENSOR, network);
  const int most = trt_layer_traits[layer->type].most_inputs;
  if (index < 0 || index >= (most == MANY || layer->node ? layer->inputs.count : most))
    REFUSE("Use the index of an input that this type of layer has.", "the layer '%s' has no input %d",
           layer->object.name, index);
  while (layer->inputs.count <= index) PUSH(network->arena, layer->inputs, NULL);
  layer->inputs.items[index] = tensor;
  trt_note_edit(network, layer);
}

stoker_error *stoker_trt_set_input(trt_object *layer, int32_t index, trt_object *tensor) {
  RETURN_CAUGHT(set_input((trt_layer *)layer, index, tensor));
}

// ---- Shape tensors ----

// A bit for each input whose elements decide a size.
static unsigned size_inputs(const trt_layer *layer) {
  static const struct {
    const char *op_type;
    unsigned inputs;
  } operators[] = {{"ConstantOfShape", 1}, {"Expand", 2}, {"OneHot", 2}, {"Pad", 2},  {"Range", 7}, {"Reshape", 2},
                   {"Resize", 8},          {"Slice", 30}, {"Split", 2},  {"Tile", 2}, {"TopK", 2}};
  for (int i = 0; layer->node && i < COUNT_OF(operators); i++)
    if (trt_same(operators[i].op_type, layer->node->op_type)) return operators[i].inputs;
  if (layer->node) return 0;
  switch (layer->type) {
    case LAYER_FILL:
    case LAYER_ASSERTION: return 1;
    case LAYER_SHUFFLE:
    case LAYER_RESIZE:
    case LAYER_TOPK:
    case LAYER_LOOP_OUTPUT: return 2;
    case LAYER_ONE_HOT: return 4;
    case LAYER_SLICE: return 46;
    default: return 0;
  }
}

static bool is_size_input(const trt_layer *layer, int index) {
  const stoker_trt_value *shape_inputs = trt_find_setting(&layer->object, "shape_input_count");
  if (shape_inputs) return index >= layer->inputs.count - shape_inputs->integer;
  return index < 8 && size_inputs(layer) >> index & 1;
}

// Whether the host can compute its result from its inputs' elements.
static bool passes_sizes_on(const trt_layer *layer) {
  static const layer_type types[] = {LAYER_CAST,     LAYER_CONCATENATION, LAYER_ELEMENTWISE, LAYER_GATHER,
                                     LAYER_IDENTITY, LAYER_REDUCE,        LAYER_SELECT,      LAYER_SHUFFLE,
                                     LAYER_SLICE,    LAYER_SQUEEZE,       LAYER_UNARY,       LAYER_UNSQUEEZE};
  for (int i = 0; i < COUNT_OF(types); i++)
    if (layer->type == types[i]) return true;
  return false;
}

static bool feeds_a_size(arena *scratch, const trt_tensor *wanted) {
  tensor_list pending = {0};
  table seen = {.arena = scratch};
  EACH (layer, wanted->object.network->layers)
    for (int i = 0; i < layer->inputs.count; i++)
      if (is_size_input(layer, i)) PUSH(scratch, pending, layer->inputs.items[i]);
  while (pending.count) {
    trt_tensor *next = pending.items[--pending.count];
    if (next == wanted) return true;
    void **met = table_at(&seen, &next, sizeof(void *));
    if (!*met && next && next->producer && passes_sizes_on(next->producer))
      EACH (input, next->producer->inputs) PUSH(scratch, pending, input);
    *met = scratch;
  }
  return false;
}

bool trt_is_shape_tensor(const trt_tensor *tensor) {
  // An input of more than a short list of integers is data, and a size that follows from it depends on data.
  if (tensor->is_input && (tensor->declared.rank > 1 || !type_is_integer(tensor->declared.type) ||
                           (tensor->declared.rank == 1 && (uint64_t)tensor->declared.shape[0] > STOKER_TRT_MAX_RANK)))
    return false;
  bool found = false;
  IN_SCRATCH(scratch, found = feeds_a_size(scratch, tensor));
  return found;
}
