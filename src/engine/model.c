#include "engine/model.h"

#include "base/boundary.h"
#include "base/size.h"
#include "format/identify.h"
#include "format/model_folder.h"

static void take_engine(arena *scratch, stoker_model *into, const os_input *input, span header) {
  const engine_file file = engine_file_read(scratch, input, header.size ? 4 + header.size : 0);
  into->engine_format = file.format;
  into->source = source_from_file(into->arena, into->weights_holder, &file);
  EACH (part, file.sections)
    if ((part.kind >= SECTION_SIGNATURE && part.kind <= SECTION_PLAN_DATA) || part.kind == SECTION_GENERATOR_PLAN)
      PUSH(into->arena, into->plans, section_hold(into->arena, part));
  settings *kept = &into->source.settings;
  if (header.size)
    kept->metadata =
        with_property(into->arena, kept->metadata, "header", arena_string(into->arena, header.data, header.size));
}

// Enough of a file to hold an engine's magic, after the JSON header if there is one.
static span read_start(arena *scratch, const os_input *input) {
  const span first = input_span(scratch, input, 0, ENGINE_MAGIC_SIZE);
  if (first.size < ENGINE_MAGIC_SIZE || first.data[4] != '{') return first;
  return input_span(scratch, input, 0, 4 + scalar_load(STOKER_UINT32, first.data, 0).u + ENGINE_MAGIC_SIZE);
}

static void take_file(arena *scratch, stoker_model *into, const os_input *input, bool must_be_engine) {
  span start = read_start(scratch, input);
  const span header = take_json_header(&start);
  if (is_engine_file(start)) {
    take_engine(scratch, into, input, header);
    return;
  }
  const span file = input_span(scratch, input, header.size ? 4 + header.size : 0, input->size);
  refuse_foreign_file(file, must_be_engine ? STOKER_INVALID_ENGINE : STOKER_INVALID_MODEL);
  if (must_be_engine && resembles_onnx(file))
    fail(STOKER_INVALID_ENGINE,
         "Build it instead of loading it: `stoker build MODEL -o ENGINE`, stoker_build or stoker.build.",
         "the file is an ONNX model, not an engine");
  if (must_be_engine)
    fail(STOKER_INVALID_ENGINE, "Check the path. An engine is made by `stoker build MODEL -o ENGINE`.",
         "the file is not a Stoker engine");
  const char *real = into->path ? os_real_path(scratch, into->path) : NULL;
  if (real) PUSH(into->arena, into->files, arena_text(into->arena, real));
  into->source =
      source_from_onnx(into->arena, into->weights_holder, file, input->path != NULL, into->path, &into->files);
}

static stoker_model *read_model(arena *own, file_origin from, bool must_be_engine) {
  stoker_model *model = NEW(own, stoker_model);
  model->references = 1;
  model->arena = own;
  model->weights_holder = arena_create(own);
  if (from.path && !from.bytes.data) from.path = find_model_file(own, from.path, must_be_engine);
  model->path = arena_text(own, from.path);
  arena *scratch = arena_create(own);
  const os_input input =
      from.path && !from.bytes.data ? os_open_input(scratch, from.path) : input_from_memory(from.bytes);
  stoker_error *error;
  CATCH(error, take_file(scratch, model, &input, must_be_engine));
  if (error) fail_with(error_in_file(error, from.path));
  arena_destroy(scratch);
  return model;
}

stoker_model *model_read(file_origin from, bool must_be_engine) {
  if (!from.path && !from.bytes.data && from.bytes.size)
    fail(STOKER_INVALID_ARGUMENT, "Pass the address of the bytes.", "`bytes` is NULL");
  stoker_model *model = NULL;
  IN_NEW_ARENA(own, model = read_model(own, from, must_be_engine));
  return model;
}

stoker_error *error_in_file(stoker_error *error, const char *path) {
  return path ? error_within(error, "'%s'", path) : error;
}

static void release_model(void *model) { stoker_model_release(model); }

stoker_model *model_adopt(arena *owner, stoker_model *model) {
  arena_defer(owner, release_model, model);
  return model;
}

stoker_model *stoker_model_retain(stoker_model *model) {
  if (model) model->references++;
  return model;
}

void stoker_model_release(stoker_model *model) {
  if (!model || --model->references) return;
  arena_destroy(model->listing.arena);
  arena_destroy(model->arena);
}
