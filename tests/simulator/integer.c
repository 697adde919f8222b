// Integer, bit and move instructions.
#include "machine.h"

__extension__ typedef __int128 wide;

static uint64_t high_product(uint64_t a, uint64_t b, ptx_type t) {
  if (t.bits < 64) return extend(a, t) * extend(b, t) >> t.bits;
  const wide x = t.kind == SIGNED ? (wide)(int64_t)a : (wide)a, y = t.kind == SIGNED ? (wide)(int64_t)b : (wide)b;
  return __extension__(uint64_t)((unsigned __int128)x * y >> 64);
}

static uint64_t quotient(uint64_t a, uint64_t b, ptx_type t) {
  if (!b) return UINT64_MAX;
  if (t.kind != SIGNED) return a / b;
  return b == UINT64_MAX ? -a : (uint64_t)((int64_t)a / (int64_t)b);
}

static uint64_t shift_right(uint64_t a, uint32_t count, ptx_type t) {
  if (t.kind == SIGNED) return (int64_t)a >> (count < 63 ? count : 63);
  return count < 64 ? a >> count : 0;
}

static uint64_t extract_field(uint64_t a, int start, int length, ptx_type t) {
  if (!length) return 0;
  return extend(shift_right(extend(a, t), start, t), (ptx_type){t.kind, length < 64 ? length : 64, false});
}

static uint64_t insert_field(uint64_t field, uint64_t into, int start, int length) {
  return start > 63 ? into : into ^ ((into ^ field << start) & low_bits(length) << start);
}

static uint64_t permute(uint64_t bytes, uint32_t selectors) {
  uint32_t result = 0;
  for (int i = 0; i < 4; i++, selectors >>= 4) {
    const int8_t byte = (int8_t)(bytes >> 8 * (selectors & 7));
    result |= (uint32_t)(uint8_t)(selectors & 8 ? byte >> 7 : byte) << 8 * i;
  }
  return result;
}

static uint64_t truth_table(uint64_t a, uint64_t b, uint64_t c, uint64_t table) {
  uint64_t result = 0;
  for (int i = 0; i < 8; i++)
    if (table >> i & 1) result |= (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c);
  return result;
}

static uint64_t reverse(uint64_t a, int bits) {
  uint64_t result = 0;
  for (int i = 0; i < bits; i++) result = result << 1 | (a >> i & 1);
  return result;
}

static int bit_length(uint64_t a) { return a ? 64 - __builtin_clzll(a) : 0; }
static uint64_t join(uint64_t low, uint64_t high) { return (uint32_t)low | high << 32; }

static uint32_t higher_halves(uint32_t a, uint32_t b) {
  const uint32_t low = (int16_t)a < (int16_t)b ? b : a, high = (int16_t)(a >> 16) < (int16_t)(b >> 16) ? b : a;
  return (high & 0xffff0000) | (low & 0xffff);
}

#define A (((a & mask) ^ sign) - sign)
#define B (((b & mask) ^ sign) - sign)
#define LESS (((a & mask) ^ sign) < ((b & mask) ^ sign))
#define OPERATIONS(X)                                                                  \
  X(add, "add", a + b)                                                                 \
  X(subtract, "sub", a - b)                                                            \
  X(multiply, "mul.lo", a *b)                                                          \
  X(multiply_wide, "mul.wide", A *B)                                                   \
  X(multiply_high, "mul.hi", high_product(a, b, t))                                    \
  X(multiply_add, "mad.lo", a *b + c)                                                  \
  X(multiply_add_wide, "mad.wide", A *B + c)                                           \
  X(multiply_add_high, "mad.hi", high_product(a, b, t) + c)                            \
  X(divide, "div", quotient(A, B, t))                                                  \
  X(modulo, "rem", A - quotient(A, B, t) * B)                                          \
  X(negate, "neg", -a)                                                                 \
  X(absolute, "abs", a &sign ? -a : a)                                                 \
  X(minimum, "min", LESS ? a : b)                                                      \
  X(maximum, "max", t.packed ? higher_halves(a, b) : LESS ? b : a)                     \
  X(bit_and, "and", a &b)                                                              \
  X(bit_or, "or", a | b)                                                               \
  X(bit_xor, "xor", a ^ b)                                                             \
  X(bit_not, "not", ~a)                                                                \
  X(logical_not, "cnot", !A)                                                           \
  X(left, "shl", (uint32_t)b < 64 ? a << (b & 63) : 0)                                 \
  X(right, "shr", shift_right(A, b, t))                                                \
  X(funnel_left, "shf.l.wrap", join(a, b) << (c & 31) >> 32)                           \
  X(funnel_right, "shf.r.wrap", join(a, b) >> (c & 31))                                \
  X(clamped_left, "shf.l.clamp", join(a, b) << ((uint32_t)c < 32 ? c & 31 : 32) >> 32) \
  X(clamped_right, "shf.r.clamp", join(a, b) >> ((uint32_t)c < 32 ? c & 31 : 32))      \
  X(population, "popc", __builtin_popcountll(A))                                       \
  X(leading_zeros, "clz", t.bits - bit_length(A))                                      \
  X(find_shift, "bfind.shiftamt", A ? t.bits - bit_length(a &sign ? ~A : A) : -1)      \
  X(find_bit, "bfind", bit_length(a &sign ? ~A : A) - 1)                               \
  X(bit_reverse, "brev", reverse(a, t.bits))                                           \
  X(field_extract, "bfe", extract_field(a, b & 255, c & 255, t))                       \
  X(field_insert, "bfi", insert_field(a, b, c & 255, e & 255))                         \
  X(byte_permute, "prmt", permute(join(a, b), c))                                      \
  X(three_input_logic, "lop3", truth_table(a, b, c, e))

