// Primitives on bools, integers and FP64, each in its own width, and all that change a type or give a bool.
#include "cpu/kernels/loop.h"

// ---- Bools ----

PLAIN_LOOP(flag_NOT, 1, uint8_t, uint8_t, !a)
PLAIN_LOOP(flag_AND, 2, uint8_t, uint8_t, (a != 0) & (b != 0))
PLAIN_LOOP(flag_OR, 2, uint8_t, uint8_t, (a | b) != 0)
PLAIN_LOOP(flag_XOR, 2, uint8_t, uint8_t, (a != 0) ^ (b != 0))
PLAIN_LOOP(flag_EQUAL, 2, uint8_t, uint8_t, (a != 0) == (b != 0))

// ---- Integers ----

// X(bits, function, operands, result type, formula): those that ignore the sign. 1u keeps narrow ones out of `int`.
#define WRAPPING(X, bits)                                                                                    \
  X(bits, NEG, 1, uint##bits##_t, 0u - a)                                                                    \
  X(bits, NOT, 1, uint##bits##_t, ~a)                                                                        \
  X(bits, ADD, 2, uint##bits##_t, a + b)                                                                     \
  X(bits, SUB, 2, uint##bits##_t, a - b)                                                                     \
  X(bits, MUL, 2, uint##bits##_t, (1u * a * b))                                                              \
  X(bits, AND, 2, uint##bits##_t, (a & b))                                                                   \
  X(bits, OR, 2, uint##bits##_t, a | b)                                                                      \
  X(bits, XOR, 2, uint##bits##_t, a ^ b)                                                                     \
  X(bits, SHIFT_LEFT, 2, uint##bits##_t, (1u * a << (b & ((bits)-1))) & (0u - (uint##bits##_t)(b < (bits)))) \
  X(bits, EQUAL, 2, uint8_t, a == b)

#define WIDTHS(X) X(8) X(16) X(32) X(64)

#define DEFINE_WRAPPING(bits, id, arity, result, formula) \
  PLAIN_LOOP(word##bits##_##id, arity, uint##bits##_t, result, formula)
#define MASK(bits, test) ((uint##bits##_t)0 - (uint##bits##_t)(test))
// GCC does not vectorise a choice between 64-bit elements for AVX-512.
#define CHOSEN(bits) \
  ((bits) < 64 ? (uint##bits##_t)(a ? b : c) : (uint##bits##_t)((b & MASK(bits, a != 0)) | (c & ~MASK(bits, a != 0))))
// Only elements of 32 bits or more can each have their own count. In the high half, the compiler leaves them so wide.
#define SHIFTED(bits)                                            \
  ((bits) < 32 ? (uint32_t)a << 16 >> MIN((uint32_t)b, 31) >> 16 \
               : (1u * a) >> (b & ((bits)-1)) & MASK(bits, b < (bits)))
#define X(bits)                                                                                                    \
  WRAPPING(DEFINE_WRAPPING, bits)                                                                                  \
  GUARDED_LOOP(word##bits##_SELECT, 3, uint8_t, uint##bits##_t, uint##bits##_t, true, CHOSEN(bits), CHOSEN(bits))  \
  PLAIN_LOOP(word##bits##_to_bool, 1, uint##bits##_t, uint8_t, a != 0)                                             \
  PLAIN_LOOP(int##bits##_ABS, 1, int##bits##_t, uint##bits##_t, a < 0 ? 0 - (uint##bits##_t)a : (uint##bits##_t)a) \
  PLAIN_LOOP(int##bits##_SIGN, 1, int##bits##_t, int##bits##_t, a < 0 ? -1 : a != 0)                               \
  PLAIN_LOOP(int##bits##_SHIFT_RIGHT, 2, int##bits##_t, int##bits##_t, a >> MIN((uint##bits##_t)b, (bits)-1))      \
  PLAIN_LOOP(uint##bits##_SHIFT_RIGHT, 2, uint##bits##_t, uint##bits##_t, SHIFTED(bits))
WIDTHS(X)
#undef X

// A chunk of bytes may be less than a vector, so whole vectors go first.
static void select_bytes(const operation *work) {
  typedef uint8_t bytes __attribute__((vector_size(4 * LANES), aligned(1), may_alias));
  const int64_t vectors = work->repeated & 1 ? 0 : work->columns / (4 * LANES);
  operation rest = *work;
  for (int64_t r = 0; vectors && r < rest.rows; r++) {
    const bytes *flags = row_of(rest.in[0], r), *then = row_of(rest.in[1], r), *otherwise = row_of(rest.in[2], r);
    const bytes firsts[] = {*(const uint8_t *)then + (bytes){0}, *(const uint8_t *)otherwise + (bytes){0}};
    bytes *out = row_of(rest.out, r);
    for (int64_t i = 0; i < vectors; i++) {
      const bytes chosen = (bytes)(flags[i] != 0);
      out[i] = (chosen & (rest.repeated & 2 ? firsts[0] : then[i])) |
               (~chosen & (rest.repeated & 4 ? firsts[1] : otherwise[i]));
    }
  }
  const int64_t done = vectors * 4 * LANES;
  rest.out.data += done, rest.columns -= done;
  for (int k = 0; k < 3; k++) rest.in[k].data += rest.repeated >> k & 1 ? 0 : done;
  if (rest.columns) word8_SELECT(&rest);
}

// As function_apply has them, for any integers that INT64 holds.
INLINE int64_t quotient(int64_t a, int64_t b) { return !b ? 0 : b == -1 ? (int64_t)(0 - (uint64_t)a) : a / b; }
INLINE int64_t rest(int64_t a, int64_t b) { return b && b != -1 ? a % b : 0; }
#define FLOORED(rest, b) ((rest) + (((int)((rest) != 0) & (int)(((rest) ^ (b)) < 0)) ? (b) : 0))

// Vectors divide only floats, which is exact where those have bits to spare.
#define QUOTIENT(real, a, b) ((int32_t)((real)(int32_t)(a) / (real)(int32_t)(b)))
#define REST(real, a, b) ((int32_t)(a)-QUOTIENT(real, a, b) * (int32_t)(b))
#define FITS_INT32(x) (!(((uint64_t)(x) + 0x80000000) >> 32))

INLINE uint64_t power(uint64_t base, uint64_t exponent) {
  uint64_t product = 1;
  for (; exponent; exponent >>= 1, base *= base) product *= exponent & 1 ? base : 1;
  return product;
}

// X(name, the float in which it is divided, when it can be)
#define SIGNED_INTEGERS(X)              \
  X(int8, float, b != 0)                \
  X(int16, float, b != 0)               \
  X(int32, double, (uint32_t)b + 1 > 1) \
  X(int64, double, FITS_INT32(a) & FITS_INT32(b) & ((uint64_t)b + 1 > 1))
#define UNSIGNED_INTEGERS(X) \
  X(uint8, float, b != 0) X(uint16, float, b != 0) X(uint32, double, !((a | b) >> 31) & (b != 0))

#define ORDERED(name, type)                        \
  PLAIN_LOOP(name##_LESS, 2, type, uint8_t, a < b) \
  PLAIN_LOOP(name##_LESS_EQUAL, 2, type, uint8_t, a <= b)
#define ORDERED_INTEGER(name)                                  \
  ORDERED(name, name##_t)                                      \
  PLAIN_LOOP(name##_MIN, 2, name##_t, name##_t, a < b ? a : b) \
  PLAIN_LOOP(name##_MAX, 2, name##_t, name##_t, a > b ? a : b)

#define X(name, real, guard)                                                                             \
  ORDERED_INTEGER(name)                                                                                  \
  GUARDED_LOOP(name##_DIV, 2, name##_t, name##_t, name##_t, guard, QUOTIENT(real, a, b), quotient(a, b)) \
  GUARDED_LOOP(name##_FMOD, 2, name##_t, name##_t, name##_t, guard, REST(real, a, b), rest(a, b))
SIGNED_INTEGERS(X)
UNSIGNED_INTEGERS(X)
#undef X
#define X(name, real, guard)                                                                              \
  GUARDED_LOOP(name##_MOD, 2, name##_t, name##_t, name##_t, guard, FLOORED(REST(real, a, b), (int32_t)b), \
               FLOORED(rest(a, b), (int64_t)b))
SIGNED_INTEGERS(X)
#undef X

ORDERED_INTEGER(uint64)
SCALAR_LOOP(uint64_DIV, 2, uint64_t, uint64_t, b ? a / b : 0)
SCALAR_LOOP(uint64_FMOD, 2, uint64_t, uint64_t, b ? a % b : 0)
SCALAR_LOOP(int32_POW, 2, int32_t, int32_t, b < 0 && a != 1 && a != -1 ? 0 : power((uint64_t)a, (uint64_t)b))
SCALAR_LOOP(int64_POW, 2, int64_t, int64_t, b < 0 && a != 1 && a != -1 ? 0 : power((uint64_t)a, (uint64_t)b))

// ---- Floats ----

ORDERED(float64, double)
PLAIN_LOOP(float64_EQUAL, 2, double, uint8_t, a == b)

// FP64 holds such a quotient times the divisor exactly.
GUARDED_LOOP(float32_FMOD, 2, float, float, float, (fabsf(a) < fabsf(b) * 0x1p28f) & (fabsf(b) < INFINITY),
             copysignf((float)(a - (double)(int32_t)((double)a / b) * b), a), fmodf(a, b))

// Gives e^x / 2^n - 1 by its series, and 2^n, for x from -700 to 700.
INLINE double reduced_exponential(double x, double *scale) {
  const double shift = 0x1.8p52 + 1023, biased = x * 1.4426950408889634 + shift, n = biased - shift;
  const double r = x - n * 0x1.62e42feep-1 - n * 0x1.a39ef35793c76p-33;
  uint64_t bits;
  memcpy(&bits, &biased, sizeof bits);
  bits <<= 52;
  memcpy(scale, &bits, sizeof bits);
  double sum = 1.0 / 6227020800, coefficient = sum;
  UNROLLED
    for (int k = 13; k > 2; k--) sum = sum * r + (coefficient *= k);
  return r + r * r * sum;
}

INLINE double exp_in_range(double x) {
  double scale;
  return (1 + reduced_exponential(x, &scale)) * scale;
}

INLINE double tanh_in_range(double x) {
  double scale;
  const double excess = reduced_exponential(2 * fabs(x), &scale), growth = excess * scale + (scale - 1);
  return copysign(growth / (growth + 2), x);
}

// Of a positive, normal float, to 1e-11, by the series of atanh.
INLINE double log_of_float(float x) {
  uint32_t bits;
  memcpy(&bits, &x, sizeof bits);
  const int32_t exponent = (int32_t)(bits - 0x3f3504f3) >> 23;
  bits -= (uint32_t)exponent << 23;
  memcpy(&x, &bits, sizeof bits);
  const double s = ((double)x - 1) / ((double)x + 1);
  double sum = 2.0 / 13;
  UNROLLED
    for (int k = 11; k > 0; k -= 2) sum = sum * (s * s) + 2.0 / k;
  return exponent * 0.6931471805599453 + s * sum;
}

INLINE double power_of_float(float x, float y) {
  const double logarithm = log_of_float(x) * y;
  return exp_in_range(logarithm < -200 ? -200 : logarithm > 200 ? 200 : logarithm);
}

GUARDED_LOOP(float32_POW, 2, float, float, float, (a >= 0x1p-126f) & (a < INFINITY) & (fabsf(b) < 1024),
             power_of_float(a, b), powf(a, b))

// X(function, operands, formula)
#define DOUBLE_CALLS(X)                  \
  X(NEG, 1, -a)                          \
  X(ABS, 1, fabs(a))                     \
  X(SIGN, 1, a > 0 ? 1 : a < 0 ? -1 : a) \
  X(FLOOR, 1, floor(a))                  \
  X(CEIL, 1, ceil(a))                    \
  X(ROUND, 1, rint(a))                   \
  X(SQRT, 1, sqrt(a))                    \
  X(ADD, 2, a + b)                       \
  X(SUB, 2, a - b)                       \
  X(MUL, 2, (a * b))                     \
  X(DIV, 2, a / b)                       \
  X(MIN, 2, (a < b) | isnan(a) ? a : b)  \
  X(MAX, 2, (a > b) | isnan(a) ? a : b)
#define LIBRARY_CALLS(X) \
  X(LOG, 1, log(a))      \
  X(SIN, 1, sin(a))      \
  X(COS, 1, cos(a))      \
  X(TAN, 1, tan(a))      \
  X(ERF, 1, erf(a))      \
  X(FMOD, 2, fmod(a, b)) \
  X(POW, 2, b == 2 ? a * a : pow(a, b))

#define X(id, arity, formula) PLAIN_LOOP(float64_##id, arity, double, double, formula)
DOUBLE_CALLS(X)
#undef X
#define X(id, arity, formula) SCALAR_LOOP(float64_##id, arity, double, double, formula)
LIBRARY_CALLS(X)
#undef X
GUARDED_LOOP(float64_EXP, 1, double, double, double, fabs(a) < 700, exp_in_range(a), exp(a))
GUARDED_LOOP(float64_SIGMOID, 1, double, double, double, fabs(a) < 700, 1 / (1 + exp_in_range(-a)), 1 / (1 + exp(-a)))
GUARDED_LOOP(float64_TANH, 1, double, double, double, fabs(a) < 350, tanh_in_range(a), tanh(a))

// ---- Casts, as scalar_cast does them ----

INLINE int64_t truncate_to_int64(double x) {
  return isnan(x) ? 0 : x >= 0x1p63 ? INT64_MAX : x <= -0x1p63 ? INT64_MIN : (int64_t)x;
}

#define CAST(name, from, to, guard, fast, exact) GUARDED_LOOP(name, 1, from, from, to, guard, fast, exact)
#define TO_WORDS(name, from, guard, fast, exact)         \
  CAST(name##_to_8, from, uint8_t, guard, fast, exact)   \
  CAST(name##_to_16, from, uint16_t, guard, fast, exact) \
  CAST(name##_to_32, from, uint32_t, guard, fast, exact) \
  CAST(name##_to_64, from, uint64_t, guard, fast, exact)

// Vectors convert between floats and INT32 only.
#define FROM_INTEGER(name, from, value, small)                                   \
  TO_WORDS(name, from, true, value, value)                                       \
  CAST(name##_to_float32, from, float, small, (int32_t)(value), (double)(value)) \
  CAST(name##_to_float64, from, double, small, (int32_t)(value), value)
#define FROM_FLOAT(name, from, small)                           \
  TO_WORDS(name, from, small, (int32_t)a, truncate_to_int64(a)) \
  PLAIN_LOOP(name##_to_bool, 1, from, uint8_t, a != 0)

FROM_INTEGER(flag, uint8_t, a != 0, true)
FROM_INTEGER(int8, int8_t, a, true)
FROM_INTEGER(uint8, uint8_t, a, true)
FROM_INTEGER(int16, int16_t, a, true)
FROM_INTEGER(uint16, uint16_t, a, true)
FROM_INTEGER(int32, int32_t, a, true)
FROM_INTEGER(uint32, uint32_t, a, !(a >> 31))
FROM_INTEGER(int64, int64_t, a, FITS_INT32(a))
FROM_INTEGER(uint64, uint64_t, a, !(a >> 31))
FROM_FLOAT(float32, float, fabsf(a) < 0x1p31f)
FROM_FLOAT(float64, double, fabs(a) < 0x1p31)
PLAIN_LOOP(float32_to_float64, 1, float, double, a)
PLAIN_LOOP(float64_to_float32, 1, double, float, a)

// ---- The table ----

#define ENTRY(name, id) [FN_##id] = name##_##id,
#define WRAPPING_ENTRY(bits, id, ...) ENTRY(word##bits, id)
#define DOUBLE_ENTRY(id, ...) ENTRY(float64, id)
#define COMPARISONS(name) ENTRY(name, LESS) ENTRY(name, LESS_EQUAL)
// clang-format off
#define INTEGER_ENTRIES(name, bits) \
  WRAPPING(WRAPPING_ENTRY, bits) ENTRY(word##bits, SELECT) COMPARISONS(name) ENTRY(name, MIN) ENTRY(name, MAX) \
  ENTRY(name, DIV) ENTRY(name, FMOD) ENTRY(name, SHIFT_RIGHT)
// clang-format on
#define SIGNED(name, bits) INTEGER_ENTRIES(name, bits) ENTRY(name, MOD) ENTRY(name, ABS) ENTRY(name, SIGN)
#define UNSIGNED(name, bits) INTEGER_ENTRIES(name, bits)[FN_MOD] = name##_FMOD,

// A float too large for INT64 may still fit UINT64, so that cast has no primitive.
#define WORD_ENTRIES(name)                                                                       \
  [STOKER_INT8] = name##_to_8, [STOKER_UINT8] = name##_to_8, [STOKER_INT16] = name##_to_16,      \
  [STOKER_UINT16] = name##_to_16, [STOKER_INT32] = name##_to_32, [STOKER_UINT32] = name##_to_32, \
  [STOKER_INT64] = name##_to_64
#define INTEGER_CASTS(name, bits)                                                                  \
  {                                                                                                \
    WORD_ENTRIES(name), [STOKER_UINT64] = name##_to_64, [STOKER_FLOAT32] = name##_to_float32,      \
                        [STOKER_FLOAT64] = name##_to_float64, [STOKER_BOOL] = word##bits##_to_bool \
  }

// clang-format off
const typed_kernels FOR_THIS_ISA(typed) = {
    .calls = {
        [STOKER_BOOL] = {ENTRY(flag, NOT) ENTRY(flag, AND) ENTRY(flag, OR) ENTRY(flag, XOR) ENTRY(flag, EQUAL)
                         [FN_SELECT] = select_bytes, [FN_MIN] = flag_AND, [FN_MAX] = flag_OR},
        [STOKER_INT8] = {SIGNED(int8, 8)},
        [STOKER_INT16] = {SIGNED(int16, 16)},
        [STOKER_INT32] = {SIGNED(int32, 32) ENTRY(int32, POW)},
        [STOKER_INT64] = {SIGNED(int64, 64) ENTRY(int64, POW)},
        [STOKER_UINT8] = {UNSIGNED(uint8, 8)},
        [STOKER_UINT16] = {UNSIGNED(uint16, 16)},
        [STOKER_UINT32] = {UNSIGNED(uint32, 32)},
        [STOKER_UINT64] = {UNSIGNED(uint64, 64)},
        [STOKER_FLOAT32] = {ENTRY(float32, FMOD) ENTRY(float32, POW)},
        [STOKER_FLOAT64] = {COMPARISONS(float64) ENTRY(float64, EQUAL) ENTRY(word64, SELECT) ENTRY(float64, EXP)
                            ENTRY(float64, SIGMOID) ENTRY(float64, TANH) DOUBLE_CALLS(DOUBLE_ENTRY)
                            LIBRARY_CALLS(DOUBLE_ENTRY)}},
    .casts = {
        [STOKER_BOOL] = INTEGER_CASTS(flag, 8),
        [STOKER_INT8] = INTEGER_CASTS(int8, 8),
        [STOKER_INT16] = INTEGER_CASTS(int16, 16),
        [STOKER_INT32] = INTEGER_CASTS(int32, 32),
        [STOKER_INT64] = INTEGER_CASTS(int64, 64),
        [STOKER_UINT8] = INTEGER_CASTS(uint8, 8),
        [STOKER_UINT16] = INTEGER_CASTS(uint16, 16),
        [STOKER_UINT32] = INTEGER_CASTS(uint32, 32),
        [STOKER_UINT64] = INTEGER_CASTS(uint64, 64),
        [STOKER_FLOAT32] = {WORD_ENTRIES(float32), [STOKER_BOOL] = float32_to_bool, [STOKER_FLOAT64] = float32_to_float64},
        [STOKER_FLOAT64] = {WORD_ENTRIES(float64), [STOKER_BOOL] = float64_to_bool, [STOKER_FLOAT32] = float64_to_float32}},
};
// clang-format on
