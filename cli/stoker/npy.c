#include "stoker/npy.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/process.h"

#define MAGIC "\x93NUMPY"
enum { MAGIC_SIZE = sizeof MAGIC - 1, MAX_RANK = 64 };

static const char *const codes[] = {
    [STOKER_BOOL] = "b1",   [STOKER_INT8] = "i1",    [STOKER_INT16] = "i2",   [STOKER_INT32] = "i4",
    [STOKER_INT64] = "i8",  [STOKER_UINT8] = "u1",   [STOKER_UINT16] = "u2",  [STOKER_UINT32] = "u4",
    [STOKER_UINT64] = "u8", [STOKER_FLOAT16] = "f2", [STOKER_FLOAT32] = "f4", [STOKER_FLOAT64] = "f8"};

bool is_npy(file_contents file) { return file_starts_with(file, MAGIC); }

bool numpy_has_type(stoker_type type) { return type < COUNT_OF(codes) && codes[type]; }

static const char *code_of(stoker_type type) {
  return numpy_has_type(type) ? codes[type] : format("V%zu", stoker_type_size(type));
}

typedef struct reader {
  const char *path;
  const char *header;  // a Python dict
  size_t data_start;
} reader;

static _Noreturn void fail_damaged(const reader *reader, const char *problem) {
  fail(STOKER_INVALID_ARGUMENT, "Save it again with numpy.save, or copy it again.", "'%s' is a damaged .npy file: %s",
       reader->path, problem);
}

static const char *find_value(const reader *reader, const char *key) {
  const char *cursor = strstr(reader->header, key);
  cursor = cursor ? strchr(cursor, ':') : NULL;
  if (!cursor) fail_damaged(reader, format("its header has no '%s'", key));
  return cursor + 1 + strspn(cursor + 1, " ");
}

static shape read_shape(const reader *reader) {
  const char *cursor = find_value(reader, "shape");
  if (*cursor++ != '(') fail_damaged(reader, "its shape is not a tuple");
  int64_t *dims = NEW_ARRAY(int64_t, MAX_RANK);
  int rank = 0;
  while (*(cursor += strspn(cursor, " ,L")) != ')') {  // Python 2 wrote 3L
    char *end;
    errno = 0;
    int64_t dim = strtoll(cursor, &end, 10);
    if (end == cursor || errno || dim < 0 || rank == MAX_RANK) fail_damaged(reader, "its shape is not a list of sizes");
    dims[rank++] = dim;
    cursor = end;
  }
  return (shape){rank, dims};
}

static stoker_type read_type(const reader *reader, stoker_type expected, bool *big_endian) {
  const char *cursor = find_value(reader, "descr"), *code = "records";
  if (*cursor == '\'' || *cursor == '"') {
    *big_endian = *++cursor == '>';
    cursor += strspn(cursor, "<>|=");
    code = format("%.*s", (int)strcspn(cursor, "'\""), cursor);
  }
  if (!strcmp(code, code_of(expected)) || (expected == STOKER_FLOAT8_E5M2 && !strcmp(code, "f1"))) return expected;
  for (stoker_type type = 0; type < COUNT_OF(codes); type++) {
    if (codes[type] && !strcmp(code, codes[type])) return type;
  }
  const char *wanted = stoker_type_name(expected);
  fail(STOKER_INVALID_ARGUMENT, format("Save it as %s, with array.astype('%s').", wanted, wanted),
       "'%s' holds elements of NumPy's type '%s', which are not plain numbers", reader->path, code);
}

// Where the element that comes `index`th in row-major order lies in column-major order.
static size_t column_major_position(shape shape, size_t index) {
  size_t position = 0;
  for (int axis = shape.rank - 1; axis >= 0; axis--) {
    size_t size = (size_t)shape.dims[axis];
    position = position * size + index % size;
    index /= size;
  }
  return position;
}

static reader read_header(file_contents file) {
  reader reader = {.path = file.path};
  size_t start = MAGIC_SIZE + 2, header_size = 0;
  if (file.size < start + 4) fail_damaged(&reader, "it ends inside its header");
  int version = file.data[MAGIC_SIZE];
  if (version < 1 || version > 3) fail_damaged(&reader, format("it claims to be of version %d", version));
  for (int i = 0; i < (version == 1 ? 2 : 4); i++) header_size |= (size_t)file.data[start++] << 8 * i;
  if (header_size > file.size - start) fail_damaged(&reader, "it ends inside its header");
  reader.header = memcpy(allocate(header_size + 1, 1), file.data + start, header_size);
  reader.data_start = start + header_size;
  return reader;
}

bool npy_holds_numbers(file_contents file) {
  const reader reader = read_header(file);
  const char *code = find_value(&reader, "descr");
  return *code != '[' && !strspn(code + strspn(code, "'\"<>|="), "OSU");
}

array read_npy(file_contents file, stoker_type expected) {
  const reader reader = read_header(file);
  const size_t start = reader.data_start;
  bool big_endian = false, column_major = *find_value(&reader, "fortran_order") == 'T';
  stoker_type type = read_type(&reader, expected, &big_endian);
  shape shape = read_shape(&reader);
  size_t size = stoker_type_size(type), bytes;
  if (__builtin_mul_overflow(element_count(shape), size, &bytes))
    fail_damaged(&reader, "its shape is impossibly large");
  if (bytes != file.size - start) {
    fail_damaged(&reader, format("%s of %s needs %zu bytes, and it has %zu", describe_shape(shape),
                                 stoker_type_name(type), bytes, file.size - start));
  }

  if (!big_endian && !column_major && start % size == 0) return (array){type, shape, bytes / size, file.data + start};
  array result = new_array(type, shape);
  uint8_t *to = result.data;
  for (size_t i = 0; i < result.count; i++) {
    const uint8_t *from = file.data + start + (column_major ? column_major_position(shape, i) : i) * size;
    for (size_t byte = 0; byte < size; byte++) *to++ = from[big_endian ? size - 1 - byte : byte];
  }
  return result;
}

void write_npy(FILE *stream, array array) {
  enum { PREFIX_SIZE = MAGIC_SIZE + 4, ALIGNMENT = 64 };
  const char *dims = "";
  for (int i = 0; i < array.shape.rank; i++) dims = format("%s%" PRId64 ",", dims, array.shape.dims[i]);
  const char *header = format("{'descr': '<%s', 'fortran_order': False, 'shape': (%s)}", code_of(array.type), dims);
  int size = (PREFIX_SIZE + (int)strlen(header) + ALIGNMENT) / ALIGNMENT * ALIGNMENT - PREFIX_SIZE;
  fprintf(stream, MAGIC "%c%c%c%c%-*s\n", 1, 0, size & 0xFF, size >> 8, size - 1, header);
  fwrite(array.data, 1, array_bytes(array), stream);
}
