// Moving bytes among Triton's buffers and the engine's. The NVIDIA driver is opened when one first lies on a GPU.
#pragma once

#include "errors.h"

enum { HOST = -1 };

typedef struct region {
  char *data;
  size_t size;
  int gpu;  // or HOST
} region;

static inline region region_part(region whole, size_t offset, size_t size) {
  return (region){size ? whole.data + offset : NULL, size, whole.gpu};
}

// Copies all of `from` to the start of `to`, and waits.
triton_error *region_copy(region to, region from);
// Makes a region, which starts zeroed, hold at least `size` bytes on `gpu`. Its contents are not kept.
triton_error *region_reserve(region *scratch, size_t size, int gpu);
void region_free(region *scratch);
