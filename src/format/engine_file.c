#include "format/engine_file.h"

#include <inttypes.h>
#include <string.h>

#include "base/hash.h"
#include "base/parallel.h"
#include "base/size.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "engine files are read in place");

typedef struct file_header {
  char magic[ENGINE_MAGIC_SIZE];
  uint32_t format, section_count;
  uint64_t file_size;
  uint64_t checksum;  // of the fields above and the table
} file_header;

typedef struct table_row {
  uint64_t kind, offset, size, checksum;
} table_row;

static const char zeros[SECTION_ALIGNMENT];
static const char copy_again[] = "Copy or download the file again, in binary mode, or build the engine afresh.";

// ---- Checksums ----

// A section's checksum is a sum over its chunks, so that threads can share the work.
enum { CHUNK = 4 << 20, MOST_THREADS = 8 };

static span chunk_of(span bytes, size_t start) {
  return (span){bytes.data + start, MIN(bytes.size - start, (size_t)CHUNK)};
}

typedef struct summing {
  const section *section;
  _Atomic uint64_t sum;
} summing;

static void add_chunk(void *argument, int index) {
  summing *state = argument;
  const span part = chunk_of(state->section->bytes, (size_t)index * CHUNK);
  state->sum += hash_bytes((uint64_t)index, part.data, part.size);
  if (state->section->kind != SECTION_PLAN_DATA) os_evict(part);  // only a plan's weights are about to be used
}

static uint64_t checksum_of(const section *section) {
  summing state = {.section = section};
  const int chunks = (int)ceil_div((int64_t)section->bytes.size, CHUNK);
  parallel_for(&(parallel_job){.task = add_chunk,
                               .argument = &state,
                               .count = chunks,
                               .threads = chunks > 1 ? MIN(os_processor_count(), MOST_THREADS) : 1});
  return state.sum;
}

static uint64_t header_checksum(const file_header *header, const void *table) {
  return hash_bytes(hash_bytes(0, header, offsetof(file_header, checksum)), table,
                    header->section_count * sizeof(table_row));
}

// ---- Sections ----

static const char *section_name(section_kind kind) {
  static const char *const names[] = {"unknown",   "settings", "ONNX model", "external data",
                                      "signature", "plan",     "plan data"};
  return names[(unsigned)kind < (unsigned)COUNT_OF(names) ? kind : 0];
}

section *section_create(arena *arena, section_kind kind, span bytes) {
  section *fresh = NEW(arena, section);
  fresh->kind = kind;
  fresh->bytes = bytes;
  return fresh;
}

span section_contents(section *section) {
  if (section->from_file && !section->verified) {
    if (checksum_of(section) != section->checksum)
      fail(STOKER_INVALID_ENGINE, copy_again, "the engine is damaged: its %s section does not match its checksum",
           section_name(section->kind));
    section->verified = true;
  }
  return section->bytes;
}

uint64_t section_checksum(const section *section) {
  return section->from_file ? section->checksum : checksum_of(section);
}

// ---- Reading ----

static _Noreturn void fail_damaged(const char *part) {
  fail(STOKER_INVALID_ENGINE, copy_again, "the engine is damaged in its %s", part);
}

static file_header read_header(span bytes) {
  file_header header;
  if (bytes.size < sizeof header)
    fail(STOKER_INVALID_ENGINE, copy_again, "the engine is truncated: expected at least %zu bytes, found %zu",
         sizeof header, bytes.size);
  memcpy(&header, bytes.data, sizeof header);
  const uint64_t table_end = sizeof header + (uint64_t)header.section_count * sizeof(table_row);
  const bool intact =
      table_end <= bytes.size && header_checksum(&header, bytes.data + sizeof header) == header.checksum;
  if (header.format > ENGINE_FORMAT)
    fail(STOKER_INVALID_ENGINE, "Upgrade Stoker, or build the engine afresh from its ONNX model with this release.",
         "the engine is in a newer format%s: it says format %" PRIu32 ", and Stoker " STOKER_VERSION
         " reads up to format %d",
         intact ? "" : ", or its header is damaged", header.format, ENGINE_FORMAT);
  if (bytes.size < header.file_size && (intact || table_end > bytes.size))
    fail(STOKER_INVALID_ENGINE, copy_again, "the engine is truncated: expected %" PRIu64 " bytes, found %zu",
         header.file_size, bytes.size);
  if (!intact || !header.format) fail_damaged("header or section table");
  return header;
}

section_list engine_file_read(arena *arena, span bytes) {
  const file_header header = read_header(bytes);
  section_list sections = {0};
  uint64_t end = sizeof header + (uint64_t)header.section_count * sizeof(table_row);
  for (size_t i = 0; i < header.section_count; i++) {
    table_row row;
    memcpy(&row, bytes.data + sizeof header + i * sizeof row, sizeof row);
    if (row.offset != (uint64_t)round_up((int64_t)end, SECTION_ALIGNMENT) || row.offset > header.file_size ||
        row.size > header.file_size - row.offset)
      fail_damaged("section table");
    if (memcmp(bytes.data + end, zeros, row.offset - end)) fail_damaged("padding between sections");
    section *found = section_create(arena, (section_kind)row.kind, (span){bytes.data + row.offset, row.size});
    found->from_file = true;
    found->checksum = row.checksum;
    PUSH(arena, sections, found);
    end = row.offset + row.size;
  }
  return sections;
}

// ---- Writing ----

uint64_t append_aligned(arena *arena, span_list *pieces, uint64_t *size, span bytes) {
  const uint64_t offset = (uint64_t)round_up((int64_t)*size, SECTION_ALIGNMENT);
  PUSH(arena, *pieces, (span){zeros, offset - *size});
  PUSH(arena, *pieces, bytes);
  *size = offset + bytes.size;
  return offset;
}

span_list engine_file_write(arena *arena, section_list sections) {
  file_header *header = NEW(arena, file_header);
  table_row *table = NEW_ARRAY(arena, table_row, sections.count);
  memcpy(header->magic, ENGINE_MAGIC, sizeof header->magic);
  header->format = ENGINE_FORMAT;
  header->section_count = (uint32_t)sections.count;

  span_list pieces = {0};
  PUSH(arena, pieces, (span){(const char *)header, sizeof *header});
  PUSH(arena, pieces, (span){(const char *)table, header->section_count * sizeof *table});
  header->file_size = sizeof *header + LAST(pieces).size;
  for (int i = 0; i < sections.count; i++) {
    section *part = sections.items[i];
    const uint64_t offset = append_aligned(arena, &pieces, &header->file_size, section_contents(part));
    table[i] = (table_row){part->kind, offset, part->bytes.size, section_checksum(part)};
  }
  header->checksum = header_checksum(header, table);
  return pieces;
}

// A chunk at a time, so that a mapped file and its copy are never both in memory.
static char *copy_out(char *to, span from) {
  for (size_t start = 0; start < from.size; start += CHUNK) {
    const span part = chunk_of(from, start);
    memcpy(to + start, part.data, part.size);
    os_evict(part);
  }
  return to + from.size;
}

span join_spans(arena *arena, const span *pieces, int count) {
  size_t size = 0;
  for (int i = 0; i < count; i++) size += pieces[i].size;
  char *joined = arena_bytes(arena, size + 1), *next = joined;
  for (int i = 0; i < count; i++) next = copy_out(next, pieces[i]);
  *next = '\0';
  return (span){joined, size};
}
