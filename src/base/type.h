// Element types, and single values of any of them.
#pragma once

#include "stoker.h"

typedef enum type_class { CLASS_NONE, CLASS_FLOAT, CLASS_SIGNED, CLASS_UNSIGNED, CLASS_BOOL } type_class;

type_class type_class_of(stoker_type type);
int type_bits(stoker_type type);
static inline bool type_is_float(stoker_type type) { return type_class_of(type) == CLASS_FLOAT; }
static inline bool type_is_integer(stoker_type type) {
  return type_class_of(type) == CLASS_SIGNED || type_class_of(type) == CLASS_UNSIGNED;
}
static inline int64_t type_size(stoker_type type) { return (int64_t)stoker_type_size(type); }

// The largest finite value of a float type.
double type_largest(stoker_type type);

// One element, widened: floats to `f`, the rest to `i` (`u` is the same bits).
typedef union scalar {
  double f;
  int64_t i;
  uint64_t u;
} scalar;

// `elements` need not be aligned.
scalar scalar_load(stoker_type type, const void *elements, int64_t index);
// Floats round to nearest even, and overflow to infinity, else to NaN, else to the largest value. Integers wrap.
void scalar_store(stoker_type type, void *elements, int64_t index, scalar value);
// A value of `to`. Floats become integers by truncation, saturating at 64 bits and wrapping below; NaN becomes 0.
scalar scalar_cast(stoker_type from, stoker_type to, scalar value);

// NULL if it is no precision.
const char *precision_name(stoker_precision precision);
