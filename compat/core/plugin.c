// Running users' plugins: each context has its own clone of each.
#include "plugin.h"

#include <stdio.h>

#include "engine.h"
#include "lower.h"

void trt_check_plugin(const stoker_trt_plugin *plugin, const char *complaint) {
  if (complaint)
    REFUSE("See what the plugin asks of its inputs and fields.", "the plugin '%s' says: %s", plugin->name, complaint);
}

static void destroy_plugin(void *held) {
  const stoker_trt_plugin *plugin = held;
  if (plugin->methods) plugin->methods->destroy(plugin->self);
}

static stoker_trt_plugin *room_for_plugin(arena *arena) {
  stoker_trt_plugin *plugin = NEW(arena, stoker_trt_plugin);
  arena_defer(arena, destroy_plugin, plugin);
  return plugin;
}

stoker_trt_plugin *trt_clone_plugin(arena *arena, const stoker_trt_plugin *plugin,
                                    const stoker_allocator *for_context) {
  if (!plugin || !plugin->methods)
    REFUSE("If its creator failed, the reason is earlier in the log.", "no plugin was given");
  if (plugin->output_count < 1) REFUSE("Give it at least one.", "the plugin '%s' has no outputs", plugin->name);
  stoker_trt_plugin *copy = room_for_plugin(arena);
  trt_check_plugin(plugin, plugin->methods->clone(plugin->self, for_context, copy));
  return copy;
}

stoker_trt_plugin *trt_create_plugin(arena *arena, const stoker_trt_creator *creator, const char *layer,
                                     const stoker_trt_field *fields, int count, bool restoring) {
  stoker_trt_plugin *plugin = room_for_plugin(arena);
  trt_check_plugin(&(stoker_trt_plugin){.name = creator->name},
                   creator->create(creator->self, layer, fields, count, restoring, plugin));
  return plugin;
}

stoker_type trt_field_element(int type) {
  static const stoker_type types[] = {STOKER_FLOAT16,
                                      STOKER_FLOAT32,
                                      STOKER_FLOAT64,
                                      STOKER_INT8,
                                      STOKER_INT16,
                                      STOKER_INT32,
                                      [FIELD_BF16] = STOKER_BFLOAT16,
                                      STOKER_INT64,
                                      STOKER_FLOAT8_E4M3FN};
  return type >= 0 && type < COUNT_OF(types) ? types[type] : STOKER_NO_TYPE;
}

size_t trt_field_size(const stoker_trt_field *field) {
  enum { DIMS_BYTES = 72 };  // in generation 10, which alone saves fields
  const size_t count = field->data ? (size_t)MAX(field->length, 0) : 0;
  if (field->type > FIELD_FP8) return (count + 1) / 2;
  return count * (field->type == FIELD_DIMS ? DIMS_BYTES : MAX(stoker_type_size(trt_field_element(field->type)), 1));
}

// ---- Operators ----

typedef struct numbered_plugin {
  int64_t number;
  const stoker_trt_plugin *plugin;
} numbered_plugin;

struct plugin_operators {
  arena *arena;
  stoker_memory memory;  // of the engine's tensors
  const stoker_allocator *allocator;
  VEC(const stoker_plugin *) offered;
  VEC(numbered_plugin) kept;
};

typedef struct plugin_operator {
  stoker_plugin is;
  const plugin_operators *owner;
  const char *space;
} plugin_operator;

typedef struct instance {
  arena *arena;
  const stoker_trt_plugin *plugin;
  stoker_trt_plugin_tensor *tensors;
  void **addresses;
  const int64_t *channels, *aliases;  // by tensor, and by output
  stoker_trt_plugin_call call;
  bool is_configured;
  int64_t workspace;
  int32_t tactic;
  const char *complaint;  // from getting ready for the run
} instance;

static const stoker_attribute *find_attribute(const stoker_plugin_call *call, const char *name) {
  for (size_t i = 0; i < call->attribute_count; i++)
    if (trt_same(call->attributes[i].name, name)) return &call->attributes[i];
  fail(STOKER_INVALID_MODEL, "Build the engine again.", "the plugin's node lacks its attribute '%s'", name);
}

static int64_t read_integer(const stoker_plugin_call *call, const char *name) {
  const stoker_attribute *found = find_attribute(call, name);
  return found->count && found->integers ? found->integers[0] : -1;
}

