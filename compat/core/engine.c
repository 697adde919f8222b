// An engine's bindings, from its ports and from the notes that its build left.
#include "engine.h"

#include <stdlib.h>

#include "plugin.h"

trt_engine *trt_engine_create(arena *arena, int generation, stoker_trt_logger logger,
                              const stoker_allocator *allocator) {
  trt_engine *engine = NEW(arena, trt_engine);
  *engine = (trt_engine){.arena = arena, 1, logger, generation, allocator ? *allocator : (stoker_allocator){0}};
  return engine;
}

stoker_options trt_engine_options(trt_engine *engine) {
  stoker_options options = STOKER_OPTIONS_INIT;
  options.device = trt_current_device(engine->arena);
  options.log = engine->logger.log;
  options.user = engine->logger.user;
  if (engine->allocator.allocate) options.allocator = &engine->allocator;
  trt_offer_plugins(engine->plugins, &options);
  return options;
}

void stoker_trt_engine_release(stoker_trt_engine *given) {
  trt_engine *engine = (trt_engine *)given;
  if (engine && !--engine->references) arena_destroy(engine->arena);
}

// ---- Notes ----

static trt_dims read_dims(const json *list) {
  trt_dims dims = {0};
  JSON_EACH(size, list) dims = trt_insert_axis(dims, dims.rank, json_as_integer(size));
  return dims;
}

static trt_range read_range(const json *bounds) {
  trt_range range = {.is_given = bounds->count == 3};
  for (int i = 0; i < 3; i++) range.bounds[i] = read_dims(json_item(bounds, (size_t)i));
  range.is_given &= range.bounds[0].rank == range.bounds[2].rank && range.bounds[1].rank == range.bounds[2].rank;
  return range;
}

static bool lists(const json *names, const char *name) {
  JSON_EACH(item, names)
  if (trt_same(item->text, name)) return true;
  return false;
}

const json *trt_read_report(arena *arena, stoker_engine *compiled) {
  stoker_bytes *report;
  trt_check(stoker_engine_inspect(compiled, &report));
  return trt_parse_json(arena, trt_adopt_bytes(arena, report).data);
}

static const json *read_notes(trt_engine *engine) {
  const stoker_property *property;
  const json *notes = NULL;
  for (size_t i = 0; (property = stoker_engine_metadata(engine->is.engine, i)); i++)
    if (trt_same(property->key, NOTES_KEY)) notes = trt_parse_json(engine->arena, property->value);
  return notes ? notes : trt_parse_json(engine->arena, "{}");
}

// ---- Bindings ----

// An engine that was not built with TensorRT's calls has its shape hints for a profile.
static void read_profiles(trt_engine *engine, trt_binding *input, const json **report) {
  const json *profiles = json_get(engine->notes, "profiles");
  const int count = engine->is.profile_count;
  for (int i = 0; i < count; i++) {
    input->shapes[i] = read_range(json_get(json_item(profiles, (size_t)i), input->is.name));
    input->values[i] =
        read_range(json_get(json_item(json_get(engine->notes, "shape_inputs"), (size_t)i), input->is.name));
    input->is.is_shape |= input->values[i].is_given;
  }
  if (!profiles->count && !engine->is.implicit_batch && !input->is.format && trt_volume(&input->shape) < 0) {
    if (!*report) *report = trt_read_report(engine->arena, engine->is.engine);
    input->shapes[0] = read_range(json_get(json_get(json_get(*report, "options"), "shapes"), input->port->name));
  }
  trt_dims fixed = input->shapes[0].bounds[0];
  for (int i = 0; i < count; i++) {
    if (!input->shapes[i].is_given || input->shapes[i].bounds[0].rank != fixed.rank) return;
    for (int axis = 0; axis < fixed.rank; axis++)
      if (input->shapes[i].bounds[0].d[axis] != fixed.d[axis] || input->shapes[i].bounds[2].d[axis] != fixed.d[axis])
        fixed.d[axis] = -1;
  }
  if (!engine->is.implicit_batch) input->shape = fixed;
}

