// Besides the look-ups, the primitives that gain too little from wide vectors to be compiled for each instruction set.
#include "cpu/lane.h"

#include <math.h>

#include "base/size.h"
#include "cpu/kernels/loop.h"

lane lane_of(stoker_type type) {
  if (type_is_float(type)) return type == STOKER_FLOAT64 ? LANE_F64 : LANE_F32;
  if (type == STOKER_UINT64) return LANE_U64;
  return type == STOKER_INT64 || type == STOKER_UINT32 ? LANE_I64 : LANE_I32;
}

stoker_type lane_type(lane lane) {
  static const stoker_type types[] = {STOKER_FLOAT32, STOKER_INT32, STOKER_FLOAT64, STOKER_INT64, STOKER_UINT64};
  return types[lane];
}

static int64_t quotient(int64_t a, int64_t b) { return !b ? 0 : b == -1 ? (int64_t)(0 - (uint64_t)a) : a / b; }

static int64_t modulo(int64_t a, int64_t b) {
  const int64_t rest = b && b != -1 ? a % b : 0;
  return rest && (rest < 0) != (b < 0) ? rest + b : rest;
}

#define CALLS(X)                                                        \
  ARITHMETIC(X, F64, double, double)                                    \
  ARITHMETIC(X, U64, uint64_t, uint64_t)                                \
  X(F64, DIV, double, double, a / b)                                    \
  X(F64, SQRT, double, double, sqrt(a))                                 \
  X(I64, DIV, int64_t, int64_t, quotient(a, b))                         \
  X(I64, MOD, int64_t, int64_t, modulo(a, b))                           \
  X(I64, ABS, int64_t, uint64_t, a < 0 ? 0 - (uint64_t)a : (uint64_t)a) \
  X(I64, AND, int64_t, int64_t, (a & b))                                \
  X(I64, OR, int64_t, int64_t, a | b)                                   \
  X(I64, XOR, int64_t, int64_t, a ^ b)                                  \
  X(U64, AND, int64_t, int64_t, (a & b))                                \
  X(U64, XOR, int64_t, int64_t, a ^ b)                                  \
  X(U64, SHIFT_LEFT, uint64_t, uint64_t, b < 64 ? a << b : 0)           \
  X(U64, SHIFT_RIGHT, uint64_t, uint64_t, b < 64 ? a >> b : 0)          \
  X(I32, DIV, int32_t, int32_t, quotient(a, b))                         \
  X(I32, MOD, int32_t, int32_t, modulo(a, b))                           \
  X(I64, SHIFT_LEFT, uint64_t, uint64_t, b < 64 ? a << b : 0)           \
  X(I64, SHIFT_RIGHT, int64_t, int64_t, a >> MIN((uint64_t)b, 63))      \
  X(F32, FMOD, float, float, fmodf(a, b))                               \
  X(F32, POW, float, float, b == 2 ? a * a : b == 3 ? a * a * a : powf(a, b))

// X(from, to, their types, formula)
#define CASTS(X)                                     \
  X(F32, F64, float, double, a)                      \
  X(I32, F64, int32_t, double, a)                    \
  X(F64, F32, double, float, a)                      \
  X(F64, I64, double, int64_t, truncate_to_int64(a)) \
  X(I64, F32, int64_t, float, (double)a)             \
  X(I64, F64, int64_t, double, a)                    \
  X(I64, I32, int64_t, int32_t, a)

#define X(first, second, from, to, formula) LOOP_PRIMITIVE(first##_##second, from, to, formula)
CALLS(X)
CASTS(X)
#undef X
LOOP_PRIMITIVE(widen_uint32, uint32_t, int64_t, a)

#define CALL_ENTRY(lane, fn, ...) [LANE_##lane][FN_##fn] = lane##_##fn,
#define CAST_ENTRY(from, to, ...) [LANE_##from][LANE_##to] = from##_##to,

static const primitives portable = {
    .calls = {CALLS(CALL_ENTRY)},
    .casts = {CASTS(CAST_ENTRY)},
    .widen[STOKER_UINT32] = widen_uint32,
    .narrow[STOKER_UINT32] = I64_I32,
};

#define FIND(isa, entry) ((isa)->elementwise->primitives.entry ? (isa)->elementwise->primitives.entry : portable.entry)

primitive *find_call(const instruction_set *isa, lane lane, function fn) {
  return FIND(isa, calls[fn == FN_SELECT && lane_size(lane) == 8 ? LANE_I64 : lane][fn]);
}

primitive *find_cast(const instruction_set *isa, lane from, lane to) { return FIND(isa, casts[from][to]); }

primitive *find_widen(const instruction_set *isa, stoker_type from) {
  return from <= STOKER_BFLOAT16 ? FIND(isa, widen[from]) : NULL;
}

primitive *find_narrow(const instruction_set *isa, stoker_type to) {
  return to <= STOKER_BFLOAT16 ? FIND(isa, narrow[to]) : NULL;
}

primitive *find_combiner(const instruction_set *isa, lane lane, combiner how) {
  return find_call(isa, lane,
                   how == COMBINE_PRODUCT ? FN_MUL
                   : how == COMBINE_MIN   ? FN_MIN
                   : how == COMBINE_MAX   ? FN_MAX
                                          : FN_ADD);
}

void lane_fill(const instruction_set *isa, lane lane, void *to, int64_t count, scalar value) {
  uint64_t element;
  scalar_store(lane_type(lane), &element, 0, value);
  isa->elementwise->copy(lane_size(lane), (grid){to, 0, 1}, (grid){&element, 0, 0}, 1, count);
}

static const uint64_t top_bit = (uint64_t)1 << 63;

// Adding zero turns -0 into +0.
static uint64_t float_key(double x, uint64_t key_of_nan) {
  const scalar bits = {.f = x + 0.0};
  return isnan(x) ? key_of_nan : bits.u & top_bit ? ~bits.u : bits.u | top_bit;
}

// Likewise, in the low half.
static uint32_t narrow_float_key(float x, uint32_t key_of_nan) {
  uint32_t bits;
  memcpy(&bits, &(float){x + 0.0f}, sizeof bits);
  return isnan(x) ? key_of_nan : bits ^ ((0 - (bits >> 31)) | 0x80000000);
}

void lane_keys(lane lane, uint64_t *keys, const void *elements, int64_t count, bool descending, bool nan_wins) {
  const uint64_t flip = descending ? UINT64_MAX : 0, key_of_nan = nan_wins ? flip : UINT64_MAX;
  if (lane == LANE_F32) {
    for (int64_t i = 0; i < count; i++)
      keys[i] = (uint32_t)flip ^ narrow_float_key(((const float *)elements)[i], (uint32_t)key_of_nan);
    return;
  }
  for (int64_t i = 0; i < count; i++) switch (lane) {
      case LANE_F64: keys[i] = flip ^ float_key(((const double *)elements)[i], key_of_nan); break;
      case LANE_I32: keys[i] = flip ^ top_bit ^ (uint64_t)(int64_t)((const int32_t *)elements)[i]; break;
      default: keys[i] = flip ^ (lane == LANE_I64 ? top_bit : 0) ^ ((const uint64_t *)elements)[i];
    }
}
