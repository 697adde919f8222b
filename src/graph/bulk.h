// Folding weights. The reference evaluator takes a position at a time, which is too slow for millions of them, so the
// commonest ops are done here by rows, reading their operands in place through transposes, broadcasts and slices.
#pragma once

#include "graph/graph.h"
#include "graph/reference.h"

// The value whose elements `x` only rearranges in such a way; x itself where there is none.
value *bulk_source(value *x);
// Whether bulk_compute() can do x's op.
bool bulk_applies(const value *x);
// Fills `result` with x's elements. The bulk_source() of each operand has its data.
void bulk_compute(value *x, const tensor *result);
