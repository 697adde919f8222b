// The public functions that make an engine, and describe it.
#include "api/engine.h"

#include "api/options.h"
#include "base/boundary.h"
#include "engine/devices.h"
#include "engine/plugins.h"
#include "engine/variants.h"

// ---- The handle ----

// It does not hold the model, or the weights that a plan stands in for could not be freed.
static stoker_engine *create_engine(arena *arena, const stoker_model *model, const stoker_options *options) {
  stoker_engine *engine = NEW(arena, stoker_engine);
  *engine = (stoker_engine){.references = 1,
                            .arena = arena,
                            .source = source_copy(arena, &model->source),
                            .input_names.arena = arena,
                            .output_names.arena = arena,
                            .plugins = load_plugins(arena, options),
                            .threads = options->threads,
                            .forbid_compiling = options->forbid_compiling,
                            .timing_cache = arena_text(arena, options->timing_cache),
                            .reporter = {options->log, options->progress, options->user}};
  EACH (file, model->files) PUSH(arena, engine->source_files, arena_text(arena, file));
  engine->device = open_device(arena, options, &engine->reporter);
  engine->device->allocator = read_allocator(options->allocator);
  arena_defer(arena, release_variants, engine);  // so that they go before the device does
  set_weights(engine, model->source.weights);
  return engine;
}

static void list_weights(stoker_engine *engine) {
  arena *arena = engine->arena;
  EACH (x, engine->source.weights->weights)
    PUSH(arena, engine->weight_ports,
         (stoker_port){.name = arena_text(arena, x.name),
                       .kind = STOKER_TENSOR,
                       .type = x.shape.type,
                       .rank = x.shape.rank,
                       .shape = arena_copy(arena, x.shape.sizes, (size_t)x.shape.rank * sizeof(int64_t)),
                       .dim_names = NEW_ARRAY(arena, const char *, x.shape.rank)});
}

stoker_engine *stoker_engine_retain(stoker_engine *engine) {
  if (engine) engine->references++;
  return engine;
}

void stoker_engine_release(stoker_engine *engine) {
  if (engine && !--engine->references) arena_destroy(engine->arena);
}

const char *stoker_engine_device(const stoker_engine *engine) { return engine ? engine->device->name : ""; }
size_t stoker_engine_input_count(const stoker_engine *engine) {
  return engine ? (size_t)ordinary_input_count(&engine->signature) : 0;
}
size_t stoker_engine_overridable_count(const stoker_engine *engine) {
  return engine ? (size_t)engine->signature.overridable : 0;
}
size_t stoker_engine_output_count(const stoker_engine *engine) {
  return engine ? (size_t)engine->signature.outputs.count : 0;
}
size_t stoker_engine_metadata_count(const stoker_engine *engine) {
  return engine ? (size_t)engine->source.settings.metadata.count : 0;
}

const stoker_port *stoker_engine_input(const stoker_engine *engine, size_t index) {
  return index < stoker_engine_input_count(engine) ? &engine->signature.inputs.items[index] : NULL;
}

const stoker_port *stoker_engine_overridable(const stoker_engine *engine, size_t index) {
  if (index >= stoker_engine_overridable_count(engine)) return NULL;
  return &engine->signature.inputs.items[stoker_engine_input_count(engine) + index];
}

const stoker_port *stoker_engine_output(const stoker_engine *engine, size_t index) {
  return index < stoker_engine_output_count(engine) ? &engine->signature.outputs.items[index] : NULL;
}

const stoker_property *stoker_engine_metadata(const stoker_engine *engine, size_t index) {
  return index < stoker_engine_metadata_count(engine) ? &engine->source.settings.metadata.items[index] : NULL;
}

const char *stoker_engine_source_file(const stoker_engine *engine, size_t index) {
  return engine && index < (size_t)engine->source_files.count ? engine->source_files.items[index] : NULL;
}

// ---- The ways in ----

typedef enum intent { INTENT_BUILD, INTENT_LOAD, INTENT_EITHER } intent;

// From `model`, or else from `file`.
static stoker_engine *make_engine(arena *own, const stoker_model *model, file_origin file, intent intent,
                                  const stoker_options *given) {
  const stoker_options options = options_or_defaults(given);
  arena *while_made = arena_create(own);
  const stoker_model *held = model ? model : model_adopt(while_made, model_read(file, intent == INTENT_LOAD));
  stoker_engine *engine = create_engine(own, held, &options);
  if (!model) arena_destroy(held->weights_holder);
  if (intent == INTENT_EITHER && held->engine_format && !options.targets && !first_kept_option(&options))
    intent = INTENT_LOAD;

  stoker_error *error;
  CATCH_IN_SCRATCH(
      error, scratch,
      intent == INTENT_LOAD ? load_engine(scratch, engine, held, &options) : build_engine(scratch, engine, &options));
  if (error) fail_with(error_in_file(error, held->path));
  arena_destroy(while_made);
  list_weights(engine);
  engine->reporter.progress = NULL;
  return engine;
}

static stoker_error *from_path(const char *path, intent intent, const stoker_options *options, stoker_engine **engine) {
  RETURN_CAUGHT_IN_NEW_ARENA(own, *engine = make_engine(own, NULL, (file_origin){.path = path}, intent, options));
}

static stoker_error *from_memory(span bytes, intent intent, const stoker_options *options, stoker_engine **engine) {
  RETURN_CAUGHT_IN_NEW_ARENA(own, *engine = make_engine(own, NULL, (file_origin){.bytes = bytes}, intent, options));
}

stoker_error *stoker_build(const char *path, const stoker_options *options, stoker_engine **engine) {
  REQUIRE_RESULT(engine);
  REQUIRE_ARGUMENT(path);
  return from_path(path, INTENT_BUILD, options, engine);
}

stoker_error *stoker_load(const char *path, const stoker_options *options, stoker_engine **engine) {
  REQUIRE_RESULT(engine);
  REQUIRE_ARGUMENT(path);
  return from_path(path, INTENT_LOAD, options, engine);
}

stoker_error *stoker_open(const char *path, const stoker_options *options, stoker_engine **engine) {
  REQUIRE_RESULT(engine);
  REQUIRE_ARGUMENT(path);
  return from_path(path, INTENT_EITHER, options, engine);
}

stoker_error *stoker_build_from_memory(const void *bytes, size_t size, const stoker_options *options,
                                       stoker_engine **engine) {
  REQUIRE_RESULT(engine);
  return from_memory((span){bytes, size}, INTENT_BUILD, options, engine);
}

stoker_error *stoker_load_from_memory(const void *bytes, size_t size, const stoker_options *options,
                                      stoker_engine **engine) {
  REQUIRE_RESULT(engine);
  return from_memory((span){bytes, size}, INTENT_LOAD, options, engine);
}

stoker_error *stoker_build_from_model(const stoker_model *model, const stoker_options *options,
                                      stoker_engine **engine) {
  REQUIRE_RESULT(engine);
  REQUIRE_ARGUMENT(model);
  RETURN_CAUGHT_IN_NEW_ARENA(own, *engine = make_engine(own, model, (file_origin){0}, INTENT_BUILD, options));
}
