// The public functions that write a model as ONNX.
#include "base/boundary.h"
#include "base/size.h"
#include "engine/model.h"

// The names of the external files come from the model, so they never replace a file that holds something else.
static void save_external(arena *scratch, const char *path, span bytes) {
  if (!os_file_exists(path)) {
    os_make_folder(scratch, os_path_beside(scratch, path, "."));
    os_write_file(path, &bytes, 1);
    return;
  }
  const span present = os_map_file(scratch, path);
  if (present.size != bytes.size || (bytes.size && memcmp(present.data, bytes.data, bytes.size)))
    fail(STOKER_IO_ERROR, "Save the model in another folder, or move that file away.",
         "the model's external data belongs in '%s', which holds something else", path);
}

static void save_model(arena *scratch, const source *source, const char *path) {
  const span onnx = section_contents(source->onnx);
  for (int i = 0; i < source->external_data.count; i++)
    save_external(scratch, os_path_beside(scratch, path, source->settings.external_locations.items[i]),
                  section_contents(source->external_data.items[i]));
  os_write_file(path, &onnx, 1);
}

stoker_error *stoker_model_save(const stoker_model *model, const char *path) {
  REQUIRE_ARGUMENT(model);
  REQUIRE_ARGUMENT(path);
  RETURN_CAUGHT_IN_SCRATCH(scratch, save_model(scratch, &model->source, path));
}

static stoker_bytes *serialize_model(arena *arena, const source *source) {
  const span onnx = section_contents(source->onnx);
  return bytes_create(arena, join_spans(arena, &onnx, 1));
}

stoker_error *stoker_model_serialize(const stoker_model *model, stoker_bytes **bytes) {
  REQUIRE_RESULT(bytes);
  REQUIRE_ARGUMENT(model);
  RETURN_CAUGHT_IN_NEW_ARENA(own, *bytes = serialize_model(own, &model->source));
}
