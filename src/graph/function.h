// The scalar functions that `map` applies. Each back end implements this one list.
#pragma once

#include "base/type.h"

// X(ID, name, operands). Operands and result share one type, except where noted.
#define SCALAR_FUNCTIONS(X)                                                         \
  X(CAST, cast, 1)       /* to any type, as scalar_cast does */                     \
  X(BITCAST, bitcast, 1) /* to a type of the same size */                           \
  X(NEG, neg, 1)                                                                    \
  X(ABS, abs, 1)                                                                    \
  X(SIGN, sign, 1)                                                                  \
  X(NOT, not, 1) /* logical for bool, else bitwise; so are AND, OR and XOR */       \
  /* From here to GELU_TANH, floats only. */                                        \
  X(FLOOR, floor, 1)                                                                \
  X(CEIL, ceil, 1)                                                                  \
  X(ROUND, round, 1) /* halves to even */                                           \
  X(SQRT, sqrt, 1)                                                                  \
  X(EXP, exp, 1)                                                                    \
  X(LOG, log, 1)                                                                    \
  X(SIN, sin, 1)                                                                    \
  X(COS, cos, 1)                                                                    \
  X(TAN, tan, 1)                                                                    \
  X(ASIN, asin, 1)                                                                  \
  X(ACOS, acos, 1)                                                                  \
  X(ATAN, atan, 1)                                                                  \
  X(SINH, sinh, 1)                                                                  \
  X(COSH, cosh, 1)                                                                  \
  X(TANH, tanh, 1)                                                                  \
  X(ASINH, asinh, 1)                                                                \
  X(ACOSH, acosh, 1)                                                                \
  X(ATANH, atanh, 1)                                                                \
  X(ERF, erf, 1)                                                                    \
  X(SIGMOID, sigmoid, 1)                                                            \
  X(SOFTPLUS, softplus, 1)                                                          \
  X(SILU, silu, 1)                                                                  \
  X(GELU, gelu, 1)                                                                  \
  X(GELU_TANH, gelu_tanh, 1)                                                        \
  X(ADD, add, 2)                                                                    \
  X(SUB, sub, 2)                                                                    \
  X(MUL, mul, 2)                                                                    \
  X(DIV, div, 2)   /* integers round toward zero; x / 0 is 0, as in MOD and FMOD */ \
  X(MOD, mod, 2)   /* takes the divisor's sign */                                   \
  X(FMOD, fmod, 2) /* takes the dividend's sign */                                  \
  X(POW, pow, 2)                                                                    \
  X(MIN, min, 2) /* NaN wins, as in MAX */                                          \
  X(MAX, max, 2)                                                                    \
  X(AND, and, 2)                                                                    \
  X(OR, or, 2)                                                                      \
  X(XOR, xor, 2)                                                                    \
  X(SHIFT_LEFT, shift_left, 2) /* a count outside 0..63 shifts everything out */    \
  X(SHIFT_RIGHT, shift_right, 2)                                                    \
  X(EQUAL, equal, 2) /* these three give bool */                                    \
  X(LESS, less, 2)                                                                  \
  X(LESS_EQUAL, less_equal, 2)                                                      \
  X(SELECT, select, 3) /* a bool, then two of the result's type */

typedef enum function {
#define X(id, name, operands) FN_##id,
  SCALAR_FUNCTIONS(X)
#undef X
      FUNCTION_COUNT
} function;

const char *function_name(function fn);
int function_arity(function fn);
static inline bool function_compares(function fn) { return fn >= FN_EQUAL && fn <= FN_LESS_EQUAL; }
static inline bool function_needs_floats(function fn) { return fn >= FN_FLOOR && fn <= FN_GELU_TANH; }

// The definition of each function. `from` is the type of the last operand, and the result is a value of `to`.
scalar function_apply(function fn, stoker_type from, stoker_type to, const scalar *operands);
