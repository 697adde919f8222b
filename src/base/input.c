#include "base/input.h"

#include <stdatomic.h>
#include <string.h>

#include "base/hash.h"
#include "base/parallel.h"
#include "base/size.h"

enum { CHUNK = 4 << 20, MOST_THREADS = 16 };

typedef struct chunk {
  input_range *range;
  size_t start;
  uint64_t hash;
} chunk;

// With nowhere to go, the bytes are only summed.
static void read_chunk(void *chunks, int index) {
  chunk *part = (chunk *)chunks + index;
  const input_range *whole = part->range;
  const uint64_t offset = whole->offset + part->start;
  const size_t size = MIN(whole->size - part->start, (size_t)CHUNK);
  char *in_memory = whole->from->contents.data ? (char *)whole->from->contents.data + offset : NULL;
  char *to = whole->to ? (char *)whole->to + part->start : in_memory;
  if (in_memory && whole->to) memcpy(to, in_memory, size);
  if (!in_memory && os_read_at(whole->from, offset, to, size) < size)
    fail(STOKER_IO_ERROR, "Wait until it has been written, and try again.", "'%s' changed while it was being read",
         whole->from->path);
  if (whole->consumes) os_discard(in_memory, size);
  part->hash = hash_bytes(part->start / CHUNK, to, size);
}

static void read_ranges(arena *scratch, input_range *ranges, int count) {
  VEC(chunk) chunks = {0};
  uint64_t total = 0;
  for (int i = 0; i < count; total += ranges[i++].size) {
    ranges[i].checksum = 0;
    for (size_t start = 0; start < ranges[i].size; start += CHUNK) PUSH(scratch, chunks, (chunk){&ranges[i], start, 0});
  }
  // What is consumed exists twice while a thread has it, and that should be a small part of the whole.
  const uint64_t thread_bytes = count && ranges->consumes ? 12 * CHUNK : CHUNK;
  const int wanted = (int)MIN(total / thread_bytes + 1, MOST_THREADS);
  parallel_for(&(parallel_job){.task = read_chunk,
                               .argument = chunks.items,
                               .count = chunks.count,
                               .threads = wanted > 1 ? MIN(os_processor_count(), wanted) : 1});
  EACH (part, chunks) part.range->checksum += part.hash;
}

void input_read(input_range *ranges, int count) { IN_SCRATCH(scratch, read_ranges(scratch, ranges, count)); }

span input_span(arena *arena, const os_input *from, uint64_t offset, uint64_t size) {
  size = offset < from->size ? MIN(size, from->size - offset) : 0;
  if (from->contents.data) return (span){from->contents.data + MIN(offset, from->size), size};
  input_range whole = {.from = from, .offset = offset, .size = size, .to = arena_bytes(arena, size)};
  input_read(&whole, 1);
  return (span){whole.to, size};
}

static span read_whole(arena *owner, arena *while_open, const char *path) {
  const os_input file = os_open_input(while_open, path);
  if (file.contents.data) return (span){arena_copy(owner, file.contents.data, file.size), file.size};
  return input_span(owner, &file, 0, file.size);
}

span read_file(arena *arena, const char *path) {
  span whole = {0};
  IN_SCRATCH(while_open, whole = read_whole(arena, while_open, path));
  return whole;
}

uint64_t bytes_checksum(span bytes) {
  const os_input memory = input_from_memory(bytes);
  input_range whole = {.from = &memory, .size = bytes.size};
  input_read(&whole, 1);
  return whole.checksum;
}
