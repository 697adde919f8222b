// Loads, stores, atomics and address conversions.
#include <math.h>

#include "machine.h"

static uint64_t read_bytes(const uint8_t *from, int size) {
  uint64_t value = 0;
  size == 4 ? memcpy(&value, from, 4) : size == 2 ? memcpy(&value, from, 2) : memcpy(&value, from, size);
  return value;
}

static flow load(warp *w, const instruction *in) {
  const int size = type_bytes(in->type), count = in->operands[0].count;
  const uint64_t sign = sign_of(in->type);
  EACH_LANE(l, w->active) {
    // A volatile load may race with an earlier kernel on purpose.
    const uint64_t address = address_of(w, in, 1, l);
    const uint8_t *from = in->polls && in->space == GLOBAL ? global_bytes(NULL, address, size * count, READ)
                                                           : locate(w, l, in->space, address, size * count, READ);
    for (int i = 0; i < count; i++) ELEMENT(0, i)[l] = (read_bytes(from + i * size, size) ^ sign) - sign;
  }
  return in->polls ? POLL : NEXT;
}

static flow store(warp *w, const instruction *in) {
  const int size = type_bytes(in->type), count = in->operands[1].count;
  EACH_LANE(l, w->active) {
    uint8_t *to = locate(w, l, in->space, address_of(w, in, 0, l), size * count, WRITE);
    for (int i = 0; i < count; i++)
      size == 4 ? memcpy(to + i * 4, &ELEMENT(1, i)[l], 4) : memcpy(to + i * size, &ELEMENT(1, i)[l], size);
  }
  return NEXT;
}

static bool take_access(decoder *d) {
  d->in->space = take_space(d);
  d->in->polls = take_one(d, "volatile acquire relaxed") >= 0;
  take_one(d, "v2 v4 v8");
  take(d, "cluster");
  return take_type(d, &d->in->type);
}

static handler *decode_access(decoder *d, int access) { return !take_access(d) ? NULL : access == READ ? load : store; }

enum { ADD, MIN, MAX, AND, OR, XOR, INCREMENT, DECREMENT, EXCHANGE, COMPARE_AND_SWAP };

uint64_t combine(int operation, ptx_type type, uint64_t old, uint64_t value) {
  if (is_float(type)) {
    uint64_t result = 0;
    for (int shift = 0; shift <= type.packed * type.bits; shift += type.bits) {
      const double a = widen(old >> shift, type.kind), b = widen(value >> shift, type.kind);
      result |= narrow(operation == ADD   ? a + b
                       : operation == MIN ? fmin(a, b)
                                          : fmax(a, b),
                       type.kind, NEAREST, false)
                << shift;
    }
    return result;
  }
  const uint64_t a = extend(old, type), b = extend(value, type);
  const bool less = type.kind == SIGNED ? (int64_t)a < (int64_t)b : a < b;
  switch (operation) {
    case ADD: return a + b;
    case MIN: return less ? a : b;
    case MAX: return less ? b : a;
    case AND: return a & b;
    case OR: return a | b;
    case XOR: return a ^ b;
    case INCREMENT: return a >= b ? 0 : a + 1;
    case DECREMENT: return !a || a > b ? b : a - 1;
    default: return b;
  }
}

static flow atomic(warp *w, const instruction *in) {
  const int position = in->detail, size = type_bytes(in->type), count = in->operands[position + 1].count;
  EACH_LANE(l, w->active) {
    uint8_t *bytes = locate(w, l, in->space, address_of(w, in, position, l), size * count, WRITE);
    for (int i = 0; i < count; i++, bytes += size) {
      const uint64_t old = read_bytes(bytes, size), value = ELEMENT(position + 1, i)[l];
      const uint64_t updated = in->variant != COMPARE_AND_SWAP  ? combine(in->variant, in->type, old, value)
                               : old == extend(value, in->type) ? OPERAND(3)[l]
                                                                : old;
      memcpy(bytes, &updated, size);
      if (position) ELEMENT(0, i)[l] = old;
    }
  }
  return position ? POLL : NEXT;
}

static handler *decode_atomic(decoder *d, int returns_old) {
  d->in->detail = returns_old;
  d->in->variant = take_one(d, REDUCTIONS);
  take(d, "noftz");
  if (!take_access(d) || d->in->variant < 0) return NULL;
  d->in->polls = returns_old;
  return atomic;
}

static flow convert_address(warp *w, const instruction *in) {
  const uint64_t mask = in->space >= SHARED ? UINT32_MAX : UINT64_MAX;
  const uint64_t window = in->space >= SHARED && !in->variant ? SHARED_WINDOW : 0;
  COMPUTE((a & mask) | window);
  return NEXT;
}

static handler *decode_convert_address(decoder *d, int variant) {
  (void)variant;
  d->in->variant = take(d, "to");
  return take_access(d) ? convert_address : NULL;
}

static flow map_to_rank(warp *w, const instruction *in) {
  EACH_LANE(l, w->active)
  if ((uint32_t)OPERAND(2)[l] >= (uint32_t)w->block->cluster->size)
    fault("mapa to rank %u in a cluster of %d", (uint32_t)OPERAND(2)[l], w->block->cluster->size);
  COMPUTE((a & ~(0xFFull << RANK_SHIFT)) | (b & 0xFF) << RANK_SHIFT);
  return NEXT;
}

static handler *decode_map(decoder *d, int variant) {
  (void)variant;
  return take_access(d) ? map_to_rank : NULL;
}

const opcode access_opcodes[] = {{"ld", decode_access, READ, 0},   {"ldu", decode_access, READ, 0},
                                 {"st", decode_access, WRITE, 0},  {"atom", decode_atomic, true, 0},
                                 {"red", decode_atomic, false, 0}, {"cvta", decode_convert_address, 0, 0},
                                 {"mapa", decode_map, 0, 90},      {0}};
