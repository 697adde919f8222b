// Folding weights. The reference evaluator takes a position at a time, which is too slow for millions of them, so the
// commonest ops are done here by rows, on several threads, reading their operands in place.
#pragma once

#include "graph/recipe.h"

// Whether bulk_compute() can do an op whose first operand and result have these types.
bool bulk_applies(op op, const attributes *as, stoker_type operand, stoker_type result);
// These fill `result`. With 0 threads, they take as many as the process may use. The operand of an INT32 sum may be
// given as the bytes that it was cast from.
void bulk_compute(op op, const attributes *as, const strided *operands, int count, const tensor *result, int threads);
void bulk_copy(const strided *from, const tensor *result, int threads);
void bulk_move(const strided *to, const strided *from, int threads);
void bulk_clear(const tensor *result, int threads);

// Of a tensor of floats.
magnitudes bulk_magnitudes(const tensor *x, int threads);
magnitudes magnitudes_join(magnitudes a, magnitudes b);
