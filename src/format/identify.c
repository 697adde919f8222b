#include "format/identify.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "base/size.h"
#include "format/engine_file.h"

#define BYTES(literal) \
  { literal, sizeof(literal) - 1 }

static const char export_it[] = "Export the model to ONNX, and give Stoker that file.";
static const char export_torch[] = "Export the model with torch.onnx.export, and give Stoker the ONNX file.";
static const char unpack_it[] = "Unpack it, and give Stoker the ONNX model or engine inside.";
static const char rebuild_it[] =
    "Stoker cannot read TensorRT's plans. Rebuild from the ONNX model: stoker build MODEL.onnx -o ENGINE.";
static const char use_binary[] =
    "Write, read and transfer the file in binary mode (\"wb\", \"rb\", std::ios::binary), then make it again.";
static const char download_it[] =
    "The download fetched a web page. Use the link to the raw file, and check that you have access.";
static const char check_path[] = "Check the path and the order of the arguments.";
static const char text_mode[] = "a Stoker engine that was written or read in text mode";

static const struct {
  size_t offset;
  span mark;
  const char *kind, *remedy;
} signatures[] = {
    {0, BYTES("\x89STK\r\r\n"), text_mode, use_binary},
    {0, BYTES("\x89STK\n"), text_mode, use_binary},
    {0, BYTES("\xc2\x89STK"), text_mode, use_binary},
    {0, BYTES("\xef\xbf\xbdSTK"), text_mode, use_binary},
    {0, BYTES("b'\\x89STK"), text_mode, use_binary},
    {0, BYTES("version https://git-lfs"), "a Git LFS pointer", "Fetch the real file with `git lfs pull`."},
    {0, BYTES("ptrt"), "a TensorRT plan", rebuild_it},
    {0, BYTES("ftrt"), "a TensorRT plan", rebuild_it},
    {0, BYTES("PK\x03\x04"), "a zip archive", unpack_it},
    {0, BYTES("PK\x05\x06"), "a zip archive", unpack_it},
    {0, BYTES("\x1f\x8b"), "a gzip archive", unpack_it},
    {0,
     BYTES("\xfd"
           "7zXZ"),
     "an xz archive", unpack_it},
    {0, BYTES("\x80\x02"), "a PyTorch checkpoint or another Python pickle", export_torch},
    {0, BYTES("\x80\x03"), "a PyTorch checkpoint or another Python pickle", export_torch},
    {0, BYTES("\x80\x04"), "a PyTorch checkpoint or another Python pickle", export_torch},
    {0, BYTES("\x80\x05"), "a PyTorch checkpoint or another Python pickle", export_torch},
    {0, BYTES("\x89HDF"), "an HDF5 (Keras) file", export_it},
    {0, BYTES("GGUF"), "a GGUF file", export_it},
    {4, BYTES("TFL3"), "a TensorFlow Lite model", export_it},
    {4, BYTES("ORTM"), "an ONNX Runtime .ort file", "Give Stoker the ONNX model that it was made from."},
    {0, BYTES("\x93NUMPY"), "a NumPy array", check_path},
    {0, BYTES("\x89PNG"), "a PNG picture", check_path},
    {0, BYTES("\xff\xd8\xff"), "a JPEG picture", check_path},
};

static bool has_at(span file, size_t offset, span mark) {
  return file.size >= offset + mark.size && !memcmp(file.data + offset, mark.data, mark.size);
}

// Whether `word`, in lower case, comes early in the file in any case.
static bool mentions(span file, const char *word) {
  const size_t length = strlen(word), end = MIN(file.size, 512);
  for (size_t start = 0; start + length <= end; start++) {
    size_t same = 0;
    while (same < length && tolower((unsigned char)file.data[start + same]) == word[same]) same++;
    if (same == length) return true;
  }
  return false;
}

static char first_visible(span file) {
  size_t position = has_at(file, 0, (span)BYTES("\xef\xbb\xbf")) ? 3 : 0;
  while (position < file.size && isspace((unsigned char)file.data[position])) position++;
  return position < file.size ? file.data[position] : '\0';
}

// The length of the JSON object that follows a little-endian count of `width` bytes; 0 if there is none.
static size_t prefixed_json(span file, size_t width) {
  uint64_t length = 0;
  if (file.size <= width || file.data[width] != '{') return 0;
  memcpy(&length, file.data, width);
  return length <= file.size - width ? length : 0;
}

span take_json_header(span *file) {
  const span header = {file->size > 4 ? file->data + 4 : NULL, prefixed_json(*file, 4)};
  if (!header.size || header.data[header.size - 1] != '}') return (span){0};
  *file = (span){header.data + header.size, file->size - 4 - header.size};
  return header;
}

