#include "onnx/wire.h"

static _Noreturn void fail_malformed(const char *cause) {
  fail(STOKER_INVALID_MODEL, "Check that this is an ONNX file, and that it was copied whole and in binary mode.",
       "not a readable ONNX model: %s", cause);
}

uint64_t wire_varint(span *bytes) {
  uint64_t number = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    if (!bytes->size) fail_malformed("it ends in the middle of a number");
    const unsigned char byte = (unsigned char)*bytes->data++;
    bytes->size--;
    number |= (uint64_t)(byte & 127) << shift;
    if (byte < 128) return number;
  }
  fail_malformed("a number is too long");
}

bool wire_next(span *message, field *next) {
  if (!message->size) return false;
  const uint64_t tag = wire_varint(message);
  *next = (field){.number = tag >> 3, .wire = tag & 7};
  if (!next->number) fail_malformed("a field has number 0");

  uint64_t size;
  span rest = *message;
  switch (next->wire) {
    case WIRE_VARINT:
      next->varint = wire_varint(&rest);
      size = message->size - rest.size;
      break;
    case WIRE_FIXED64: size = 8; break;
    case WIRE_FIXED32: size = 4; break;
    case WIRE_BYTES: size = wire_varint(message); break;
    default: fail_malformed("a field has an unknown encoding");
  }
  if (size > message->size) fail_malformed("it ends in the middle of a field");
  next->bytes = (span){message->data, size};
  *message = (span){message->data + size, message->size - size};
  return true;
}
