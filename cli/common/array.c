#include "common/array.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/process.h"

// ---- Shapes ----

shape parse_shape(const flag *flag, const char *text) {
  const char *inner = trimmed(text);
  size_t length = strlen(inner);
  bool bracketed = length >= 2 && strchr("([", inner[0]) && strchr(")]", inner[length - 1]);
  if (bracketed) inner = format("%.*s", (int)length - 2, inner + 1);
  if (!strcmp(inner, "scalar") || (bracketed && !*inner)) return (shape){0, NEW(int64_t)};
  strings pieces = split(inner, "xX,");
  if (bracketed && pieces.count == 2 && !*pieces.items[1]) pieces.count--;  // Python's (3,)
  int64_t *dims = NEW_ARRAY(int64_t, pieces.count);
  for (size_t i = 0; i < pieces.count; i++) {
    const char *digits = trimmed(pieces.items[i]);
    size_t count = strspn(digits, "0123456789");
    if (!count || count > 18 || digits[count]) reject_value(flag, text, "a shape, such as 1x3x224x224");
    dims[i] = strtoll(digits, NULL, 10);
  }
  return (shape){(int)pieces.count, dims};
}

const char *describe_shape(shape shape) {
  strings dims = {0};
  for (int i = 0; i < shape.rank; i++) {
    APPEND(dims.items, dims.count, shape.dims[i] < 0 ? "?" : format("%" PRId64, shape.dims[i]));
  }
  return shape.rank < 0 ? "any shape" : shape.rank ? join(dims, "x") : "scalar";
}

json *shape_as_json(shape shape) {
  json *dims = json_array();
  for (int i = 0; i < shape.rank; i++) json_append(dims, json_integer(shape.dims[i]));
  return dims;
}

shape shape_from_json(const json *dims) {
  int64_t *numbers = NEW_ARRAY(int64_t, dims->count);
  int rank = 0;
  JSON_EACH(dim, dims) numbers[rank++] = strtoll(dim->text, NULL, 10);
  return (shape){rank, numbers};
}

shape copy_shape(shape original) {
  int64_t *dims = NEW_ARRAY(int64_t, original.rank);
  for (int i = 0; i < original.rank; i++) dims[i] = original.dims[i];
  return (shape){original.rank, dims};
}

size_t element_count(shape shape) {
  size_t count = 1;
  for (int i = 0; i < shape.rank; i++) {
    if (__builtin_mul_overflow(count, shape.dims[i], &count)) count = SIZE_MAX;
  }
  return count;
}

// ---- Types ----

typedef struct type_facts {
  const char *alias;
  int integer_bits;
  bool is_signed;
  int fraction_bits;  // of a float
} type_facts;

static const type_facts facts[STOKER_INT2 + 1] = {
    [STOKER_FLOAT16] = {"fp16", .fraction_bits = 10},
    [STOKER_BFLOAT16] = {"bf16", .fraction_bits = 7},
    [STOKER_FLOAT32] = {"fp32", .fraction_bits = 23},
    [STOKER_FLOAT64] = {"fp64", .fraction_bits = 52},
    [STOKER_BOOL] = {.integer_bits = 1},
    [STOKER_UINT2] = {.integer_bits = 2},
    [STOKER_UINT4] = {.integer_bits = 4},
    [STOKER_UINT8] = {.integer_bits = 8},
    [STOKER_UINT16] = {.integer_bits = 16},
    [STOKER_UINT32] = {.integer_bits = 32},
    [STOKER_UINT64] = {.integer_bits = 64},
    [STOKER_INT2] = {.integer_bits = 2, .is_signed = true},
    [STOKER_INT4] = {.integer_bits = 4, .is_signed = true},
    [STOKER_INT8] = {.integer_bits = 8, .is_signed = true},
    [STOKER_INT16] = {.integer_bits = 16, .is_signed = true},
    [STOKER_INT32] = {.integer_bits = 32, .is_signed = true},
    [STOKER_INT64] = {.integer_bits = 64, .is_signed = true},
};

stoker_type parse_type(const flag *flag, const char *text) {
  const char *names[COUNT_OF(facts)];
  for (stoker_type type = 0; type < COUNT_OF(facts); type++) {
    if (facts[type].alias && !strcmp(text, facts[type].alias)) return type;
    names[type] = stoker_type_size(type) ? stoker_type_name(type) : NULL;
  }
  return (stoker_type)parse_choice(flag, text, names, COUNT_OF(names));
}

bool is_integer_type(stoker_type type) { return type < COUNT_OF(facts) && facts[type].integer_bits; }
bool is_wide_float_type(stoker_type type) { return type < COUNT_OF(facts) && facts[type].fraction_bits; }
bool is_opaque_type(stoker_type type) { return !is_integer_type(type) && !is_wide_float_type(type); }

// ---- Elements ----

