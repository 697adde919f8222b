// Building, loading and saving engines.
#include "engine/engine.h"

#include "api/options.h"
#include "base/boundary.h"
#include "base/size.h"
#include "calibrate/calibrate.h"
#include "calibrate/clips.h"
#include "engine/compact.h"
#include "engine/compile.h"
#include "engine/devices.h"
#include "engine/plan_cache.h"
#include "engine/plugins.h"
#include "engine/refit.h"
#include "engine/variants.h"
#include "format/identify.h"

// ---- The handle ----

// Takes over the model's reference.
static stoker_engine *create_engine(arena *arena, stoker_model *model, const stoker_options *options) {
  model_adopt(arena, model);
  stoker_engine *engine = NEW(arena, stoker_engine);
  *engine = (stoker_engine){.references = 1,
                            .arena = arena,
                            .source = model->source,
                            .source_files = model->files,
                            .input_names.arena = arena,
                            .output_names.arena = arena,
                            .plugins = load_plugins(arena, options),
                            .threads = options->threads,
                            .forbid_compiling = options->forbid_compiling,
                            .timing_cache = arena_text(arena, options->timing_cache),
                            .reporter = {options->log, options->progress, options->user}};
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

// ---- Building ----

static weight_store *with_weights_from(arena *holder, const stoker_engine *engine, const stoker_model *model) {
  const weight_store *own = engine->source.weights;
  return replace_weights(holder, own, matching_weights(holder, own, model->source.weights));
}

static void trim_source(arena *scratch, stoker_engine *engine, const stoker_model *weights_from) {
  engine->source = source_trimmed(engine->arena, scratch, &engine->source);
  set_weights(engine, weights_from ? with_weights_from(scratch, engine, weights_from) : engine->source.weights);
}

static void compact(arena *scratch, stoker_engine *engine, const target *target) {
  set_weights(engine, compact_weights(scratch, engine, target));
}

static void build_for(stoker_engine *engine, const target *target, device *timer) {
  const double start = os_seconds();
  variant *fresh = compile_as_hinted(engine, target, timer);
  if (!fresh) {
    report(&engine->reporter, STOKER_LOG_INFO,
           "%s: the model's structure depends on its inputs, so plans are compiled on first use", target->name);
    return;
  }
  add_variant(engine, fresh);
  report(&engine->reporter, STOKER_LOG_INFO, "%s: built a plan in %s precision in %.2f s", target->name,
         precision_name(fresh->plan->precision), os_seconds() - start);
}

// These reach a plan by ways that the cache's key does not cover.
static bool may_cache_plans(const stoker_engine *engine, const stoker_options *options) {
  return options->cache_plans && !options->targets && !engine->plugins.count && !has_samples(options) &&
         !options->calibration_cache && !options->clip_count &&
         engine->source.settings.weights != STOKER_WEIGHTS_COMPACT;
}

static void build(arena *scratch, stoker_engine *engine, const stoker_options *options) {
  const target_list targets = parse_targets(scratch, options);
  keep_options(engine->arena, &engine->source.settings, options);
  IN_SCRATCH(briefly, trim_source(briefly, engine, options->weights_from));
  engine->caches_plans = may_cache_plans(engine, options);
  if (engine->caches_plans && restore_cached_plans(scratch, engine)) {
    report(&engine->reporter, STOKER_LOG_INFO, "%s: using a cached plan", engine->device->target.name);
    move_onto_device(engine);
    return;
  }
  report_progress(&engine->reporter, "checking", 0, 1);
  set_signature(engine, import_signature(engine->arena, &engine->source, engine->plugins));
  const calibration samples = calibrate(scratch, engine, options);
  keep_given_clips(scratch, engine, options);
  if (engine->source.settings.weights == STOKER_WEIGHTS_COMPACT && !(options->max_error > 0))
    IN_SCRATCH(briefly, compact(briefly, engine, targets.count ? targets.items : &engine->device->target));
  EACH (target, targets) build_for(engine, &target, NULL);
  if (options->max_error > 0)
    build_within_budget(scratch, engine, &samples, options->max_error);
  else if (!targets.count)
    build_for(engine, &engine->device->target, engine->device);
  record_used_plugins(engine);
  choose_fitting_variants(engine);
  if (targets.count) return;
  if (engine->caches_plans) cache_plans(scratch, engine);
  move_onto_device(engine);
  if (!(options->max_error > 0)) check_on_samples(scratch, engine, &samples);
}

// ---- Loading ----

static const char *why_nothing_fits(arena *scratch, const stoker_engine *engine) {
  if (!engine->variants.count)
    return engine->foreign_targets.count ? "it was built by another version of Stoker" : "it holds no plan";
  text why = {.arena = scratch};
  table listed = {.arena = scratch};
  EACH (held, engine->variants) {
    const target *built = &held->plan->target;
    if (table_get_name(&listed, built->name)) continue;
    *table_at_name(&listed, built->name) = held;
    text_add(&why, "%s%s", why.length ? ", " : "it was built for ", built->name);
    if (!strcmp(built->name, engine->device->target.name))
      text_add(&why, "%s",
               engine->device->memory == STOKER_MEMORY_HOST ? " with another instruction set" : " with a newer driver");
  }
  return why.chars;
}

static void recompile(arena *scratch, stoker_engine *engine) {
  const char *why = why_nothing_fits(scratch, engine), *wanted = engine->device->target.name;
  if (engine->forbid_compiling)
    fail(STOKER_CANNOT_COMPILE,
         "Retarget it on this machine with `stoker build OLD.engine -o NEW.engine`, or allow compiling.",
         "the engine must be recompiled for %s, since %s, but compiling is forbidden", wanted, why);

  if (!has_signature(engine)) set_signature(engine, import_signature(engine->arena, &engine->source, engine->plugins));
  if (restore_cached_plans(scratch, engine)) {
    report(&engine->reporter, STOKER_LOG_INFO, "using a cached plan for %s, since %s", wanted, why);
    return;
  }

  report(&engine->reporter, STOKER_LOG_WARNING, "recompiling the engine for %s, since %s", wanted, why);
  variant *fresh = NULL;
  stoker_error *error;
  CATCH(error, fresh = compile_as_hinted(engine, &engine->device->target, engine->device));
  if (error) fail_with(error_within(error, "recompiling for %s, since %s", wanted, why));
  if (!fresh) return;
  add_variant(engine, fresh);
  choose_fitting_variants(engine);
  cache_plans(scratch, engine);
}

static void supply_weights(arena *scratch, stoker_engine *engine, const stoker_model *from) {
  weight_store *fresh = with_weights_from(scratch, engine, from);
  if (has_signature(engine))
    refit(engine, fresh);
  else
    set_weights(engine, fresh);
}

static bool has_all_weights(const stoker_engine *engine, bool may_lack) {
  EACH (x, engine->source.weights->weights) {
    if (!weight_is_absent(&x)) continue;
    if (may_lack) return false;
    fail_absent(&x);
  }
  return true;
}

static void load(arena *scratch, stoker_engine *engine, const stoker_model *file, const stoker_options *options) {
  const char *refused = options->targets ? "targets" : first_kept_option(options);
  if (refused)
    fail(STOKER_INVALID_ARGUMENT,
         "Leave it out, or build the engine afresh: `stoker build OLD.engine -o NEW.engine` takes any option.",
         "the option `%s` is for building, and cannot be set when an engine is loaded", refused);
  if (file->engine_format == 1) IN_SCRATCH(briefly, trim_source(briefly, engine, NULL));
  require_recorded_plugins(scratch, engine);
  restore_plans(scratch, engine, file->plans);
  choose_fitting_variants(engine);
  if (options->weights_from) IN_SCRATCH(briefly, supply_weights(briefly, engine, options->weights_from));
  if (!has_all_weights(engine, options->defer_weights && has_signature(engine))) return;
  const bool planned_on_first_use = has_signature(engine) && !engine->variants.count && !engine->forbid_compiling;
  if (!choose_fitting_variants(engine) && !planned_on_first_use) recompile(scratch, engine);
  move_onto_device(engine);
}

// ---- The ways in ----

typedef enum intent { INTENT_BUILD, INTENT_LOAD, INTENT_EITHER } intent;

// From `model`, or else from `file`.
static stoker_engine *make_engine(arena *own, const stoker_model *model, file_origin file, intent intent,
                                  const stoker_options *given) {
  const stoker_options options = options_or_defaults(given);
  stoker_model *held = model ? stoker_model_retain((stoker_model *)model) : model_read(file, intent == INTENT_LOAD);
  stoker_engine *engine = create_engine(own, held, &options);
  if (!model) arena_destroy(held->weights_holder);
  if (intent == INTENT_EITHER && held->engine_format && !options.targets && !first_kept_option(&options))
    intent = INTENT_LOAD;

  stoker_error *error;
  CATCH_IN_SCRATCH(error, scratch,
                   intent == INTENT_LOAD ? load(scratch, engine, held, &options) : build(scratch, engine, &options));
  if (error) fail_with(error_in_file(error, held->path));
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

// ---- Saving ----

static span_list file_pieces(arena *scratch, const stoker_engine *engine, bool stripped) {
  stripped |= engine->source.settings.weights == STOKER_WEIGHTS_NONE;
  section_list sections = source_sections(scratch, &engine->source);
  weight_store_save(scratch, engine->source.weights, stripped, &sections);
  add_plan_sections(scratch, &sections, engine, false);
  return engine_file_write(scratch, sections);
}

static bool starts_as_onnx(arena *scratch, const char *path) {
  const os_input file = os_open_input(scratch, path);
  return resembles_onnx(input_span(scratch, &file, 0, 1));
}

// An engine does not hold all that a model's files do, so to replace one would lose something.
static void refuse_to_destroy_model(arena *scratch, const stoker_engine *engine, const char *path) {
  static const char hint[] = "Give the engine a path of its own, such as model.engine.";
  EACH (file, engine->source_files)
    if (os_same_file(file, path)) REFUSE(hint, "writing '%s' would destroy an input: the model is read from it", path);
  bool is_model = false;
  stoker_error *unreadable = NULL;
  if (os_is_plain_file(path)) CATCH(unreadable, is_model = starts_as_onnx(scratch, path));
  if (unreadable && stoker_error_code(unreadable) == STOKER_OUT_OF_MEMORY) fail_with(unreadable);
  stoker_error_release(unreadable);
  if (is_model) REFUSE(hint, "writing '%s' would destroy an ONNX model", path);
}

static void save(arena *scratch, const stoker_engine *engine, const char *path) {
  IN_SCRATCH(while_open, refuse_to_destroy_model(while_open, engine, path));
  const span_list pieces = file_pieces(scratch, engine, false);
  os_write_file(path, pieces.items, pieces.count);
}

static stoker_bytes *serialize(arena *own, const stoker_engine *engine, bool stripped) {
  arena *scratch = arena_create(own);
  const span_list pieces = file_pieces(scratch, engine, stripped);
  const span joined = join_spans(own, pieces.items, pieces.count);
  arena_destroy(scratch);
  return bytes_create(own, joined);
}

stoker_error *stoker_engine_save(stoker_engine *engine, const char *path) {
  REQUIRE_ARGUMENT(engine);
  REQUIRE_ARGUMENT(path);
  RETURN_CAUGHT_IN_SCRATCH(scratch, WITH_ENGINE_LOCKED(engine, save(scratch, engine, path)));
}

static stoker_error *to_bytes(stoker_engine *engine, bool stripped, stoker_bytes **bytes) {
  RETURN_CAUGHT_IN_NEW_ARENA(own, WITH_ENGINE_LOCKED(engine, *bytes = serialize(own, engine, stripped)));
}

stoker_error *stoker_engine_serialize(stoker_engine *engine, stoker_bytes **bytes) {
  REQUIRE_RESULT(bytes);
  REQUIRE_ARGUMENT(engine);
  return to_bytes(engine, false, bytes);
}

stoker_error *stoker_engine_serialize_stripped(stoker_engine *engine, stoker_bytes **bytes) {
  REQUIRE_RESULT(bytes);
  REQUIRE_ARGUMENT(engine);
  return to_bytes(engine, true, bytes);
}
