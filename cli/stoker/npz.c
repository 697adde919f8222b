#include "stoker/npz.h"

#include <string.h>

#ifdef STOKER_HAVE_ZLIB
#include <zlib.h>
#endif

#include "common/process.h"
#include "stoker/npy.h"

enum { END_SIZE = 22, ENTRY_SIZE = 46, HEADER_SIZE = 30, STORED = 0, DEFLATED = 8, BEST_DEFLATION = 1032 };

bool is_npz(file_contents file) { return file_starts_with(file, "PK"); }

static void require(file_contents file, bool holds) {
  if (holds) return;
  fail(STOKER_INVALID_ARGUMENT, "Save it again with numpy.savez, and keep it under 2 GiB.",
       "'%s' is damaged, or is not an .npz file that can be read", file.path);
}

static uint8_t *bytes_at(file_contents file, size_t position, size_t size) {
  require(file, position <= file.size && size <= file.size - position);
  return file.data + position;
}

static size_t number_at(file_contents file, size_t position, size_t size) {
  const uint8_t *bytes = bytes_at(file, position, size);
  size_t number = 0;
  while (size--) number = number << 8 | bytes[size];
  return number;
}

static bool is_marked(file_contents file, size_t position, const char *mark) {
  return !memcmp(bytes_at(file, position, 4), mark, 4);
}

static void decompress(file_contents file, const uint8_t *packed, size_t packed_size, file_contents to) {
#ifdef STOKER_HAVE_ZLIB
  z_stream stream = {
      .next_in = (uint8_t *)packed, .avail_in = (uInt)packed_size, .next_out = to.data, .avail_out = (uInt)to.size};
  require(file, inflateInit2(&stream, -MAX_WBITS) == Z_OK);
  bool whole = inflate(&stream, Z_FINISH) == Z_STREAM_END && !stream.avail_out;
  inflateEnd(&stream);
  require(file, whole);
#else
  (void)packed, (void)packed_size, (void)to;
  fail(STOKER_UNSUPPORTED, "Save it with numpy.savez, which does not compress.",
       "'%s' is compressed, and this command was built without libz", file.path);
#endif
}

// `entry` is in the archive's directory.
static npz_member read_member(file_contents file, size_t entry) {
  require(file, is_marked(file, entry, "PK\1\2"));
  size_t method = number_at(file, entry + 10, 2), packed_size = number_at(file, entry + 20, 4);
  size_t size = number_at(file, entry + 24, 4), header = number_at(file, entry + 42, 4);
  size_t name_size = number_at(file, entry + 28, 2);
  const char *name = (const char *)bytes_at(file, entry + ENTRY_SIZE, name_size);
  require(file, name_size >= 4 && !memcmp(name + name_size - 4, ".npy", 4) && is_marked(file, header, "PK\3\4"));
  name = format("%.*s", (int)name_size - 4, name);

  size_t start = header + HEADER_SIZE + number_at(file, header + 26, 2) + number_at(file, header + 28, 2);
  const uint8_t *packed = bytes_at(file, start, packed_size);
  require(file, method == STORED ? size == packed_size : method == DEFLATED && size / BEST_DEFLATION <= packed_size);
  file_contents contents = {format("%s: %s", file.path, name), allocate(size + 1, 1), size};
  if (method == STORED) {
    memcpy(contents.data, packed, size);
  } else {
    decompress(file, packed, packed_size, contents);
  }
  require(file, is_npy(contents));
  return (npz_member){name, contents};
}

npz_member *read_npz(file_contents file, size_t *count) {
  size_t end = file.size - END_SIZE;  // a comment may follow it
  while (!is_marked(file, end, "PK\5\6")) end--;
  *count = number_at(file, end + 10, 2);
  npz_member *members = NEW_ARRAY(npz_member, *count);
  for (size_t i = 0, entry = number_at(file, end + 16, 4); i < *count; i++) {
    members[i] = read_member(file, entry);
    entry +=
        ENTRY_SIZE + number_at(file, entry + 28, 2) + number_at(file, entry + 30, 2) + number_at(file, entry + 32, 2);
  }
  return members;
}
