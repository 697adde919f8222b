// What the attention routines share.
#pragma once

#include "cuda/codegen/routine.h"

// The static size of a query or key (operands 0 and 1), or of a value (operand 2).
static inline int64_t head_size(const stage *work, int operand) {
  return work->operands.items[operand].space.dims[3]->value;
}
static inline dim key_count(const stage *work) { return work->operands.items[1].space.dims[2]; }
// NULL if it is not given.
static inline const expression *attention_extra_of(const stage *work, attention_extra extra) {
  const int operand = attention_operand(&work->as.attention, extra);
  return operand ? &work->operands.items[operand] : NULL;
}
// Whether some keys may be out of a query's sight, whatever the mask says.
static inline bool has_limited_sight(const stage *work) {
  return work->as.attention.behind || work->as.attention.ahead || attention_extra_of(work, ATTENTION_LENGTHS);
}

// The type in which tensor cores can read the stage's queries, keys and values, or STOKER_NO_TYPE.
stoker_type attention_type(const plan *plan, const stage *work);
// Defines what sight.cuh needs, and SCALE, CAP, MASKED, and Mask, which yields up to `mask_width` scores at a time.
void define_attention_rule(writer *w, const stage *work, int mask_width);
// Defines that, and HeadElement, QUERIES, KEYS, DEPTH, VALUE_DEPTH and the epilogue Attended, of up to `most_width`.
void define_attention(writer *w, const stage *work, int most_width);
// Defines `key_at` and `value_at`, which take a key head and a key.
void define_cache_addresses(writer *w, const stage *work);
// For a proposal. The tuner's made-up lengths would hide most of the work.
kernel *propose_attention_kernel(const site *site, kernel_list *proposals, int routine, const char *name);
// For kernel.load, given how many tiles of queries there are.
dim attention_load(const writer *w, dim query_tiles, int key_tile);
