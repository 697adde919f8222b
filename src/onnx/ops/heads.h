// The steps that ONNX's attention operators and ONNX Runtime's share.
#pragma once

#include "onnx/formula.h"

// From [batch, tokens, heads * size] to [batch, heads, tokens, size], and back.
static inline value *to_heads(graph *g, value *x, dim heads) {
  ir_require_rank(x, 3, "a query, key or value");
  return ir_move_axis(g, split_axis(g, x, 2, heads), 2, 1);
}

static inline value *from_heads(graph *g, value *x) { return merge_axes(g, ir_move_axis(g, x, 1, 2), 2, 4); }

// The tokens of a cache, which may be NULL, and then those of x. Both are in heads.
static inline value *after_past(graph *g, value *past, value *x) {
  if (past) ir_require_rank(past, 4, "a cache");
  return past ? ir_concat(g, (value *[]){past, x}, 2, 2) : x;
}
