// The public functions that write an engine out.
#include "base/boundary.h"
#include "engine/plan_cache.h"
#include "format/identify.h"

static bool is_weightless(const stoker_engine *engine) {
  return engine->source.settings.weights == STOKER_WEIGHTS_NONE;
}

static span_list file_pieces(arena *scratch, const stoker_engine *engine, bool stripped) {
  section_list sections = source_sections(scratch, &engine->source);
  weight_store_save(scratch, engine->source.weights, stripped, &sections);
  add_plan_sections(scratch, &sections, &engine->signature, engine->variants);
  if (engine->generator_plan.holder) {
    PUSH(scratch, sections, section_hold(scratch, engine->generator_plan.steps));
    PUSH(scratch, sections, section_hold(scratch, engine->generator_plan.data));
  }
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
  const span_list pieces = file_pieces(scratch, engine, is_weightless(engine));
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
  return to_bytes(engine, is_weightless(engine), bytes);
}

stoker_error *stoker_engine_serialize_stripped(stoker_engine *engine, stoker_bytes **bytes) {
  REQUIRE_RESULT(bytes);
  REQUIRE_ARGUMENT(engine);
  return to_bytes(engine, true, bytes);
}

stoker_error *stoker_engine_serialize_whole(stoker_engine *engine, stoker_bytes **bytes) {
  REQUIRE_RESULT(bytes);
  REQUIRE_ARGUMENT(engine);
  return to_bytes(engine, false, bytes);
}
