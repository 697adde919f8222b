// What the two tensor-core attention routines share.
#pragma once

#include "cuda/codegen/routine.h"

// The static size of a query or key (operands 0 and 1), or of a value (operand 2).
static inline int64_t head_size(const stage *work, int operand) {
  return work->operands.items[operand].space.dims[3]->value;
}
static inline dim key_count(const stage *work) { return work->operands.items[1].space.dims[2]; }

// The type in which tensor cores can read the stage's queries, keys and values, or STOKER_NO_TYPE.
stoker_type attention_type(const plan *plan, const stage *work);
// Defines HeadElement, QUERIES, KEYS, DEPTH, VALUE_DEPTH, SCALE, MASKED, Mask, and the epilogue Attended.
void define_attention(writer *w, const stage *work);