#define X(name, mnemonic, value)                               \
  static flow name(warp *w, const instruction *in) {           \
    const ptx_type t = in->type;                               \
    const uint64_t mask = low_bits(t.bits), sign = sign_of(t); \
    (void)mask, (void)sign;                                    \
    COMPUTE((uint64_t)(value));                                \
    return NEXT;                                               \
  }
OPERATIONS(X)
#undef X

#define X(name, mnemonic, value) INDEX_##name,
enum { OPERATIONS(X) };
#undef X

static handler *decode_operation(decoder *d, int variant) {
#define X(name, mnemonic, value) name,
  static handler *const handlers[] = {OPERATIONS(X)};
#undef X
  return take_type(d, &d->in->type) && !is_float(d->in->type) ? handlers[variant] : NULL;
}

static flow move(warp *w, const instruction *in) {
  COMPUTE(a);
  return NEXT;
}

static flow pack(warp *w, const instruction *in) {
  const int count = in->operands[1].count, bits = in->type.bits / count;
  lanes packed = {0};
  for (int i = 0; i < count; i++)
    for (int l = 0; l < 32; l++) packed[l] |= (ELEMENT(1, i)[l] & low_bits(bits)) << i * bits;
  set_active(w, OPERAND(0), packed);
  return NEXT;
}

static flow unpack(warp *w, const instruction *in) {
  const int count = in->operands[0].count, bits = in->type.bits / count;
  for (int i = 0; i < count; i++) EACH_LANE(l, w->active) ELEMENT(0, i)[l] = OPERAND(1)[l] >> i * bits & low_bits(bits);
  return NEXT;
}

static handler *decode_move(decoder *d, int variant) {
  (void)variant;
  take_type(d, &d->in->type);
  d->in->forwards = true;
  return d->in->operands[0].count > 1 ? unpack : d->in->operands[1].count > 1 ? pack : move;
}

static flow choose(warp *w, const instruction *in) {
  const uint64_t negated = in->operands[3].negated;
  COMPUTE((c ^ negated) & 1 ? a : b);
  return NEXT;
}

static handler *decode_select(decoder *d, int variant) {
  (void)variant;
  return take_type(d, &d->in->type) ? choose : NULL;
}

enum { SUBTRACTS = 1, MULTIPLIES = 2, HIGH_HALF = 4, TAKES_CARRY = 8, SETS_CARRY = 16 };

static flow with_carry(warp *w, const instruction *in) {
  const uint64_t mask = low_bits(in->type.bits);
  EACH_LANE(l, w->active) {
    uint64_t a = OPERAND(1)[l], b = OPERAND(2)[l];
    if (in->variant & MULTIPLIES) a = in->variant & HIGH_HALF ? high_product(a, b, in->type) : a * b, b = OPERAND(3)[l];
    const wide term = (wide)(b & mask) + (in->variant & TAKES_CARRY && w->threads[l].carry);
    const wide total = (a & mask) + (in->variant & SUBTRACTS ? -term : term);
    OPERAND(0)[l] = (uint64_t)total;
    if (in->variant & SETS_CARRY) w->threads[l].carry = total < 0 || total > mask;
  }
  return NEXT;
}

