#include "format/engine_file.h"

#include <inttypes.h>
#include <string.h>

#include "base/hash.h"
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

static uint64_t header_checksum(const file_header *header, const void *table) {
  return hash_bytes(hash_bytes(0, header, offsetof(file_header, checksum)), table,
                    header->section_count * sizeof(table_row));
}

// ---- Sections ----

static const char *section_name(section_kind kind) {
  static const char *const names[] = {"unknown", "settings",  "ONNX model",  "external data", "signature",
                                      "plan",    "plan data", "weight list", "weight"};
  return names[(unsigned)kind < (unsigned)COUNT_OF(names) ? kind : 0];
}

static void copy_pieces(char *to, const span *pieces, int count) {
  for (int i = 0; i < count; to += pieces[i++].size)
    if (pieces[i].size) memcpy(to, pieces[i].data, pieces[i].size);
}

span join_spans(arena *arena, const span *pieces, int count) {
  const size_t size = total_size(pieces, count);
  char *joined = arena_bytes(arena, size + 1);
  copy_pieces(joined, pieces, count);
  joined[size] = '\0';
  return (span){joined, size};
}

section section_join(arena *holder, section_kind kind, const span *pieces, int count) {
  shared_bytes *contents = shared_bytes_create(holder, total_size(pieces, count));
  copy_pieces(contents->data, pieces, count);
  return (section){kind, contents, bytes_checksum(shared_span(contents))};
}

// ---- Reading ----

static _Noreturn void fail_damaged(const char *part) {
  fail(STOKER_INVALID_ENGINE, copy_again, "the engine is damaged in its %s", part);
}

static file_header read_header(arena *arena, const os_input *from, uint64_t start, span *table) {
  file_header header;
  const uint64_t size = from->size - start;
  if (size < sizeof header)
    fail(STOKER_INVALID_ENGINE, copy_again, "the engine is truncated: expected at least %zu bytes, found %" PRIu64,
         sizeof header, size);
  memcpy(&header, input_span(arena, from, start, sizeof header).data, sizeof header);
  const uint64_t table_size = (uint64_t)header.section_count * sizeof(table_row);
  const bool has_table = table_size <= size - sizeof header;
  if (has_table) *table = input_span(arena, from, start + sizeof header, table_size);
  const bool intact = has_table && header_checksum(&header, table->data) == header.checksum;
  if (header.format > ENGINE_FORMAT)
    fail(STOKER_INVALID_ENGINE, "Upgrade Stoker, or build the engine afresh from its ONNX model with this release.",
         "the engine is in a newer format%s: it says format %" PRIu32 ", and Stoker " STOKER_VERSION
         " reads up to format %d",
         intact ? "" : ", or its header is damaged", header.format, ENGINE_FORMAT);
  if (size < header.file_size && (intact || !has_table))
    fail(STOKER_INVALID_ENGINE, copy_again, "the engine is truncated: expected %" PRIu64 " bytes, found %" PRIu64,
         header.file_size, size);
  if (!intact || !header.format) fail_damaged("header or section table");
  return header;
}

engine_file engine_file_read(arena *holder, const os_input *from, uint64_t start) {
  span table = {0};
  const file_header header = read_header(holder, from, start, &table);
  engine_file file = {.format = (int)header.format};
  VEC(input_range) ranges = {0};
  uint64_t end = sizeof header + table.size;
  for (size_t i = 0; i < header.section_count; i++) {
    table_row row;
    memcpy(&row, table.data + i * sizeof row, sizeof row);
    if (row.offset != (uint64_t)round_up((int64_t)end, SECTION_ALIGNMENT) || row.offset > header.file_size ||
        row.size > header.file_size - row.offset)
      fail_damaged("section table");
    if (row.offset > end &&
        memcmp(input_span(holder, from, start + end, row.offset - end).data, zeros, row.offset - end))
      fail_damaged("padding between sections");
    end = row.offset + row.size;
    if (file.format == 1 && row.kind == SECTION_PLAN_DATA) continue;  // large, and of no use to a later release
    shared_bytes *contents = shared_bytes_create(holder, row.size);
    PUSH(holder, file.sections, (section){(section_kind)row.kind, contents, row.checksum});
    PUSH(holder, ranges,
         (input_range){.from = from, .offset = start + row.offset, .size = row.size, .to = contents->data});
  }
  input_read(ranges.items, ranges.count);
  for (int i = 0; i < ranges.count; i++)
    if (ranges.items[i].checksum != file.sections.items[i].checksum)
      fail(STOKER_INVALID_ENGINE, copy_again, "the engine is damaged: its %s section does not match its checksum",
           section_name(file.sections.items[i].kind));
  return file;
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
    const section part = sections.items[i];
    const uint64_t offset = append_aligned(arena, &pieces, &header->file_size, section_bytes(part));
    table[i] = (table_row){part.kind, offset, part.contents->size, part.checksum};
  }
  header->checksum = header_checksum(header, table);
  return pieces;
}
