#include "onnx/external.h"

#include <inttypes.h>

#include "base/size.h"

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

const char *onnx_find_external(arena *arena, const char *model_path, const char *location) {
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
  return found;
}

int64_t onnx_tensor_bytes(const onnx_tensor *tensor) {
  if (!stoker_type_size((stoker_type)tensor->type) || tensor->sizes.count > MAX_RANK) return -1;
  int64_t bits = type_bits((stoker_type)tensor->type);
  EACH (size, tensor->sizes)
    if (size < 0 || __builtin_mul_overflow(bits, size, &bits) || bits > DIM_LARGEST_SIZE) return -1;
  return ceil_div(bits, 8);
}

int64_t onnx_external_length(const onnx_tensor *tensor, int64_t file_size) {
  const int64_t offset = tensor->external.offset, stated = tensor->external.length;
  const int64_t length = stated < 0 ? MAX(onnx_tensor_bytes(tensor), 0) : stated;
  if (offset < 0 || offset > file_size || length > file_size - offset)
    fail(STOKER_INVALID_MODEL, "Check that the data file was copied whole, and belongs to this model.",
         "'%s' holds %" PRId64 " bytes, too few for tensor '%s' at offset %" PRId64, tensor->external.location,
         file_size, tensor->name, offset);
  return length;
}
