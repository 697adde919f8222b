// Defines primitives as plain loops, for the compiler to vectorise.
#pragma once

#include <math.h>

#include "cpu/kernels/vector.h"

// A row is cut into chunks, which need no checks on their length or their memory, and a scalar tail.
enum { CHUNK = 32 };

#ifdef __clang__
#define INDEPENDENT
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

// One operand's way along a row. If it is repeated, it stays at a chunk of copies.
#define OPEN_OPERAND(name, type, k, arity)                                \
  typedef type name##_type __attribute__((aligned(1), may_alias));        \
  type name##_copies[CHUNK];                                              \
  const name##_type *name = row_of(work->in[(k) < (arity) ? (k) : 0], r); \
  const int64_t name##_step = work->repeated >> (k)&1 ? 0 : CHUNK;        \
  if ((k) < (arity) && !name##_step) {                                    \
    for (int i = 0; i < CHUNK; i++) name##_copies[i] = *name;             \
    name = name##_copies;                                                 \
  }

#define LOAD_OPERANDS(arity, first, others)                            \
  const first a = x[i];                                                \
  const others b = (arity) > 1 ? y[i] : 0, c = (arity) > 2 ? z[i] : 0; \
  (void)b, (void)c

// The formulas are in terms of a, which is a `first`, and of b and c. `fast` serves for a chunk where `guard` holds
// throughout, and `exact` elsewhere.
#define GUARDED_LOOP(name, arity, first, others, result, guard, fast, exact)                   \
  static void name(const operation *given) {                                                   \
    typedef result result_type __attribute__((aligned(1), may_alias));                         \
    const operation copy = *given, *work = &copy;                                              \
    for (int64_t r = 0; r < work->rows; r++) {                                                 \
      OPEN_OPERAND(x, first, 0, arity)                                                         \
      OPEN_OPERAND(y, others, 1, arity)                                                        \
      OPEN_OPERAND(z, others, 2, arity)                                                        \
      result_type *out = row_of(work->out, r);                                                 \
      for (int64_t left = work->columns; left > 0; left -= CHUNK, out += CHUNK, x += x_step) { \
        int slow = left < CHUNK;                                                               \
        if (!slow)                                                                             \
          for (int i = 0; i < CHUNK; i++) {                                                    \
            LOAD_OPERANDS(arity, first, others);                                               \
            slow |= ((void)a, !(guard));                                                       \
          }                                                                                    \
        if (__builtin_expect(slow, 0)) {                                                       \
          for (int i = 0; i < MIN(left, CHUNK); i++) {                                         \
            LOAD_OPERANDS(arity, first, others);                                               \
            __asm__ volatile(""); /* keeps this loop small */                                  \
            out[i] = (result)(exact);                                                          \
          }                                                                                    \
        } else {                                                                               \
          INDEPENDENT                                                                          \
          for (int i = 0; i < CHUNK; i++) {                                                    \
            LOAD_OPERANDS(arity, first, others);                                               \
            out[i] = (result)(fast);                                                           \
          }                                                                                    \
        }                                                                                      \
        if ((arity) > 1) y += y_step;                                                          \
        if ((arity) > 2) z += z_step;                                                          \
      }                                                                                        \
    }                                                                                          \
  }

#define PLAIN_LOOP(name, arity, type, result, formula) \
  GUARDED_LOOP(name, arity, type, type, result, true, formula, formula)
// For a formula that cannot be vectorised.
#define SCALAR_LOOP(name, arity, type, result, formula) GUARDED_LOOP(name, arity, type, type, result, false, a, formula)
