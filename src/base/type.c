#include "base/type.h"
#include "base/arena.h"

#include <float.h>
#include <math.h>
#include <string.h>

// The encoding of a float narrower than 32 bits.
typedef struct float_format {
  int exponent_bits, mantissa_bits, bias;
  enum {
    FLOAT_IEEE,         // has infinities
    FLOAT_FINITE,       // all ones is NaN
    FLOAT_ONE_ZERO,     // what would be -0 is NaN
    FLOAT_NO_NAN,       // every code is a number
    FLOAT_POWER_OF_TWO  // no sign and no zero; all ones is NaN
  } style;
} float_format;

typedef struct type_facts {
  const char *name;
  type_class class;
  int bits;
  float_format format;
} type_facts;

static const type_facts types[] = {
    [STOKER_BOOL] = {"bool", CLASS_BOOL, 8, {0}},
    [STOKER_INT2] = {"int2", CLASS_SIGNED, 2, {0}},
    [STOKER_INT4] = {"int4", CLASS_SIGNED, 4, {0}},
    [STOKER_INT8] = {"int8", CLASS_SIGNED, 8, {0}},
    [STOKER_INT16] = {"int16", CLASS_SIGNED, 16, {0}},
    [STOKER_INT32] = {"int32", CLASS_SIGNED, 32, {0}},
    [STOKER_INT64] = {"int64", CLASS_SIGNED, 64, {0}},
    [STOKER_UINT2] = {"uint2", CLASS_UNSIGNED, 2, {0}},
    [STOKER_UINT4] = {"uint4", CLASS_UNSIGNED, 4, {0}},
    [STOKER_UINT8] = {"uint8", CLASS_UNSIGNED, 8, {0}},
    [STOKER_UINT16] = {"uint16", CLASS_UNSIGNED, 16, {0}},
    [STOKER_UINT32] = {"uint32", CLASS_UNSIGNED, 32, {0}},
    [STOKER_UINT64] = {"uint64", CLASS_UNSIGNED, 64, {0}},
    [STOKER_FLOAT64] = {"float64", CLASS_FLOAT, 64, {0}},
    [STOKER_FLOAT32] = {"float32", CLASS_FLOAT, 32, {0}},
    [STOKER_FLOAT16] = {"float16", CLASS_FLOAT, 16, {5, 10, 15, FLOAT_IEEE}},
    [STOKER_BFLOAT16] = {"bfloat16", CLASS_FLOAT, 16, {8, 7, 127, FLOAT_IEEE}},
    [STOKER_FLOAT8_E4M3FN] = {"float8_e4m3fn", CLASS_FLOAT, 8, {4, 3, 7, FLOAT_FINITE}},
    [STOKER_FLOAT8_E4M3FNUZ] = {"float8_e4m3fnuz", CLASS_FLOAT, 8, {4, 3, 8, FLOAT_ONE_ZERO}},
    [STOKER_FLOAT8_E5M2] = {"float8_e5m2", CLASS_FLOAT, 8, {5, 2, 15, FLOAT_IEEE}},
    [STOKER_FLOAT8_E5M2FNUZ] = {"float8_e5m2fnuz", CLASS_FLOAT, 8, {5, 2, 16, FLOAT_ONE_ZERO}},
    [STOKER_FLOAT8_E8M0FNU] = {"float8_e8m0fnu", CLASS_FLOAT, 8, {8, 0, 127, FLOAT_POWER_OF_TWO}},
    [STOKER_FLOAT4_E2M1FN] = {"float4_e2m1fn", CLASS_FLOAT, 4, {2, 1, 1, FLOAT_NO_NAN}},
};

static const type_facts *facts(stoker_type type) {
  return &types[(size_t)type < sizeof types / sizeof *types ? type : STOKER_NO_TYPE];
}

const char *stoker_type_name(stoker_type type) { return facts(type)->name; }
size_t stoker_type_size(stoker_type type) { return (size_t)(facts(type)->bits + 7) / 8; }
type_class type_class_of(stoker_type type) { return facts(type)->class; }
int type_bits(stoker_type type) { return facts(type)->bits; }

static uint64_t sign_bit(const float_format *format) { return 1ull << (format->exponent_bits + format->mantissa_bits); }

static uint64_t largest_code(const float_format *format) {
  const uint64_t all_ones = sign_bit(format) - 1;
  if (format->style == FLOAT_IEEE) return all_ones - (1ull << format->mantissa_bits);
  return format->style == FLOAT_FINITE || format->style == FLOAT_POWER_OF_TWO ? all_ones - 1 : all_ones;
}

