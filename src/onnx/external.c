#include "onnx/external.h"

#include <inttypes.h>

static bool is_separator(char c) { return c == '/' || c == '\\'; }

// With its last separator, so "" for a bare name.
static const char *folder_of(arena *arena, const char *path) {
  size_t length = strlen(path);
  while (length && !is_separator(path[length - 1])) length--;
  return arena_string(arena, path, length);
}

static bool lies_within(const char *path, const char *folder) {
  const size_t length = strlen(folder);
  return length && !strncmp(path, folder, length) && (is_separator(folder[length - 1]) || is_separator(path[length]));
}

bool onnx_is_plain_location(const char *location) {
  if (!*location || is_separator(location[0]) || location[1] == ':') return false;
  for (const char *cursor = location; (cursor = strstr(cursor, "..")); cursor++)
    if ((cursor == location || is_separator(cursor[-1])) && (!cursor[2] || is_separator(cursor[2]))) return false;
  return true;
}

static _Noreturn void fail_outside(const char *location) {
  fail(STOKER_INVALID_MODEL,
       "Copy the data file into the model's folder, and have the model name it by a relative path.",
       "the model's external data '%s' lies outside the model's folder", location);
}

span onnx_map_external(arena *arena, const char *model_path, const char *location) {
  if (!onnx_is_plain_location(location)) fail_outside(location);
  const char *folder = folder_of(arena, model_path), *real_model = os_real_path(arena, model_path);
  const char *real_folder = os_real_path(arena, *folder ? folder : ".");
  const char *store = real_model ? folder_of(arena, real_model) : "";

  const char *expected = format(arena, "%s%s", folder, location), *found = os_real_path(arena, expected);
  if (!found && *store) found = os_real_path(arena, format(arena, "%s%s", store, location));
  if (!found)
    fail(STOKER_IO_ERROR, "Keep the model's data files beside it, under the names they were exported with.",
         "the model keeps weights in '%s', which cannot be found", expected);
  if (!(real_folder && lies_within(found, real_folder)) && !lies_within(found, store)) fail_outside(location);
  return os_map_file(arena, found);
}

void onnx_attach_external(onnx_model *model, const char *location, span bytes) {
  EACH (tensor, model->external_tensors) {
    if (strcmp(tensor->external.location, location) != 0) continue;
    const int64_t offset = tensor->external.offset, length = tensor->external.length, size = (int64_t)bytes.size;
    if (offset < 0 || offset > size || length > size - offset)
      fail(STOKER_INVALID_MODEL, "Check that the data file was copied whole, and belongs to this model.",
           "'%s' holds %" PRId64 " bytes, too few for tensor '%s' at offset %" PRId64, location, size, tensor->name,
           offset);
    tensor->raw = (span){size ? bytes.data + offset : "", (size_t)(length < 0 ? size - offset : length)};
  }
}
