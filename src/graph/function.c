#include "graph/function.h"

#include <math.h>

#include "base/error.h"

static const struct {
  const char *name;
  int arity;
} functions[] = {
#define X(id, name, operands) {#name, operands},
    SCALAR_FUNCTIONS(X)
#undef X
};

const char *function_name(function fn) { return functions[fn].name; }
int function_arity(function fn) { return functions[fn].arity; }

static double floored_remainder(double x, double y) {
  const double rest = fmod(x, y);
  return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

static double apply_float(function fn, double x, double y) {
  const double root_half = 0.70710678118654752, root_two_over_pi = 0.79788456080286536;
  switch (fn) {
    case FN_NEG: return -x;
    case FN_ABS: return fabs(x);
    case FN_SIGN: return x > 0 ? 1 : x < 0 ? -1 : x;
    case FN_FLOOR: return floor(x);
    case FN_CEIL: return ceil(x);
    case FN_ROUND: return nearbyint(x);
    case FN_SQRT: return sqrt(x);
    case FN_EXP: return exp(x);
    case FN_LOG: return log(x);
    case FN_SIN: return sin(x);
    case FN_COS: return cos(x);
    case FN_TAN: return tan(x);
    case FN_ASIN: return asin(x);
    case FN_ACOS: return acos(x);
    case FN_ATAN: return atan(x);
    case FN_SINH: return sinh(x);
    case FN_COSH: return cosh(x);
    case FN_TANH: return tanh(x);
    case FN_ASINH: return asinh(x);
    case FN_ACOSH: return acosh(x);
    case FN_ATANH: return atanh(x);
    case FN_ERF: return erf(x);
    case FN_SIGMOID: return 1 / (1 + exp(-x));
    case FN_SOFTPLUS: return fmax(x, 0) + log1p(exp(-fabs(x)));
    case FN_SILU: return x / (1 + exp(-x));
    case FN_GELU: return 0.5 * x * erfc(-x * root_half);
    case FN_GELU_TANH: return 0.5 * x * (1 + tanh(root_two_over_pi * (x + 0.044715 * x * x * x)));
    case FN_ADD: return x + y;
    case FN_SUB: return x - y;
    case FN_MUL: return x * y;
    case FN_DIV: return x / y;
    case FN_MOD: return floored_remainder(x, y);
    case FN_FMOD: return fmod(x, y);
    case FN_POW: return pow(x, y);
    case FN_MIN: return x < y || isnan(x) ? x : y;
    case FN_MAX: return x > y || isnan(x) ? x : y;
    default: UNREACHABLE();
  }
}

static uint64_t integer_power(scalar base, scalar exponent, bool is_signed) {
  if (is_signed && exponent.i < 0 && base.i != 1 && base.i != -1) return 0;
  uint64_t power = 1;
  for (; exponent.u; exponent.u >>= 1, base.u *= base.u)
    if (exponent.u & 1) power *= base.u;
  return power;
}

static uint64_t integer_divide(function fn, scalar x, scalar y, bool is_signed) {
  if (!y.u) return 0;
  if (!is_signed) return fn == FN_DIV ? x.u / y.u : x.u % y.u;
  if (y.i == -1) return fn == FN_DIV ? 0 - x.u : 0;
  if (fn == FN_DIV) return (uint64_t)(x.i / y.i);
  const int64_t rest = x.i % y.i;
  return (uint64_t)(fn == FN_MOD && rest && (rest < 0) != (y.i < 0) ? rest + y.i : rest);
}

static uint64_t apply_integer(function fn, stoker_type type, scalar x, scalar y) {
  const bool is_signed = type_class_of(type) == CLASS_SIGNED, negative = is_signed && x.i < 0;
  const bool less = is_signed ? x.i < y.i : x.u < y.u;
  switch (fn) {
    case FN_NEG: return 0 - x.u;
    case FN_ABS: return negative ? 0 - x.u : x.u;
    case FN_SIGN: return negative ? UINT64_MAX : x.u != 0;
    case FN_NOT: return type == STOKER_BOOL ? !x.u : ~x.u;
    case FN_ADD: return x.u + y.u;
    case FN_SUB: return x.u - y.u;
    case FN_MUL: return x.u * y.u;
    case FN_DIV:
    case FN_MOD:
    case FN_FMOD: return integer_divide(fn, x, y, is_signed);
    case FN_POW: return integer_power(x, y, is_signed);
    case FN_MIN: return less ? x.u : y.u;
    case FN_MAX: return less ? y.u : x.u;
    case FN_AND: return x.u & y.u;
    case FN_OR: return x.u | y.u;
    case FN_XOR: return x.u ^ y.u;
    case FN_SHIFT_LEFT: return y.u < 64 ? x.u << y.u : 0;
    case FN_SHIFT_RIGHT: return negative ? (uint64_t)(x.i >> (y.u < 64 ? y.u : 63)) : y.u < 64 ? x.u >> y.u : 0;
    case FN_EQUAL: return x.u == y.u;
    case FN_LESS: return less;
    case FN_LESS_EQUAL: return less || x.u == y.u;
    default: UNREACHABLE();
  }
}

scalar function_apply(function fn, stoker_type from, stoker_type to, const scalar *operands) {
  const scalar x = operands[0], y = operands[function_arity(fn) > 1];
  if (fn == FN_CAST) return scalar_cast(from, to, x);
  if (fn == FN_SELECT) return operands[x.i ? 1 : 2];
  if (fn == FN_BITCAST) {
    uint64_t bits;
    scalar_store(from, &bits, 0, x);
    return scalar_load(to, &bits, 0);
  }
  if (!type_is_float(from)) return scalar_cast(from, to, (scalar){.u = apply_integer(fn, from, x, y)});
  if (function_compares(fn)) return (scalar){.i = fn == FN_EQUAL ? x.f == y.f : fn == FN_LESS ? x.f < y.f : x.f <= y.f};
  return scalar_cast(from, to, (scalar){.f = apply_float(fn, x.f, y.f)});
}
