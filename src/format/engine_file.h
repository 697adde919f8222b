// The engine file as a list of checksummed sections. docs/reference/engine-format.md specifies it.
#pragma once

#include <stdatomic.h>

#include "base/os.h"

#define ENGINE_MAGIC "\x89STK\r\n\x1a\n"
enum { ENGINE_MAGIC_SIZE = 8, ENGINE_FORMAT = 1, SECTION_ALIGNMENT = 64 };

typedef enum section_kind {
  SECTION_SETTINGS = 1,
  SECTION_ONNX = 2,
  SECTION_EXTERNAL_DATA = 3,
  // The rest mean something only to the build of Stoker that wrote them.
  SECTION_SIGNATURE = 4,
  SECTION_PLAN = 5,
  SECTION_PLAN_DATA = 6,
} section_kind;

// Threads may share a section.
typedef struct section {
  section_kind kind;
  span bytes;
  bool from_file;
  uint64_t checksum;  // if it is from a file
  atomic_bool verified;
} section;
typedef VEC(section *) section_list;
typedef VEC(span) span_list;

section *section_create(arena *arena, section_kind kind, span bytes);
// The way to read a section: the first call verifies one that is from a file.
span section_contents(section *section);
uint64_t section_checksum(const section *section);

// `bytes` start with the magic, are aligned as sections are, and outlive the result. Only the table is verified.
section_list engine_file_read(arena *arena, span bytes);
// The pieces of a file, which refer to the sections' bytes.
span_list engine_file_write(arena *arena, section_list sections);

// One aligned copy of the pieces, followed by a zero.
span join_spans(arena *arena, const span *pieces, int count);
// Appends zeros to `pieces`, whose total is `*size`, up to SECTION_ALIGNMENT, and then `bytes`. Returns their offset.
uint64_t append_aligned(arena *arena, span_list *pieces, uint64_t *size, span bytes);