static const char *infer(const stoker_plugin_call *call, size_t output, stoker_type *type, int *rank, int64_t *shape) {
  if (call->input_count < call->output_count) return "the node lacks the inputs that give its outputs' shapes";
  const stoker_tensor *empty = &call->inputs[call->input_count - call->output_count + output];
  *type = empty->type;
  *rank = empty->rank - 1;
  for (int axis = 0; axis < *rank; axis++) shape[axis] = empty->shape[axis];
  return NULL;
}

static const stoker_trt_plugin *restore(arena *arena, const stoker_plugin_call *call) {
  const plugin_operator *op = call->user;
  const int64_t number = read_integer(call, "number");
  EACH (kept, op->owner->kept)
    if (kept.number == number) return kept.plugin;
  const stoker_trt_creator *creator = stoker_trt_find_creator(op->is.name, op->is.version, op->space);
  if (!creator) REFUSE("Keep it registered while the engine is in use.", "its creator is no longer registered");
  const stoker_attribute *names = find_attribute(call, "field_names"), *contents = find_attribute(call, "field_data"),
                         *kinds = find_attribute(call, "field_types_and_lengths"),
                         *layer = find_attribute(call, "layer");
  stoker_trt_field *fields = NEW_ARRAY(arena, stoker_trt_field, names->count + 1);
  bool valid = layer->strings && contents->count == names->count && kinds->count == 2 * names->count &&
               (!names->count || (names->strings && contents->strings && kinds->integers));
  for (size_t i = 0; valid && i < names->count; i++) {
    const size_t size = contents->string_sizes[i];
    const void *aligned = size ? arena_string(arena, contents->strings[i], size) : NULL;
    fields[i] = (stoker_trt_field){names->strings[i], aligned, (int32_t)kinds->integers[2 * i],
                                   (int32_t)kinds->integers[2 * i + 1]};
    valid = trt_field_size(&fields[i]) == size;
  }
  if (!valid) fail(STOKER_INVALID_MODEL, "Build the engine again.", "the plugin's saved fields do not hold together");
  return trt_create_plugin(arena, creator, layer->strings[0], fields, (int)names->count, true);
}

static const stoker_attribute *read_list(const stoker_plugin_call *call, const char *name, int count, bool of_floats) {
  const stoker_attribute *found = find_attribute(call, name);
  if (found->count != (size_t)count || (of_floats ? !found->floats : !found->integers))
    fail(STOKER_INVALID_MODEL, "Build the engine again.", "the plugin's attribute '%s' does not suit its node", name);
  return found;
}

static void read_storage(instance *state, const stoker_plugin_call *call) {
  const int inputs = state->call.input_count, count = inputs + state->call.output_count;
  const int64_t *formats = read_list(call, "formats", count, false)->integers;
  const float *scales = read_list(call, "scales", count, true)->floats;
  state->channels = read_list(call, "channels", count, false)->integers;
  state->aliases = read_list(call, "aliases", count - inputs, false)->integers;
  for (int i = 0; i < count; i++) {
    const trt_format *layout = trt_find_format((int)formats[i]);
    const int rank = (i < inputs ? call->inputs[i] : call->outputs[i - inputs]).rank;
    if (!layout || (formats[i] && rank <= layout->spatial_rank + !layout->channels_last) ||
        (i >= inputs && state->aliases[i - inputs] >= inputs))
      fail(STOKER_INVALID_MODEL, "Build the engine again.", "the plugin's node does not hold together");
    state->tensors[i] = (stoker_trt_plugin_tensor){.format = (int32_t)formats[i], scales[i]};
  }
}

static instance *create_instance(arena *arena, const stoker_plugin_call *call) {
  const int count = (int)call->input_count, outputs = (int)call->output_count;
  const stoker_allocator *allocator = ((const plugin_operator *)call->user)->owner->allocator;
  instance *made = NEW(arena, instance);
  *made = (instance){.arena = arena,
                     trt_clone_plugin(arena, restore(arena, call), allocator),
                     NEW_ARRAY(arena, stoker_trt_plugin_tensor, count),
                     NEW_ARRAY(arena, void *, count),
                     .workspace = read_integer(call, "workspace"),
                     (int32_t)read_integer(call, "tactic")};
  made->call = (stoker_trt_plugin_call){
      .tensors = made->tensors, count - outputs, outputs, 1, (int32_t)read_integer(call, "max_batch"), made->addresses};
  read_storage(made, call);
  if (made->plugin->interface_kind != read_integer(call, "interface"))
    REFUSE("Build the engine again.", "the plugin has another interface than when the engine was built");
  trt_check_plugin(made->plugin, made->plugin->methods->initialize(made->plugin->self));
  return made;
}

