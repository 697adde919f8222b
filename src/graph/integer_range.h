// Symbolic bounds on the elements of integer and bool tensors.
#pragma once

#include "graph/graph.h"

// Both ends are included. Both are NULL where nothing is known.
typedef struct integer_range {
  dim low, high;
} integer_range;

static inline bool range_is(integer_range range, int64_t value) {
  return range.low && dim_is(range.low, value) && dim_is(range.high, value);
}

// Of a node's result, given those of its first three inputs. It takes no arithmetic to wrap.
integer_range infer_range(module *owner, const node *maker, const integer_range *inputs);