static handler *decode_with_carry(decoder *d, int flags) {
  flags |= take(d, "cc") * SETS_CARRY | (take_one(d, "lo hi") == 1) * HIGH_HALF;
  d->in->variant = flags;
  return flags >= TAKES_CARRY && take_type(d, &d->in->type) ? with_carry : NULL;
}

// dp4a and dp2a: `variant` elements of a, times as many bytes of b from byte `detail` on.
static flow dot_product(warp *w, const instruction *in) {
  const ptx_type left = {in->type.kind, 32 / in->variant, false}, right = {in->source.kind, 8, false};
  EACH_LANE(l, w->active) {
    uint64_t sum = OPERAND(3)[l];
    for (int i = 0; i < in->variant; i++)
      sum += extend(OPERAND(1)[l] >> i * left.bits, left) * extend(OPERAND(2)[l] >> (in->detail + i) * 8, right);
    OPERAND(0)[l] = sum;
  }
  return NEXT;
}

static handler *decode_dot_product(decoder *d, int count) {
  d->in->detail = count == 2 && take_one(d, "lo hi") == 1 ? 2 : 0;
  return take_type(d, &d->in->type) && take_type(d, &d->in->source) ? dot_product : NULL;
}

// A comparison is the set of orderings that satisfy it.
enum { BELOW = 1, EQUAL = 2, ABOVE = 4, UNORDERED = 8 };

static int float_order(double a, double b) { return a < b ? BELOW : a == b ? EQUAL : a > b ? ABOVE : UNORDERED; }

static flow compare(warp *w, const instruction *in) {
  const ptx_type t = in->type;
  const uint64_t mask = low_bits(t.bits), sign = sign_of(t), wanted = in->variant;
  lanes other;
  if (in->detail >= 0)
    for (int l = 0; l < 32; l++) other[l] = predicate(w, in, 3, l);
  if (is_float(t))
    COMPUTE((float_order(widen(a, t.kind), widen(b, t.kind)) & wanted) != 0);
  else
    COMPUTE((LESS ? wanted : (a ^ b) & mask ? wanted >> 2 : wanted >> 1) & 1);
  if (in->operands[0].count > 1) EACH_LANE(l, w->active) ELEMENT(0, 1)[l] = !OPERAND(0)[l];
  for (int i = 0; in->detail >= 0 && i < in->operands[0].count; i++) EACH_LANE(l, w->active) {
      uint64_t *p = &ELEMENT(0, i)[l];
      *p = in->detail == 0 ? *p & other[l] : in->detail == 1 ? *p | other[l] : *p ^ other[l];
    }
  return NEXT;
}

static flow compare_to_number(warp *w, const instruction *in) {
  const uint64_t truth = is_float(in->source) ? narrow(1, in->source.kind, NEAREST, false) : UINT64_MAX;
  compare(w, in);
  EACH_LANE(l, w->active) OPERAND(0)[l] *= truth;
  return NEXT;
}

static handler *decode_compare(decoder *d, int to_number) {
  instruction *in = d->in;
  if (to_number) take_type(d, &in->source);
  take_type(d, &in->type);
  take(d, "ftz");
  in->variant = 1 + take_one(d, "lt eq le gt ne ge num nan ltu equ leu gtu neu geu");
  if (!in->variant) in->variant = 1 + take_one(d, "lo - ls hi - hs");
  in->detail = take_one(d, "and or xor");
  return !in->variant || in->type.packed ? NULL : to_number ? compare_to_number : compare;
}

#define X(name, mnemonic, value) {mnemonic, decode_operation, INDEX_##name, 0},
const opcode integer_opcodes[] = {{"mov", decode_move, 0, 0},
                                  {"selp", decode_select, 0, 0},
                                  {"add", decode_with_carry, 0, 0},
                                  {"addc", decode_with_carry, TAKES_CARRY, 0},
                                  {"sub", decode_with_carry, SUBTRACTS, 0},
                                  {"subc", decode_with_carry, SUBTRACTS | TAKES_CARRY, 0},
                                  {"mad", decode_with_carry, MULTIPLIES, 0},
                                  {"madc", decode_with_carry, MULTIPLIES | TAKES_CARRY, 0},
                                  {"dp2a", decode_dot_product, 2, 0},
                                  {"dp4a", decode_dot_product, 4, 0},
                                  {"setp", decode_compare, false, 0},
                                  {"set", decode_compare, true, 0},
                                  OPERATIONS(X){0}};
