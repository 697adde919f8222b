// Arithmetic on sizes.
#pragma once

#include "base/error.h"

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

static inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }
static inline int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }

static inline _Noreturn void fail_too_large(void) {
  fail(STOKER_UNSUPPORTED, "Check the model's dimensions and the inputs' shapes.", "a size does not fit in 64 bits");
}

// These fail rather than overflow.
static inline int64_t size_add(int64_t a, int64_t b) {
  int64_t sum;
  if (__builtin_add_overflow(a, b, &sum)) fail_too_large();
  return sum;
}

static inline int64_t size_mul(int64_t a, int64_t b) {
  int64_t product;
  if (__builtin_mul_overflow(a, b, &product)) fail_too_large();
  return product;
}

static inline int64_t size_product(const int64_t *sizes, int count) {
  int64_t product = 1;
  for (int i = 0; i < count; i++) product = size_mul(product, sizes[i]);
  return product;
}