static const char *open_instance(const stoker_plugin_call *call, void **result) {
  static _Thread_local char reason[1024];
  stoker_error *error;
  CATCH_IN_NEW_ARENA(error, own, *result = create_instance(own, call));
  if (!error) return NULL;
  snprintf(reason, sizeof reason, "%s", stoker_error_message(error));
  stoker_error_release(error);
  return reason;
}

static void close_instance(void *user, void *opened) {
  (void)user;
  arena_destroy(((instance *)opened)->arena);
}

// The first call of each run.
static size_t prepare(const stoker_plugin_call *call) {
  instance *state = call->instance;
  const stoker_trt_plugin *plugin = state->plugin;
  const int inputs = state->call.input_count, hidden = plugin->interface_kind == STOKER_TRT_STATIC_V2;
  for (int i = 0; i < inputs + state->call.output_count; i++) {
    const stoker_tensor *tensor = i < inputs ? &call->inputs[i] : &call->outputs[i - inputs];
    stoker_trt_plugin_tensor *shown = &state->tensors[i];
    const trt_dims whole =
                       trt_logical_shape(shown->format, trt_make_dims(tensor->shape, tensor->rank), state->channels[i]),
                   shape = hidden ? trt_remove_axis(whole, 0) : whole;
    const int32_t batch = hidden ? (int32_t)call->outputs[0].shape[0] : 1;
    state->is_configured &= trt_same_dims(&shape, &shown->dims) && batch == state->call.batch;
    state->call.batch = batch;
    state->call.max_batch = MAX(state->call.max_batch, batch);
    *shown = (stoker_trt_plugin_tensor){shape,         shape,       shape, shape, trt_from_type(tensor->type, false),
                                        shown->format, shown->scale};
  }
  if (!state->is_configured) {
    state->complaint = plugin->methods->configure(plugin->self, &state->call, true, &state->tactic);
    if (!state->complaint)
      state->complaint = plugin->methods->workspace_size(plugin->self, &state->call, &state->workspace);
    if (!state->complaint && state->workspace < 0)
      state->complaint = "its workspace is not known, as no profile bounded its inputs";
    state->is_configured = !state->complaint;
  }
  return state->complaint ? 0 : (size_t)state->workspace;
}

static size_t bytes_of(const stoker_tensor *tensor) {
  size_t bytes = stoker_type_size(tensor->type);
  for (int axis = 0; axis < tensor->rank; axis++) bytes *= (size_t)tensor->shape[axis];
  return bytes;
}

// Stoker's tensors never change, so a plugin that works in place is given its output, filled with the input, for both.
static const char *fill_aliased_outputs(const instance *state, const stoker_plugin_call *call, void *stream) {
  for (int i = 0; i < state->call.output_count; i++) {
    if (state->aliases[i] < 0) continue;
    const stoker_tensor *input = &call->inputs[state->aliases[i]], *output = &call->outputs[i];
    if (bytes_of(input) != bytes_of(output)) return "an output differs in size from the input that it aliases";
    if (!trt_try_to_copy(output->memory, output->data, input->data, bytes_of(input), stream))
      return "its input could not be copied to the output that aliases it";
    state->addresses[state->aliases[i]] = output->data;
  }
  return NULL;
}

static const char *enqueue(const stoker_plugin_call *call, void *stream) {
  instance *state = call->instance;
  const int inputs = state->call.input_count;
  for (int i = 0; i < inputs; i++) state->addresses[i] = call->inputs[i].data;
  for (int i = 0; i < state->call.output_count; i++) state->addresses[inputs + i] = call->outputs[i].data;
  state->call.workspace = call->workspace;
  state->call.stream = stream;
  const char *complaint = state->complaint ? state->complaint : fill_aliased_outputs(state, call, stream);
  return complaint ? complaint : state->plugin->methods->enqueue(state->plugin->self, &state->call);
}

