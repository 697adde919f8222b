// A timing cache, from a file in memory.
#define _GNU_SOURCE
#include "tune/timings.h"

#include <sys/mman.h>
#include <unistd.h>

#include "library.h"

static void open_cache(arena *arena, span contents) {
  static int file;
  if (!file) file = memfd_create("timings", 0);
  if (ftruncate(file, 0) || pwrite(file, contents.data, contents.size, 0) != (ssize_t)contents.size) abort();
  timings *all = timings_open(arena, &(device){.description = "any"}, format(arena, "/proc/self/fd/%d", file));
  timings_put(all, 1, 2);
  ASSERT(*timings_find(all, 1) == 2);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  stoker_error *error;
  CATCH_IN_SCRATCH(error, scratch, open_cache(scratch, (span){(const char *)data, size}));
  succeeded(error);
  return 0;
}
