// Structs to bytes and back. One routine for each struct serves both ways, so the two cannot drift apart.
// Writing never changes what it is given.
#pragma once

#include "base/os.h"

// Start from (archive){.arena = arena} to write, or from archive_reader().
typedef struct archive {
  arena *arena;
  bool reading;
  span bytes;       // written so far, or left to read
  size_t capacity;  // while writing
} archive;

static inline archive archive_reader(arena *arena, span bytes) { return (archive){arena, true, bytes, 0}; }

// Fails as a damaged engine unless `holds`.
void archive_require(bool holds);

void archive_integer(archive *a, int64_t *value);
void archive_bytes(archive *a, void *bytes, size_t size);
// These may be NULL.
void archive_text(archive *a, const char **text);
void archive_block(archive *a, const void **bytes, size_t size);
// The length of an array. Returns the array: a new, zeroed one when reading.
void *archive_array(archive *a, const void *items, int *count, size_t item_size);

// Any integer, enum or bool.
#define ARCHIVE(a, field)                                 \
  do {                                                    \
    int64_t wide_ = (int64_t)(field);                     \
    archive_integer(a, &wide_);                           \
    if ((a)->reading) (field) = (__typeof__(field))wide_; \
  } while (0)

// The length of a VEC, and then a loop in which `item` points to each of its items.
#define ARCHIVE_EACH(a, item, vec)                                                                              \
  for (__typeof__((vec).items) item = archive_array(a, (vec).items, &(vec).count, sizeof *item),                \
                               item##_first = (a)->reading ? ((vec).capacity = (vec).count, (vec).items = item) \
                                                           : item;                                              \
       item - item##_first < (vec).count; item++)
