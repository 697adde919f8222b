#include "base/boundary.h"

#include <string.h>

#include "base/report.h"
#include "base/size.h"

const char *stoker_version(void) { return STOKER_VERSION; }

stoker_error *logged(stoker_error *error) {
  report(&(reporter){0}, STOKER_LOG_ERROR, "%s. %s", stoker_error_message(error), stoker_error_hint(error));
  return error;
}

stoker_error *missing_argument(const char *function, const char *name) {
  return logged(error_create(STOKER_INVALID_ARGUMENT, "Check the error of the call that should have supplied it.",
                             "%s: `%s` is NULL", function, name));
}

bool read_sized_struct(void *whole, size_t whole_size, const void *given) {
  const size_t size = *(const size_t *)given;
  memcpy(whole, given, MIN(size, whole_size));
  for (size_t i = whole_size; i < size; i++)
    if (((const char *)given)[i]) return false;
  return true;
}

struct stoker_bytes {
  arena *arena;
  span contents;
};

stoker_bytes *bytes_create(arena *arena, span contents) {
  return arena_copy(arena, &(stoker_bytes){arena, contents}, sizeof(stoker_bytes));
}

const void *stoker_bytes_data(const stoker_bytes *bytes) { return bytes ? bytes->contents.data : NULL; }
size_t stoker_bytes_size(const stoker_bytes *bytes) { return bytes ? bytes->contents.size : 0; }

void stoker_bytes_release(stoker_bytes *bytes) {
  if (bytes) arena_destroy(bytes->arena);
}