static void describe_binding(trt_engine *engine, trt_binding *binding, const stoker_port *port, bool is_input) {
  arena *arena = engine->arena;
  if (port->kind != STOKER_TENSOR || !port->type)
    fail(STOKER_UNSUPPORTED, "Use Stoker's own calls, which take lists.",
         "'%s' is not a tensor, as TensorRT's calls need", port->name);
  const json *renamed = json_get(json_get(engine->notes, "names"), port->name),
             *stored = json_get(json_get(engine->notes, "formats"), port->name);
  const int format_number = (int)json_as_integer(json_item(stored, 0));
  const trt_format *layout = trt_find_format(format_number);
  if (!layout || (format_number && port->rank <= layout->spatial_rank + !layout->channels_last) ||
      (engine->is.implicit_batch && port->rank < 1))
    fail(STOKER_INVALID_ENGINE, "Build the engine again.", "the engine's notes on '%s' do not suit it", port->name);
  *binding = (trt_binding){.engine = engine,
                           port,
                           json_as_integer(json_item(stored, 1)),
                           .shapes = NEW_ARRAY(arena, trt_range, engine->is.profile_count),
                           NEW_ARRAY(arena, trt_range, engine->is.profile_count),
                           lists(json_get(engine->notes, "debug"), port->name),
                           !engine->generation              ? WIDTH_UNKNOWN
                           : trt_is_old(engine->generation) ? WIDTH_NARROW
                                                            : WIDTH_WIDE};
  binding->declared = binding->shape =
      trt_logical_shape(format_number, trt_make_dims(port->shape, port->rank), binding->channels);
  const bool has_vectors = layout->vector > 1;
  const char *type = stoker_type_name(trt_to_type(trt_from_type(port->type, false)));
  binding->is =
      (stoker_trt_binding){renamed->kind == JSON_STRING ? renamed->text : port->name,
                           format(arena, "%s format (k%s)", type, layout->name),
                           (int)(binding - engine->bindings),
                           format_number,
                           has_vectors ? trt_channel_axis(layout, binding->shape.rank) - engine->is.implicit_batch : -1,
                           layout->vector,
                           (int32_t)type_size(trt_to_type(trt_from_type(port->type, trt_is_old(engine->generation)))),
                           is_input,
                           lists(json_get(engine->notes, "on_host"), port->name),
                           lists(json_get(engine->notes, "shape_tensors"), port->name)};
}

void trt_engine_fill(trt_engine *engine, stoker_engine *compiled) {
  arena *arena = engine->arena;
  stoker_trt_engine *is = &engine->is;
  is->engine = trt_adopt_engine(arena, compiled);
  const json *notes = engine->notes = read_notes(engine), *report = NULL;
  const char *device = stoker_engine_device(compiled);
  engine->gpu = strchr(device, ':') ? (int)strtol(strchr(device, ':') + 1, NULL, 10) : -1;
  if (engine->gpu >= 0) engine->cuda_context = trt_cuda_context(engine->gpu);
  engine->input_count = (int)stoker_engine_input_count(compiled);
  engine->binding_count = engine->input_count + (int)stoker_engine_output_count(compiled);
  is->name = json_get(notes, "name")->kind ? json_get_text(notes, "name") : "Unnamed Network 0";
  is->tensor_count = engine->binding_count - (int)MIN((uint64_t)json_as_integer(json_get(notes, "hidden_outputs")),
                                                      stoker_engine_output_count(compiled));
  is->profile_count = MAX(1, (int)json_get(notes, "profiles")->count);
  is->max_batch_size = MAX(1, (int)json_as_integer(json_get(notes, "max_batch_size")));
  is->verbosity = (int)json_as_integer(json_get(notes, "verbosity"));
  is->implicit_batch = json_get_boolean(notes, "implicit_batch");
  is->refittable = json_get_boolean(notes, "refittable");
  is->is_stripped = json_get_boolean(notes, "stripped");

  engine->memory_sizes = NEW_ARRAY(arena, _Atomic int64_t, is->profile_count);
  for (int i = 0; i < is->profile_count; i++) engine->memory_sizes[i] = -1;

  engine->bindings = NEW_ARRAY(arena, trt_binding, engine->binding_count);
  for (int i = 0; i < engine->binding_count; i++) {
    trt_binding *binding = &engine->bindings[i];
    const bool is_input = i < engine->input_count;
    describe_binding(engine, binding,
                     is_input ? stoker_engine_input(compiled, (size_t)i)
                              : stoker_engine_output(compiled, (size_t)(i - engine->input_count)),
                     is_input);
    if (is_input) read_profiles(engine, binding, &report);
    binding->is.on_host |= binding->is.is_shape;
  }
  const char **names = NEW_ARRAY(arena, const char *, is->tensor_count * is->profile_count);
  for (int i = 0; i < is->tensor_count * is->profile_count; i++)
    names[i] = i < is->tensor_count
                   ? engine->bindings[i].is.name
                   : format(arena, "%s [profile %d]", names[i % is->tensor_count], i / is->tensor_count);
  is->binding_names = names;
}

static stoker_trt_engine *load(trt_engine *engine, const void *bytes, size_t size) {
  arena *arena = engine->arena;
  engine->plugins = trt_plugin_operators(arena, NULL, &engine->allocator);
  stoker_options options = trt_engine_options(engine);
  stoker_engine *compiled;
  stoker_error *error = stoker_load_from_memory(bytes, size, &options, &compiled);
  if (error && strstr(stoker_error_message(error), "needs the plugin")) {
    arena_adopt_error(arena, error);
    fail(STOKER_UNSUPPORTED, "Load the library that registers its creator first, or register the creator.", "%s",
         stoker_error_message(error));
  }
  if (stoker_error_code(error) == STOKER_INVALID_ARGUMENT) {
    stoker_error_release(error);
    engine->lacks_weights = options.defer_weights = true;
    error = stoker_load_from_memory(bytes, size, &options, &compiled);
  }
  trt_check(error);
  trt_engine_fill(engine, compiled);
  if (json_get_boolean(engine->notes, "has_plugins") && !engine->lacks_weights)
    IN_SCRATCH(scratch, trt_restore_plugins(scratch, engine->plugins, (span){bytes, size}));
  return &engine->is;
}