static double decode(const float_format *format, uint64_t code) {
  const uint64_t sign = sign_bit(format), magnitude = code & (sign - 1), one = 1ull << format->mantissa_bits;
  if (format->style == FLOAT_ONE_ZERO && code == sign) return NAN;
  double value;
  if (magnitude > largest_code(format))
    value = format->style == FLOAT_IEEE && magnitude % one == 0 ? INFINITY : NAN;
  else if (magnitude < one && format->style != FLOAT_POWER_OF_TWO)
    value = ldexp((double)magnitude, 1 - format->bias - format->mantissa_bits);
  else
    value = ldexp((double)(one + magnitude % one), (int)(magnitude / one) - format->bias - format->mantissa_bits);
  return code & sign ? -value : value;
}

// The code of a finite magnitude, as if the exponent had no upper limit.
static uint64_t round_magnitude(const float_format *format, double magnitude) {
  const bool subnormals = format->style != FLOAT_POWER_OF_TWO;
  const int lowest = subnormals - format->bias;
  const int exponent = magnitude < ldexp(1, lowest) ? lowest : ilogb(magnitude);
  const uint64_t steps = (uint64_t)nearbyint(ldexp(magnitude, format->mantissa_bits - exponent));
  return ((uint64_t)(exponent - lowest) << format->mantissa_bits) + steps - (!subnormals && steps);
}

static uint64_t encode(const float_format *format, double value) {
  const uint64_t all_ones = sign_bit(format) - 1, largest = largest_code(format);
  const uint64_t sign = signbit(value) ? sign_bit(format) : 0;
  const uint64_t code = isfinite(value) ? round_magnitude(format, fabs(value)) : UINT64_MAX;
  switch (format->style) {
    case FLOAT_IEEE: return sign | (isnan(value) ? all_ones : code > largest ? largest + 1 : code);
    case FLOAT_FINITE: return sign | (code > largest ? all_ones : code);
    case FLOAT_ONE_ZERO: return code > largest ? sign_bit(format) : code ? sign | code : 0;
    case FLOAT_NO_NAN: return isnan(value) ? sign_bit(format) : sign | (code > largest ? largest : code);
    default: return code > largest || value < 0 ? all_ones : code;
  }
}

double type_largest(stoker_type type) {
  if (type == STOKER_FLOAT64) return DBL_MAX;
  if (type == STOKER_FLOAT32) return FLT_MAX;
  return decode(&facts(type)->format, largest_code(&facts(type)->format));
}

scalar scalar_load(stoker_type type, const void *elements, int64_t index) {
  if (type == STOKER_FLOAT32) {
    float value;
    memcpy(&value, (const char *)elements + index * 4, 4);
    return (scalar){.f = value};
  }
  const type_facts *subject = facts(type);
  scalar raw = {.u = 0};
  memcpy(&raw, (const char *)elements + index * type_size(type), stoker_type_size(type));
  if (subject->bits == 64) return raw;
  const int spare = 64 - subject->bits;
  switch (subject->class) {
    case CLASS_FLOAT: return (scalar){.f = decode(&subject->format, raw.u)};
    case CLASS_SIGNED: return (scalar){.i = (int64_t)(raw.u << spare) >> spare};
    case CLASS_UNSIGNED: return (scalar){.u = raw.u << spare >> spare};
    default: return (scalar){.i = raw.u != 0};
  }
}

void scalar_store(stoker_type type, void *elements, int64_t index, scalar value) {
  if (type == STOKER_FLOAT32) {
    const float narrow = (float)value.f;
    memcpy((char *)elements + index * 4, &narrow, 4);
    return;
  }
  const type_facts *subject = facts(type);
  if (subject->class == CLASS_FLOAT && subject->bits < 64) value.u = encode(&subject->format, value.f);
  if (subject->bits < 8) value.u &= (1u << subject->bits) - 1;
  memcpy((char *)elements + index * type_size(type), &value, stoker_type_size(type));
}

static scalar truncate_float(double value, stoker_type to) {
  if (isnan(value)) return (scalar){.i = 0};
  if (to == STOKER_UINT64 && value >= 0) return (scalar){.u = value >= 0x1p64 ? UINT64_MAX : (uint64_t)value};
  return (scalar){.i = value >= 0x1p63 ? INT64_MAX : value <= -0x1p63 ? INT64_MIN : (int64_t)value};
}

scalar scalar_cast(stoker_type from, stoker_type to, scalar value) {
  if (to == STOKER_BOOL) return (scalar){.i = type_is_float(from) ? value.f != 0 : value.i != 0};
  if (type_is_float(from) && !type_is_float(to)) value = truncate_float(value.f, to);
  if (!type_is_float(from) && type_is_float(to)) value.f = from == STOKER_UINT64 ? (double)value.u : (double)value.i;
  uint64_t element;
  scalar_store(to, &element, 0, value);
  return scalar_load(to, &element, 0);
}

const char *precision_name(stoker_precision precision) {
  static const char *const names[] = {"default", "fp32", "tf32", "fp16", "bf16", "int8", "fp8"};
  return (unsigned)precision < (unsigned)COUNT_OF(names) ? names[precision] : NULL;
}
