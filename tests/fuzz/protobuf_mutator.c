// Mutates one field of a Protocol Buffers message, at any depth, and keeps the lengths around it right. Plain
// mutations seldom get a changed model past the reader.
#include <stdlib.h>
#include <string.h>

#include "base/size.h"
#include "format/engine_file.h"
#include "onnx/wire.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);

typedef struct whole_field {
  field parsed;
  span all;  // with its tag
} whole_field;
typedef VEC(whole_field) field_list;

typedef struct mutation {
  arena *arena;
  unsigned seed;
} mutation;

static size_t below(mutation *m, size_t count) { return (size_t)rand_r(&m->seed) % count; }

static void list_fields(arena *arena, span message, field_list *fields) {
  field next;
  for (const char *start = message.data; wire_next(&message, &next); start = message.data)
    PUSH(arena, *fields, (whole_field){next, {start, (size_t)(message.data - start)}});
}

// Empty unless all of it reads as a message.
static field_list fields_of(arena *arena, span message) {
  field_list fields = {0};
  stoker_error *error;
  CATCH(error, list_fields(arena, message, &fields));
  stoker_error_release(error);
  return error ? (field_list){0} : fields;
}

static span varint(arena *arena, uint64_t number) {
  char *bytes = arena_bytes(arena, 10);
  size_t size = 0;
  for (; number > 127; number >>= 7) bytes[size++] = (char)(number | 128);
  bytes[size++] = (char)number;
  return (span){bytes, size};
}

static span encode(arena *arena, const field *like, span payload) {
  const span length = like->wire == WIRE_BYTES ? varint(arena, payload.size) : (span){"", 0};
  return join_spans(arena, (span[]){varint(arena, like->number << 3 | like->wire), length, payload}, 3);
}

static uint64_t telling_number(mutation *m, uint64_t near) {
  const uint64_t power = (uint64_t)1 << below(m, 64);
  const uint64_t numbers[] = {0,        below(m, 4), below(m, 28), -below(m, 6), near + 1,
                              near - 1, power,       power - 1,    -power,       INT64_MAX};
  return numbers[below(m, COUNT_OF(numbers))];
}

static span mutate_bytes(mutation *m, span bytes, bool resizes) {
  const size_t most = bytes.size + (resizes ? 16 : 0);
  char *copy = memcpy(arena_allocate(m->arena, most + 1, 1), bytes.data, bytes.size);
  if (bytes.size && bytes.size % 8 == 0 && below(m, 2)) {  // perhaps a tensor of int64
    const uint64_t number = telling_number(m, 0);
    memcpy(copy + 8 * below(m, bytes.size / 8), &number, 8);
    return (span){copy, bytes.size};
  }
  const size_t size = LLVMFuzzerMutate((uint8_t *)copy, bytes.size, most);
  return (span){copy, resizes ? size : bytes.size};
}

// Large fields are chosen more often, but not in proportion, or weights would draw every mutation.
static int choose_field(mutation *m, field_list from, uint64_t number) {
  int chosen = -1;
  size_t total = 0;
  for (int i = 0; i < from.count; i++) {
    const size_t weight = MIN(from.items[i].all.size, 100) + 4;
    if ((!number || from.items[i].parsed.number == number) && below(m, total += weight) < weight) chosen = i;
  }
  return chosen;
}

// `donor` is a message of the same type, from which fields may be taken; or empty.
static span mutate(mutation *m, span message, span donor, int depth) {
  arena *arena = m->arena;
  const field_list fields = fields_of(arena, message), others = fields_of(arena, donor);
  if (!fields.count || depth > 64) return donor.size ? donor : mutate_bytes(m, message, below(m, 2));

  const int position = choose_field(m, fields, 0);
  const whole_field old = fields.items[position];
  // Without a donor, a sibling is one: that rewires nodes, and moves attributes between them.
  const field_list sources = others.count || below(m, 6) ? others : fields;
  const int twin = choose_field(m, sources, old.parsed.number);
  span fresh[2] = {{"", 0}, {"", 0}};
  const size_t choice = below(m, depth < 2 ? 60 : 16);
  if (choice == 0) {
    // The field is dropped.
  } else if (choice == 1) {
    fresh[0] = old.all;
    fresh[1] = sources.count ? sources.items[below(m, (size_t)sources.count)].all : old.all;
  } else if (old.parsed.wire == WIRE_VARINT) {
    fresh[0] = encode(arena, &old.parsed, varint(arena, telling_number(m, old.parsed.varint)));
  } else if (old.parsed.wire != WIRE_BYTES) {
    fresh[0] = encode(arena, &old.parsed, mutate_bytes(m, old.parsed.bytes, false));
  } else {
    const span given = twin < 0 ? (span){0} : sources.items[twin].parsed.bytes;
    fresh[0] = encode(arena, &old.parsed, mutate(m, old.parsed.bytes, given, depth + 1));
  }
  const char *after = old.all.data + old.all.size;
  const span before = {message.data, (size_t)(old.all.data - message.data)};
  return join_spans(arena, (span[]){before, fresh[0], fresh[1], {after, message.size - before.size - old.all.size}}, 4);
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *donor, size_t donor_size,
                                 uint8_t *out, size_t most, unsigned seed) {
  mutation m = {arena_create(NULL), seed};
  const span result = mutate(&m, (span){(const char *)data, size}, (span){(const char *)donor, donor_size}, 0);
  memcpy(out, result.data, size = MIN(result.size, most));
  arena_destroy(m.arena);
  return size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
  if (seed % 8 == 0) return LLVMFuzzerMutate(data, size, most);
  return LLVMFuzzerCustomCrossOver(data, size, NULL, 0, data, most, seed);
}
