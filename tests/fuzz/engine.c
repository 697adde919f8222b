// An engine file: as it is, and again with its checksums repaired, so that damage reaches the sections' readers.
#include <string.h>

#include "format/engine_file.h"
#include "library.h"

enum { HEADER_SIZE = 32, SECTION_COUNT_AT = 12 };

// Plans are left out: they are trusted as machine code is, and only their checksums guard them.
static span repair(arena *arena, span file) {
  section_list sections = {0};
  struct {
    uint64_t kind, offset, size, checksum;
  } row;
  uint32_t count = 0;
  if (file.size >= HEADER_SIZE) memcpy(&count, file.data + SECTION_COUNT_AT, sizeof count);
  for (size_t position = HEADER_SIZE; count-- && position + sizeof row <= file.size; position += sizeof row) {
    memcpy(&row, file.data + position, sizeof row);
    const section_kind kind = (section_kind)row.kind;
    if (row.offset > file.size || row.size > file.size - row.offset || kind == SECTION_PLAN) continue;
    PUSH(arena, sections, section_create(arena, kind, (span){file.data + row.offset, row.size}));
  }
  const span_list pieces = engine_file_write(arena, sections);
  return join_spans(arena, pieces.items, pieces.count);
}

static void load(span file) {
  stoker_options options = on_cpu;
  options.effort = -1;
  stoker_engine *engine;
  if (succeeded(stoker_load_from_memory(file.data, file.size, &options, &engine))) inspect_and_release(engine);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const span file = {(const char *)data, size};
  arena *scratch = arena_create(NULL);
  load(file);
  load(repair(scratch, file));
  arena_destroy(scratch);
  return 0;
}