stoker_error *stoker_trt_load(const void *bytes, size_t size, int32_t generation, stoker_trt_logger logger,
                              const stoker_allocator *allocator, stoker_trt_engine **engine) {
  RETURN_CAUGHT_IN_NEW_ARENA(
      own, *engine = load(trt_engine_create(own, generation, logger, allocator), bytes ? bytes : "", bytes ? size : 0));
}

static void open_model(arena *scratch, trt_engine *engine) {
  stoker_bytes *bytes;
  stoker_model *model;
  trt_check(stoker_engine_serialize(engine->is.engine, &bytes));
  const span file = trt_adopt_bytes(scratch, bytes);
  trt_check(stoker_model_open_from_memory(file.data, file.size, &model));
  engine->model = trt_adopt_model(engine->arena, model);
}

stoker_model *trt_engine_model(trt_engine *engine) {
  WITH_ENGINE(engine, if (!engine->model) IN_SCRATCH(scratch, open_model(scratch, engine)));
  return engine->model;
}

// ---- Finding bindings ----

static void refuse_binding(arena *scratch, const trt_engine *engine, const char *name, int index) {
  text known = {.arena = scratch};
  for (int i = 0; i < engine->is.tensor_count; i++)
    text_add(&known, "%s%d: '%s'", i ? ", " : "", i, engine->is.binding_names[i]);
  REFUSE("Use one of those.", "the engine has no tensor %s; it has %s",
         name ? format(scratch, "'%s'", name) : format(scratch, "%d", index), text_get(&known));
}

stoker_error *stoker_trt_find(stoker_trt_engine *given, const char *name, int32_t index,
                              const stoker_trt_binding **binding) {
  trt_engine *engine = (trt_engine *)given;
  const int count = given->tensor_count * given->profile_count;
  if (name) index = 0;
  while (name && index < count && !trt_same(given->binding_names[index], name)) index++;
  if (index < 0 || index >= count) RETURN_CAUGHT_IN_SCRATCH(scratch, refuse_binding(scratch, engine, name, index));
  if (index >= given->tensor_count) engine->knows_blocks = true;
  *binding = &engine->bindings[index % given->tensor_count].is;
  return NULL;
}

bool stoker_trt_is_debug_tensor(const stoker_trt_engine *given, const char *name) {
  const trt_engine *engine = (const trt_engine *)given;
  for (int i = 0; name && i < engine->binding_count; i++)
    if (engine->bindings[i].is_debug && trt_same(engine->bindings[i].is.name, name)) return true;
  return false;
}

void trt_check_profile(const trt_engine *engine, int profile) {
  if (profile < 0 || profile >= engine->is.profile_count)
    REFUSE("Use an index below the number of optimization profiles.", "the engine has no profile %d", profile);
}

// ---- INT64 ----

static int settle_width(trt_binding *binding, int width) {
  int known = WIDTH_UNKNOWN;
  return atomic_compare_exchange_strong(&binding->width, &known, width) ? width : known;
}

int32_t stoker_trt_binding_type(const stoker_trt_binding *given, bool by_index) {
  trt_binding *binding = (trt_binding *)given;
  return trt_from_type(
      binding->port->type,
      trt_is_wide(binding) && settle_width(binding, by_index ? WIDTH_NARROW : WIDTH_WIDE) == WIDTH_NARROW);
}

// A call shows its generation, unless it belongs to both or the program has been told the other width for something.
stoker_type trt_buffer_type(trt_binding *binding, stoker_trt_call call) {
  if (trt_is_wide(binding) && binding->width == WIDTH_UNKNOWN) {
    const int implied = call == STOKER_TRT_ENQUEUE_V3 ? WIDTH_WIDE : WIDTH_NARROW;
    bool ambiguous = call == STOKER_TRT_EXECUTE_V2;
    for (int i = 0; i < binding->engine->is.tensor_count; i++) {
      const int other = binding->engine->bindings[i].width;
      ambiguous |= other != WIDTH_UNKNOWN && other != implied;
    }
    if (ambiguous)
      REFUSE(
          "State the program's generation with STOKER_TENSORRT_MAJOR=7, 8 or 10, or ask the engine for the tensor's "
          "type first.",
          "'%s' is INT64 in TensorRT 10 and INT32 before, and this call does not show which its buffer holds",
          binding->is.name);
    settle_width(binding, implied);
  }
  return trt_to_type(trt_from_type(binding->port->type, binding->width == WIDTH_NARROW));
}
