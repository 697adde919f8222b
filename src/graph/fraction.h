// Exporters compute sizes in floats, as in floor(height * 1.5). Following such arithmetic as exact fractions lets the
// result be a dimension again, so that no run has to read it back from the device.
#pragma once

#include "graph/graph.h"

// Dimensions are followed through tensors up to this size.
enum { SMALL_TENSOR = 64 };
bool value_is_small(const value *x);

typedef struct fraction {
  dim numerator;    // NULL where the element is not known
  dim denominator;  // never negative
} fraction;

// Fills in one for each element of a small value.
void value_fractions(module *module, value *x, fraction *elements);
// Rounded toward zero; NULL where it is not known.
dim fraction_truncated(fraction x);
// Whether it is a known constant that a float holds exactly, and which.
bool fraction_is_constant(fraction x, double *number);
