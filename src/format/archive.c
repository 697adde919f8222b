#include "format/archive.h"

#include <string.h>

#include "base/size.h"

void archive_require(bool holds) {
  if (!holds)
    fail(STOKER_INVALID_ENGINE, "Copy the file again, or build the engine afresh.",
         "the engine is damaged: a section's contents make no sense");
}

void archive_bytes(archive *a, void *bytes, size_t size) {
  if (!size) return;
  if (a->reading) {
    archive_require(size <= a->bytes.size);
    memcpy(bytes, a->bytes.data, size);
    a->bytes = (span){a->bytes.data + size, a->bytes.size - size};
    return;
  }
  if (a->bytes.size + size > a->capacity) {
    char *larger = arena_bytes(a->arena, a->capacity = MAX(256, (a->bytes.size + size) * 2));
    a->bytes.data = a->bytes.size ? memcpy(larger, a->bytes.data, a->bytes.size) : larger;
  }
  memcpy((char *)a->bytes.data + a->bytes.size, bytes, size);
  a->bytes.size += size;
}

// Zigzag, then seven bits to a byte, lowest first.
void archive_integer(archive *a, int64_t *value) {
  uint64_t bits = a->reading ? 0 : (uint64_t)*value << 1 ^ -(uint64_t)(*value < 0);
  uint8_t byte = 0x80;
  for (int shift = 0; byte & 0x80; shift += 7) {
    archive_require(shift < 64);
    byte = (uint8_t)((bits >> shift & 0x7F) | (bits >> shift > 0x7F ? 0x80 : 0));
    archive_bytes(a, &byte, 1);
    bits |= (uint64_t)(byte & 0x7F) << shift;
  }
  if (a->reading) *value = (int64_t)(bits >> 1 ^ -(bits & 1));
}

// A zero follows what is read.
static void archive_contents(archive *a, const void **bytes, size_t size) {
  if (a->reading) {
    archive_require(size <= a->bytes.size);
    *bytes = arena_allocate(a->arena, size + 1, 1);
  }
  archive_bytes(a, (void *)*bytes, size);
}

void archive_text(archive *a, const char **text) {
  int64_t length = !a->reading && *text ? (int64_t)strlen(*text) : -1;
  archive_integer(a, &length);
  const void *bytes = a->reading ? NULL : *text;
  if (length >= 0) archive_contents(a, &bytes, (size_t)length);
  if (a->reading) *text = bytes;
}

void archive_block(archive *a, const void **bytes, size_t size) {
  bool present = *bytes;
  ARCHIVE(a, present);
  if (present) archive_contents(a, bytes, size);
}

void *archive_array(archive *a, const void *items, int *count, size_t item_size) {
  ARCHIVE(a, *count);
  if (!a->reading) return (void *)items;
  archive_require(*count >= 0 && (size_t)*count <= a->bytes.size);
  return arena_allocate(a->arena, (size_t)*count, item_size);
}