bool is_engine_file(span file) {
  return file.size && !memcmp(file.data, ENGINE_MAGIC, MIN(file.size, (size_t)ENGINE_MAGIC_SIZE));
}

// Serialisers write the IR version first. The length of a JSON header may start with the same byte.
bool resembles_onnx(span file) { return file.size && file.data[0] == 0x08 && !has_at(file, 3, (span)BYTES("\0{")); }

static _Noreturn void fail_as(stoker_code code, const char *kind, const char *remedy) {
  fail(code, remedy, "the file is %s", kind);
}

// After the IR version comes the producer's name, which may look like the mark of another format.
static bool names_a_producer(span file) { return resembles_onnx(file) && has_at(file, 2, (span)BYTES("\x12")); }

void refuse_foreign_file(span file, stoker_code code) {
  if (names_a_producer(file)) return;
  if (!file.size)
    fail_as(code, "empty", "Whatever wrote it failed or has not finished. Export, build or download it again.");
  if (prefixed_json(file, 8)) fail_as(code, "a safetensors file, which holds weights but no graph", export_it);
  if (has_at(file, 0, (span)BYTES("PK")) && mentions(file, "data.pkl"))
    fail_as(code, "a PyTorch checkpoint (a zip archive)", export_torch);
  for (int i = 0; i < COUNT_OF(signatures); i++)
    if (has_at(file, signatures[i].offset, signatures[i].mark)) fail_as(code, signatures[i].kind, signatures[i].remedy);
  if (first_visible(file) == '<' && (mentions(file, "html") || mentions(file, "<head") || mentions(file, "<body")))
    fail_as(code, "an HTML page", download_it);
  if (first_visible(file) == '{' && mentions(file, "\":")) fail_as(code, "JSON text", check_path);
  // Where ONNX has its producer's name, UFF has a second version number.
  if (resembles_onnx(file) && has_at(file, 2, (span)BYTES("\x10")))
    fail_as(code, "a UFF model", "Convert the TensorFlow model to ONNX with tf2onnx, and give Stoker that file.");

  int matching = 0;
  for (size_t i = 0; i < MIN(file.size, (size_t)ENGINE_MAGIC_SIZE); i++) matching += file.data[i] == ENGINE_MAGIC[i];
  if (matching >= ENGINE_MAGIC_SIZE - 2)
    fail_as(STOKER_INVALID_ENGINE, "a Stoker engine with a damaged header", "Copy it again, or build it afresh.");
}

static bool take_varint(span file, size_t *position, uint64_t *value) {
  *value = 0;
  for (int shift = 0; shift < 64 && *position < file.size; shift += 7) {
    const uint8_t byte = (uint8_t)file.data[(*position)++];
    *value |= (uint64_t)(byte & 0x7F) << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

// How far the model's top-level fields reach, by their own account; 0 if they are not a model's.
static uint64_t declared_size(span file) {
  enum { VARINT = 0, LENGTH = 2, LAST_FIELD = 31 };
  size_t position = 0;
  for (uint64_t tag, value; position < file.size;) {
    if (!take_varint(file, &position, &tag) || !take_varint(file, &position, &value))
      return position == file.size ? position + 1 : 0;
    if (tag >> 3 > LAST_FIELD || ((tag & 7) != VARINT && (tag & 7) != LENGTH) || value > INT32_MAX) return 0;
    if ((tag & 7) == LENGTH) position += value;
  }
  return position;
}

// Binary data holds many line feeds. If each follows a carriage return, something put those there.
static bool has_translated_newlines(span file) {
  size_t count = 0;
  for (size_t position = 1; position < file.size; position++) {
    if (file.data[position] != '\n') continue;
    if (file.data[position - 1] != '\r') return false;
    count++;
  }
  return count >= 3;
}

void refuse_mangled_onnx(span file) {
  if (has_at(file, 0, (span)BYTES("b'\\x08")) ||
      (resembles_onnx(file) && (has_translated_newlines(file) || mentions(file, "\xef\xbf\xbd"))))
    fail_as(STOKER_INVALID_MODEL, "an ONNX model that was written in text mode", use_binary);
  if (!resembles_onnx(file))
    fail_as(STOKER_INVALID_MODEL, "not an ONNX model, nor a Stoker engine",
            "Check the path, or export the model to ONNX.");
  if (declared_size(file) > file.size)
    fail(STOKER_INVALID_MODEL, "Download, copy or export the file again.",
         "the ONNX model is truncated: expected at least %" PRIu64 " bytes, found %zu", declared_size(file), file.size);
}