// Where the engine runs on the CPU, a plugin's pointers are host pointers, as the program's are.
static const char *run_on_host(const stoker_plugin_call *call) { return enqueue(call, NULL); }

static const char *domain_of(arena *arena, const char *version, const char *space) {
  return format(arena, "tensorrt:%s:%s", space, version);
}

const char *trt_plugin_domain(arena *arena, const stoker_trt_plugin *plugin) {
  return domain_of(arena, plugin->version, plugin->space);
}

// TensorRT has no way for a plugin to say so. Trying is not safe: many abort when a call fails under capture, and a
// replay would miss whatever else `enqueue` does.
static bool is_declared_capturable(arena *arena, const char *name) {
  const char *names = os_environment("STOKER_TENSORRT_CAPTURE");
  return names && (trt_same(names, "*") || strstr(format(arena, ",%s,", names), format(arena, ",%s,", name)));
}

static void offer(plugin_operators *to, const char *name, const char *version, const char *space) {
  arena *arena = to->arena;
  const char *domain = domain_of(arena, version, space);
  EACH (earlier, to->offered)
    if (trt_same(earlier->name, name) && trt_same(earlier->domain, domain)) return;
  plugin_operator *op = NEW(arena, plugin_operator);
  *op = (plugin_operator){
      {sizeof op->is, arena_text(arena, name), domain, arena_text(arena, version), infer, run_on_host, enqueue, op,
       .open = open_instance, close_instance, prepare, .can_be_captured = is_declared_capturable(arena, name)},
      to,
      arena_text(arena, space)};
  // Calibration runs a GPU's engine on the CPU, and must not hand a kernel host pointers.
  if (to->memory != STOKER_MEMORY_HOST) op->is.run_cpu = NULL;
  PUSH(arena, to->offered, &op->is);
}

plugin_operators *trt_plugin_operators(arena *arena, const trt_network *network, const stoker_allocator *allocator) {
  plugin_operators *made = NEW(arena, plugin_operators);
  const stoker_memory memory = trt_is_gpu(trt_current_device(arena)) ? STOKER_MEMORY_CUDA : STOKER_MEMORY_HOST;
  const bool has_own = allocator->allocate && memory != STOKER_MEMORY_HOST;
  *made = (plugin_operators){.arena = arena, memory, has_own ? allocator : trt_default_allocator(memory)};
  for (int i = 0; network && i < network->layers.count; i++) {
    const stoker_trt_plugin *plugin = network->layers.items[i]->plugin;
    if (plugin) offer(made, plugin->name, plugin->version, plugin->space);
  }
  const stoker_trt_creator *creator;
  for (int i = 0; !network && (creator = stoker_trt_creator_at(i)); i++)
    offer(made, creator->name, creator->version, creator->space);
  return made;
}

void trt_offer_plugins(const plugin_operators *operators, stoker_options *options) {
  options->plugins = operators->offered.items;
  options->plugin_count = (size_t)operators->offered.count;
}

stoker_trt_plugin *trt_keep_plugin(plugin_operators *operators, const stoker_trt_plugin *plugin, int64_t *number) {
  *number = operators->kept.count;
  stoker_trt_plugin *copy = trt_clone_plugin(operators->arena, plugin, NULL);
  PUSH(operators->arena, operators->kept, (numbered_plugin){*number, copy});
  return copy;
}

bool trt_keeps_plugins(const plugin_operators *operators) { return operators->kept.count; }

void trt_restore_plugins(arena *scratch, plugin_operators *operators, span file) {
  stoker_model *model;
  stoker_graph *graph;
  trt_check(stoker_model_open_from_memory(file.data, file.size, &model));
  trt_check(stoker_graph_create(trt_adopt_model(scratch, model), LOWERED_OPSET, NULL, &graph));
  trt_adopt_graph(scratch, graph);
  const stoker_node *node;
  for (size_t i = 0; (node = stoker_model_node(model, i)); i++)
    EACH (op, operators->offered) {
      if (!trt_same(op->name, node->op_type) || !trt_same(op->domain, node->domain)) continue;
      const stoker_node_details *details;
      trt_check(stoker_graph_read_node(graph, i, &details));
      const stoker_plugin_call call = {.user = op->user, details->attributes, details->attribute_count};
      const numbered_plugin made = {read_integer(&call, "number"), restore(operators->arena, &call)};
      PUSH(operators->arena, operators->kept, made);
    }
}
