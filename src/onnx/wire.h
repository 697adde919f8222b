// Protocol Buffers' wire format. Strings and byte fields point into the message: nothing is copied.
#pragma once

#include "base/os.h"

typedef struct field {
  uint64_t number;
  enum { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2, WIRE_FIXED32 = 5 } wire;
  uint64_t varint;
  span bytes;  // the payload, whatever the wire type
} field;

// Takes the next field off the front of `message`; false at its end. These fail on malformed input.
bool wire_next(span *message, field *next);
uint64_t wire_varint(span *bytes);

#define FIELDS(next, message)        \
  for (struct {                      \
         span rest;                  \
         field field;                \
       } next = {.rest = (message)}; \
       wire_next(&next.rest, &next.field);)
