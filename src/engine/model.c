#include "engine/model.h"

#include "base/boundary.h"
#include "base/size.h"
#include "format/identify.h"
#include "format/model_folder.h"

static void take_engine(stoker_model *into, span file, span header) {
  if ((uintptr_t)file.data % SECTION_ALIGNMENT) file = join_spans(into->arena, &file, 1);
  into->sections = engine_file_read(into->arena, file);
  into->source = source_from_sections(into->arena, into->sections);
  settings *kept = &into->source.settings;
  if (header.size)
    kept->metadata =
        with_property(into->arena, kept->metadata, "header", arena_string(into->arena, header.data, header.size));
}

static void take_file(stoker_model *into, span file, bool must_be_engine) {
  const span header = take_json_header(&file);
  if (is_engine_file(file)) {
    take_engine(into, file, header);
    return;
  }
  refuse_foreign_file(file, must_be_engine ? STOKER_INVALID_ENGINE : STOKER_INVALID_MODEL);
  if (must_be_engine && resembles_onnx(file))
    fail(STOKER_INVALID_ENGINE,
         "Build it instead of loading it: `stoker build MODEL -o ENGINE`, stoker_build or stoker.build.",
         "the file is an ONNX model, not an engine");
  if (must_be_engine)
    fail(STOKER_INVALID_ENGINE, "Check the path. An engine is made by `stoker build MODEL -o ENGINE`.",
         "the file is not a Stoker engine");
  into->source = source_from_onnx(into->arena, file, into->path);
}

static stoker_model *read_model(arena *arena, file_origin from, bool must_be_engine) {
  stoker_model *model = NEW(arena, stoker_model);
  model->references = 1;
  model->arena = arena;
  if (from.path && !from.bytes.data) from.path = find_model_file(arena, from.path, must_be_engine);
  model->path = arena_text(arena, from.path);
  const span file = from.path && !from.bytes.data ? read_file(arena, from.path) : join_spans(arena, &from.bytes, 1);
  stoker_error *error;
  CATCH(error, take_file(model, file, must_be_engine));
  if (error) fail_with(error_in_file(error, from.path));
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
