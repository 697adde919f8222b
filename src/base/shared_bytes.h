// Memory that several owners share, such as a weight that a model and its engines all hold.
#pragma once

#include <stdatomic.h>

#include "base/os.h"

typedef struct shared_bytes {
  atomic_int references;
  size_t size;
  void (*finish)(void *data);  // if not NULL, called before the memory is freed
  char *data;  // aligned to a cache line, and allocated apart, so that its huge pages cost nothing until it is filled
} shared_bytes;

// Uninitialised. The arena holds its one reference.
shared_bytes *shared_bytes_create(arena *holder, size_t size);
// Gives an arena a reference. Passes NULL through.
shared_bytes *shared_bytes_hold(arena *holder, shared_bytes *held);

static inline span shared_span(const shared_bytes *bytes) { return (span){bytes->data, bytes->size}; }
