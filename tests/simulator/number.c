// Conversions between the floating-point formats and double, which holds all their values.
#include <math.h>

#include "machine.h"

typedef struct {
  int exponent_bits, fraction_bits;
  uint32_t largest;  // the code of the largest finite value
} format;
static const format formats[] = {[HALF] = {5, 10, 0x7BFF},      [BFLOAT] = {8, 7, 0x7F7F}, [TF32] = {8, 10, 0x3FBFF},
                                 [FLOAT] = {8, 23, 0x7F7FFFFF}, [E4M3] = {4, 3, 0x7E},     [E5M2] = {5, 2, 0x7B}};

typedef union {
  double value;
  uint64_t bits;
} double_bits;

static double widen_small(uint64_t bits, number_kind kind) {
  const format f = formats[kind];
  const int width = f.exponent_bits + f.fraction_bits, bias = (1 << (f.exponent_bits - 1)) - 1;
  const uint32_t code = bits & low_bits(width), exponent = code >> f.fraction_bits;
  const uint32_t fraction = (code & low_bits(f.fraction_bits)) | (exponent != 0) << f.fraction_bits;
  double magnitude = ldexp(fraction, (exponent ? (int)exponent : 1) - bias - f.fraction_bits);
  if (code > f.largest) magnitude = code == f.largest + 1 && kind != E4M3 ? INFINITY : NAN;
  return bits >> width & 1 ? -magnitude : magnitude;
}

const float *half_table(void) {
  static float table[1 << 16];
  if (table[1] == 0)
    for (int i = 0; i < COUNT(table); i++) table[i] = (float)widen_small(i, HALF);
  return table;
}

double widen(uint64_t bits, number_kind kind) {
  switch (kind) {
    case DOUBLE: return (double_bits){.bits = bits}.value;
    case FLOAT: return as_float(bits);
    case TF32: return as_float(bits & ~0x1FFFu);
    case BFLOAT: return as_float(bits << 16);
    case HALF: return half_table()[bits & 0xFFFF];
    default: return widen_small(bits, kind);
  }
}

uint64_t narrow(double value, number_kind kind, rounding mode, bool finite) {
  const uint64_t bits = (double_bits){value}.bits;
  if (kind == DOUBLE) return bits;
  const format f = formats[kind];
  const int width = f.exponent_bits + f.fraction_bits, padding = kind == TF32 ? 13 : 0;
  if (isnan(value)) return low_bits(width) << padding;

  const uint64_t negative = bits >> 63;
  const bool outward = mode == (negative ? DOWN : UP), nearest = mode == NEAREST || mode == NEAREST_AWAY;
  const int exponent = (int)(bits >> 52 & 0x7FF) - 1023 + (1 << (f.exponent_bits - 1)) - 1;
  const uint64_t fraction = value == 0 ? 0 : (bits & low_bits(52)) | 1ull << 52;
  int shift = 52 - f.fraction_bits + (exponent < 1 ? 1 - exponent : 0);
  if (shift > 60) shift = 60;
  const uint64_t rest = fraction & low_bits(shift), half = 1ull << (shift - 1);
  uint64_t code = (fraction >> shift) + ((uint64_t)(exponent < 1 ? 0 : exponent - 1) << f.fraction_bits);
  code += nearest ? rest > half || (rest == half && (mode == NEAREST_AWAY || code & 1)) : outward && rest;
  if (code > f.largest) code = f.largest + (!finite && (nearest || outward || isinf(value)));
  return (negative << width | code) << padding;
}
