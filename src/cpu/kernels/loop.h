// Defines a primitive as a plain loop, for the compiler to vectorise. Its inputs may be unaligned.
#pragma once

#include <math.h>
#include <string.h>

#include "cpu/kernels/kernels.h"

// `formula` is in terms of a, and perhaps b.
#define LOOP_PRIMITIVE(name, from, to, formula)                       \
  static void name(void *out, const void *const *in, int64_t count) { \
    const char *x = in[0], *y = in[1];                                \
    for (int64_t i = 0; i < count; i++) {                             \
      from a, b;                                                      \
      memcpy(&a, x + i * (int64_t)sizeof a, sizeof a);                \
      memcpy(&b, y + i * (int64_t)sizeof b, sizeof b);                \
      ((to *)out)[i] = (to)(formula);                                 \
    }                                                                 \
  }

// As scalar_cast does it.
static inline int64_t truncate_to_int64(double x) {
  return x != x ? 0 : x >= 0x1p63 ? INT64_MAX : x <= -0x1p63 ? INT64_MIN : (int64_t)x;
}

// X(lane, function, operand type, result type, formula)
#define ARITHMETIC(X, lane, type, wrapping)                   \
  X(lane, ADD, wrapping, wrapping, a + b)                     \
  X(lane, SUB, wrapping, wrapping, a - b)                     \
  X(lane, MUL, wrapping, wrapping, (a * b))                   \
  X(lane, NEG, wrapping, wrapping, -a)                        \
  X(lane, MIN, type, type, a < b || isnan((double)a) ? a : b) \
  X(lane, MAX, type, type, a > b || isnan((double)a) ? a : b) \
  X(lane, EQUAL, type, int32_t, a == b)                       \
  X(lane, LESS, type, int32_t, a < b)                         \
  X(lane, LESS_EQUAL, type, int32_t, a <= b)
