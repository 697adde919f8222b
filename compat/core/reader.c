// Reading an engine from a program's stream. Many readers take for granted that they are never asked for more than
// there is, and other data may follow the engine.
#include "common.h"

// See docs/reference/engine-format.md.
static const char magic[] = "\x89STK\r\n\x1a\n";
enum { SIZE_OFFSET = 16, HEADER_BYTES = 24 };

// Fewer than `size` only at the stream's end.
static size_t read_fully(stoker_trt_reader from, char *to, size_t size) {
  size_t done = 0;
  for (int64_t got = 1; done < size && got > 0; done += (size_t)MAX(got, 0)) {
    const char *complaint = from.read(from.user, to + done, (int64_t)(size - done), &got);
    if (!complaint && got > (int64_t)(size - done)) complaint = "it gave more bytes than it was asked for";
    if (complaint) fail(STOKER_IO_ERROR, "See why the reader failed.", "the engine cannot be read: %s", complaint);
  }
  return done;
}

// What is short, or is no engine, is left for the load to explain.
static stoker_bytes *read_plan(arena *own, stoker_trt_reader from) {
  char header[HEADER_BYTES];
  size_t done = read_fully(from, header, sizeof header);
  uint64_t size = 0;
  if (done == sizeof header && !memcmp(header, magic, strlen(magic))) memcpy(&size, header + SIZE_OFFSET, sizeof size);
  size = MIN(MAX(size, done), INT64_MAX);
  char *contents = memcpy(arena_bytes(own, size + 1), header, done);
  done += read_fully(from, contents + done, size - done);
  contents[done] = 0;
  return bytes_create(own, (span){contents, done});
}

stoker_error *stoker_trt_read_plan(stoker_trt_reader reader, stoker_bytes **plan) {
  RETURN_CAUGHT_IN_NEW_ARENA(own, *plan = read_plan(own, reader));
}
