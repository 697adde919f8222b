// The engine file as a list of checksummed sections. docs/reference/engine-format.md specifies it.
#pragma once

#include "base/input.h"
#include "base/shared_bytes.h"

#define ENGINE_MAGIC "\x89STK\r\n\x1a\n"
enum { ENGINE_MAGIC_SIZE = 8, ENGINE_FORMAT = 2, SECTION_ALIGNMENT = 64 };

typedef enum section_kind {
  SECTION_SETTINGS = 1,
  SECTION_ONNX = 2,
  SECTION_EXTERNAL_DATA = 3,  // format 1 only
  // These three start with a label that says who can read them: see signature.h.
  SECTION_SIGNATURE = 4,
  SECTION_PLAN = 5,
  SECTION_PLAN_DATA = 6,
  SECTION_WEIGHT_LIST = 7,
  SECTION_WEIGHT = 8,
  SECTION_GENERATOR_PLAN = 9,  // as SECTION_PLAN
} section_kind;

// A copy is valid for as long as some arena holds the contents.
typedef struct section {
  section_kind kind;
  shared_bytes *contents;
  uint64_t checksum;
} section;
typedef VEC(section) section_list;
typedef VEC(span) span_list;

// A copy of the pieces, which the arena holds.
section section_join(arena *holder, section_kind kind, const span *pieces, int count);
static inline section section_create(arena *holder, section_kind kind, span bytes) {
  return section_join(holder, kind, &bytes, 1);
}
static inline section section_hold(arena *holder, section held) {
  shared_bytes_hold(holder, held.contents);
  return held;
}
static inline span section_bytes(section part) { return shared_span(part.contents); }

typedef struct engine_file {
  int format;
  section_list sections;
} engine_file;

// Reads and verifies the file whose magic lies at `start`. The arena holds the sections.
engine_file engine_file_read(arena *holder, const os_input *from, uint64_t start);
// The pieces of a file, which refer to the sections' bytes.
span_list engine_file_write(arena *arena, section_list sections);

// One aligned copy of the pieces, followed by a zero.
span join_spans(arena *arena, const span *pieces, int count);
// Appends zeros to `pieces`, whose total is `*size`, up to SECTION_ALIGNMENT, and then `bytes`. Returns their offset.
uint64_t append_aligned(arena *arena, span_list *pieces, uint64_t *size, span bytes);
