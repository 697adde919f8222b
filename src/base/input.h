// Reading files, or the caller's bytes in their place, on several threads.
#pragma once

#include "base/os.h"

static inline os_input input_from_memory(span bytes) { return (os_input){.size = bytes.size, .contents = bytes}; }

// Some bytes of an input, and where they go.
typedef struct input_range {
  const os_input *from;
  uint64_t offset;
  size_t size;
  void *to;
  bool consumes;      // the input is memory that nothing reads again, so its pages are given back
  uint64_t checksum;  // filled in, as bytes_checksum() gives it
} input_range;

// The ranges lie within their inputs' sizes. Fails if a file has become shorter.
void input_read(input_range *ranges, int count);
// The bytes from `offset` on, or `size` of them if that is fewer. They last as long as the arena and the input.
span input_span(arena *arena, const os_input *from, uint64_t offset, uint64_t size);
// A whole file, in memory of the arena's.
span read_file(arena *arena, const char *path);

// A sum over chunks, so that threads can share the work. Engine files hold it.
uint64_t bytes_checksum(span bytes);
