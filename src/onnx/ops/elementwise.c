// Arithmetic, logic and comparisons.
#include <math.h>

#include "onnx/formula.h"

// Before opset 7, `axis` says where the second operand's axes line up with the first's.
static value *second_operand(call *c) {
  value *y = input(c, 1);
  if (c->opset >= 7 || !attribute(c, "axis") || !integer_attribute(c, "broadcast", 0)) return y;
  const int rank = rank_of(input(c, 0)), axis = axis_attribute(c, 0, rank);
  while (axis + rank_of(y) < rank) y = ir_unsqueeze(c->g, y, rank_of(y));
  return y;
}

static value *unary(call *c) { return ir_unary(c->g, c->variant, input(c, 0)); }
static value *binary(call *c) { return ir_binary(c->g, c->variant, input(c, 0), second_operand(c)); }
static value *swapped(call *c) { return ir_binary(c->g, c->variant, second_operand(c), input(c, 0)); }
static value *reciprocal(call *c) { return divide(c->g, number_like(c->g, input(c, 0), 1), input(c, 0)); }
static value *where(call *c) { return ir_select(c->g, input(c, 0), input(c, 1), input(c, 2)); }
static value *is_nan(call *c) { return differs(c->g, widen(c->g, input(c, 0)), widen(c->g, input(c, 0))); }

static value *variadic(call *c) {
  value *result = input(c, 0);
  for (int i = 1; i < c->inputs.count; i++) result = ir_binary(c->g, c->variant, result, input(c, i));
  return result;
}

static value *mean(call *c) { return ir_binary_number(c->g, FN_DIV, variadic(c), c->inputs.count); }

// Early opsets allow integers, on which it is computed as a float.
static value *unary_of_any_number(call *c) {
  value *x = input(c, 0), *real = type_is_float(element_of(x)) ? x : ir_cast(c->g, x, STOKER_FLOAT64);
  return ir_cast(c->g, ir_unary(c->g, c->variant, real), element_of(x));
}

static value *modulo(call *c) {
  return ir_binary(c->g, integer_attribute(c, "fmod", 0) ? FN_FMOD : FN_MOD, input(c, 0), input(c, 1));
}

static value *bit_shift(call *c) {
  const function fn = CHOICE(c, "direction", "LEFT", "RIGHT") ? FN_SHIFT_RIGHT : FN_SHIFT_LEFT;
  return ir_binary(c->g, fn, input(c, 0), input(c, 1));
}

static value *power(call *c) {
  graph *g = c->g;
  value *x = input(c, 0), *y = second_operand(c);
  stoker_type common = element_of(x);
  if (element_of(y) != common)
    common = type_is_float(common)          ? element_of(widen(g, x))
             : type_is_float(element_of(y)) ? STOKER_FLOAT64
                                            : STOKER_INT64;
  return ir_cast(g, ir_binary(g, FN_POW, ir_cast(g, x, common), ir_cast(g, y, common)), element_of(x));
}

static value *is_inf(call *c) {
  graph *g = c->g;
  value *x = widen(g, input(c, 0));
  const bool positive = integer_attribute(c, "detect_positive", 1),
             negative = integer_attribute(c, "detect_negative", 1);
  if (!positive && !negative) return ir_full(g, STOKER_BOOL, shape_of(x), 0);
  return ir_binary_number(g, FN_EQUAL, positive && negative ? ir_unary(g, FN_ABS, x) : x,
                          positive ? INFINITY : -INFINITY);
}

static value *clip(call *c) {
  value *x = input(c, 0);
  for (int i = 1; i <= 2; i++) {
    const char *name = i == 1 ? "min" : "max";
    value *bound = attribute(c, name) ? number_like(c->g, x, float_attribute(c, name, 0)) : scalar_input(c, i);
    if (bound) x = ir_binary(c->g, i == 1 ? FN_MAX : FN_MIN, x, bound);
  }
  return x;
}

static const operator_entry entries[] = {
    {"Abs", unary, FN_ABS},
    {"Acos", unary, FN_ACOS},
    {"Acosh", unary, FN_ACOSH},
    {"Add", binary, FN_ADD},
    {"And", binary, FN_AND},
    {"Asin", unary, FN_ASIN},
    {"Asinh", unary, FN_ASINH},
    {"Atan", unary, FN_ATAN},
    {"Atanh", unary, FN_ATANH},
    {"BitShift", bit_shift, 0},
    {"BitwiseAnd", binary, FN_AND},
    {"BitwiseNot", unary, FN_NOT},
    {"BitwiseOr", binary, FN_OR},
    {"BitwiseXor", binary, FN_XOR},
    {"Ceil", unary, FN_CEIL},
    {"Clip", clip, 0},
    {"Cos", unary, FN_COS},
    {"Cosh", unary, FN_COSH},
    {"Div", binary, FN_DIV},
    {"Equal", binary, FN_EQUAL},
    {"Erf", unary_of_any_number, FN_ERF},
    {"Exp", unary, FN_EXP},
    {"Floor", unary, FN_FLOOR},
    {"Greater", swapped, FN_LESS},
    {"GreaterOrEqual", swapped, FN_LESS_EQUAL},
    {"IsInf", is_inf, 0},
    {"IsNaN", is_nan, 0},
    {"Less", binary, FN_LESS},
    {"LessOrEqual", binary, FN_LESS_EQUAL},
    {"Log", unary, FN_LOG},
    {"Max", variadic, FN_MAX},
    {"Mean", mean, FN_ADD},
    {"Min", variadic, FN_MIN},
    {"Mod", modulo, 0},
    {"Mul", binary, FN_MUL},
    {"Neg", unary, FN_NEG},
    {"Not", unary, FN_NOT},
    {"Or", binary, FN_OR},
    {"Pow", power, 0},
    {"Reciprocal", reciprocal, 0},
    {"Round", unary, FN_ROUND},
    {"Sigmoid", unary, FN_SIGMOID},
    {"Sign", unary, FN_SIGN},
    {"Sin", unary, FN_SIN},
    {"Sinh", unary, FN_SINH},
    {"Softplus", unary, FN_SOFTPLUS},
    {"Sqrt", unary, FN_SQRT},
    {"Sub", binary, FN_SUB},
    {"Sum", variadic, FN_ADD},
    {"Tan", unary, FN_TAN},
    {"Tanh", unary, FN_TANH},
    {"Where", where, 0},
    {"Xor", binary, FN_XOR},
};
OPERATOR_FAMILY(elementwise, "", entries);
