// Changes of element type.
#include "onnx/formula.h"

// FLOAT8_E8M0FNU holds powers of two, whose codes are FP32's exponent field.
static value *to_power_of_two(call *c, value *x, bool saturate) {
  graph *g = c->g;
  static const int64_t carries[] = {0x7fffff, 0, 0x400000};
  const int64_t carry = carries[CHOICE(c, "round_mode", "up", "down", "nearest")];
  x = ir_unary(g, FN_ABS, ir_cast(g, x, STOKER_FLOAT32));
  value *bits = ir_bitcast(g, x, STOKER_UINT32);
  value *code = ir_binary_number(g, FN_SHIFT_RIGHT, plus(g, bits, (double)carry), 23);
  code = ir_binary_number(g, FN_MIN, code, saturate ? 254 : 255);
  code = ir_select(g, equal(g, x, x), code, number_like(g, code, 255));
  return ir_bitcast(g, ir_cast(g, code, STOKER_UINT8), STOKER_FLOAT8_E8M0FNU);
}

static value *convert(call *c, stoker_type to) {
  graph *g = c->g;
  value *x = input(c, 0);
  const bool saturate = integer_attribute(c, "saturate", 1);
  if (element_of(x) == to) return x;
  if (to == STOKER_FLOAT8_E8M0FNU) return to_power_of_two(c, x, saturate);
  if (saturate && type_is_float(to) && type_bits(to) == 8) {
    if (element_of(x) != STOKER_FLOAT64) x = ir_cast(g, x, STOKER_FLOAT32);
    x = clamp(g, x, -type_largest(to), type_largest(to));
  }
  return ir_cast(g, x, to);
}

static value *cast(call *c) { return convert(c, type_attribute(c, "to", STOKER_NO_TYPE)); }
static value *cast_like(call *c) { return convert(c, element_of(input(c, 1))); }
static value *bit_cast(call *c) { return ir_bitcast(c->g, input(c, 0), type_attribute(c, "to", STOKER_NO_TYPE)); }

static const operator_entry entries[] = {
    {"BitCast", bit_cast, 0},
    {"Cast", cast, 0},
    {"CastLike", cast_like, 0},
};
OPERATOR_FAMILY(cast, "", entries);