array new_array(stoker_type type, shape shape) {
  size_t count = element_count(shape);
  return (array){type, shape, count, allocate(count, stoker_type_size(type))};
}

size_t array_bytes(array array) { return array.count * stoker_type_size(array.type); }

stoker_tensor array_as_tensor(array array) {
  return (stoker_tensor){.data = array.data, .type = array.type, .rank = array.shape.rank, .shape = array.shape.dims};
}

// An integer, extended to 64 bits, or the encoding of a float. The host is little-endian.
static uint64_t get_bits(array array, size_t index) {
  size_t size = stoker_type_size(array.type);
  uint64_t bits = 0;
  memcpy(&bits, (const char *)array.data + index * size, size);
  int unused = 64 - facts[array.type].integer_bits;
  return facts[array.type].is_signed ? (uint64_t)((int64_t)(bits << unused) >> unused) : bits;
}

static void set_bits(array array, size_t index, uint64_t bits) {
  size_t size = stoker_type_size(array.type);
  if (is_integer_type(array.type)) bits &= UINT64_MAX >> (64 - facts[array.type].integer_bits);
  memcpy((char *)array.data + index * size, &bits, size);
}

// The two 16-bit formats differ only in where the exponent ends.
static int exponent_bias(int fraction_bits) { return (1 << (14 - fraction_bits)) - 1; }

static double decode_16_bits(uint64_t bits, int fraction_bits) {
  int bias = exponent_bias(fraction_bits), exponent = (int)(bits & 0x7FFF) >> fraction_bits;
  double fraction = ldexp((double)(bits & ((1U << fraction_bits) - 1)), -fraction_bits);
  double size = exponent ? ldexp(1 + fraction, exponent - bias) : ldexp(fraction, 1 - bias);
  if (exponent == 2 * bias + 1) size = fraction ? NAN : INFINITY;
  return bits & 0x8000 ? -size : size;
}

static uint64_t encode_16_bits(double value, int fraction_bits) {
  int bias = exponent_bias(fraction_bits);
  uint64_t sign = signbit(value) ? 0x8000 : 0, infinity = (uint64_t)(2 * bias + 1) << fraction_bits;
  if (isnan(value)) return 0x7FFF;
  if (fabs(value) >= ldexp(1, bias + 1)) return sign | infinity;
  int exponent = fabs(value) < ldexp(1, 1 - bias) ? 1 - bias : ilogb(value);
  // The leading one, and any carry from rounding, add to the exponent field.
  uint64_t significand = (uint64_t)nearbyint(ldexp(fabs(value), fraction_bits - exponent));
  return sign | (((uint64_t)(exponent + bias - 1) << fraction_bits) + significand);
}

double get_element(array array, size_t index) {
  if (array.type == STOKER_FLOAT32) return ((const float *)array.data)[index];
  if (array.type == STOKER_FLOAT64) return ((const double *)array.data)[index];
  uint64_t bits = get_bits(array, index);
  if (!is_integer_type(array.type)) return decode_16_bits(bits, facts[array.type].fraction_bits);
  return facts[array.type].is_signed ? (double)(int64_t)bits : (double)bits;
}

void set_element(array array, size_t index, double value) {
  if (array.type == STOKER_FLOAT32) {
    ((float *)array.data)[index] = (float)value;
  } else if (array.type == STOKER_FLOAT64) {
    ((double *)array.data)[index] = value;
  } else if (is_integer_type(array.type)) {
    set_bits(array, index, (uint64_t)llrint(value));
  } else {
    set_bits(array, index, encode_16_bits(value, facts[array.type].fraction_bits));
  }
}

json *element_as_json(array array, size_t index) {
  if (!is_integer_type(array.type)) return json_number(get_element(array, index));
  uint64_t bits = get_bits(array, index);
  json *number = json_integer((int64_t)bits);
  if (!facts[array.type].is_signed) number->text = format("%" PRIu64, bits);
  return number;
}

bool convert_array(array *source, stoker_type type) {
  bool integers = is_integer_type(source->type) && is_integer_type(type);
  if (!integers && !(is_wide_float_type(source->type) && is_wide_float_type(type))) return false;
  array result = new_array(type, source->shape);
  for (size_t i = 0; i < result.count; i++) {
    double value = get_element(*source, i);
    if (integers) {
      set_bits(result, i, get_bits(*source, i));
      if (get_element(result, i) != value) return false;
    } else {
      set_element(result, i, value);
      if (isfinite(value) && !isfinite(get_element(result, i))) return false;
    }
  }
  *source = result;
  return true;
}

array made_up_array(stoker_type type, shape shape) {
  static uint64_t state = 1;
  array result = new_array(type, shape);
  for (size_t i = 0; i < result.count && !is_opaque_type(type); i++) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    set_element(result, i, is_integer_type(type) ? 1 : (double)(state >> 40) * 0x1p-23 - 1);
  }
  return result;
}
