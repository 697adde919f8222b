#include "generate/sample.h"

#include <math.h>

#include "onnx/formula.h"

// Each bit of a UINT32 changes about half of the result's.
static value *scramble(graph *g, value *x) {
  static const uint32_t factors[] = {0x85EBCA6B, 0xC2B2AE35};
  for (int i = 0; i < 3; i++) {
    x = ir_binary(g, FN_XOR, x, ir_binary_number(g, FN_SHIFT_RIGHT, x, i == 1 ? 13 : 16));
    if (i < 2) x = multiply(g, x, ir_integer(g, STOKER_UINT32, factors[i]));
  }
  return x;
}

// The highest of some scores with this noise added is a draw from their softmax.
static value *gumbel_noise(graph *g, value *seeds, dim count) {
  value *columns = scramble(g, positions(g, STOKER_UINT32, count, 1, 2));
  value *bits = scramble(g, add(g, scramble(g, ir_cast(g, seeds, STOKER_UINT32)), columns));
  value *uniform =
      times(g, plus(g, ir_cast(g, ir_binary_number(g, FN_SHIFT_RIGHT, bits, 9), STOKER_FLOAT32), 0.5), 0x1p-23);
  return ir_unary(g, FN_NEG, ir_unary(g, FN_LOG, ir_unary(g, FN_NEG, ir_unary(g, FN_LOG, uniform))));
}

static value *rows_if(graph *g, value *x, dim wanted) {
  return ir_slice_axis(g, x, 0, ir_dim(g, 0), dim_mul(dim_of(x, 0), wanted));
}

static value *highest(graph *g, value *scores) { return ir_reduce(g, COMBINE_ARGMAX, scores, AXIS(1)); }

static value *tempered(graph *g, value *logits, const sampler *how) {
  return divide(g, ir_cast(g, logits, STOKER_FLOAT32), how->temperature);
}

static value *draw(graph *g, value *scores, value *seeds) {
  return highest(g, add(g, scores, gumbel_noise(g, seeds, dim_of(scores, 1))));
}

// A candidate stays while those before it have less than top_p of the candidates' probability.
static value *draw_from_best(graph *g, value *logits, value *seeds, const sampler *how) {
  value *best = ir_sort(g, logits, 1, how->candidates, true);
  value *scores = tempered(g, ir_gather(g, logits, AXIS(1), &best), how), *shares = ir_softmax(g, scores, 1, false);
  value *stays = less(g, subtract(g, ir_prefix(g, COMBINE_SUM, shares, 1), shares), how->top_p);
  value *rank = draw(g, ir_select(g, stays, scores, number_like(g, scores, -INFINITY)), seeds);
  return ir_gather(g, best, AXIS(1), &rank);
}

value *choose_tokens(graph *g, value *logits, const sampler *how) {
  const dim *used = how->is_used;
  value *ways[SAMPLING_WAYS];
  ways[TAKE_LIKELIEST] = highest(g, rows_if(g, logits, used[TAKE_LIKELIEST]));
  ways[DRAW_FROM_ALL] =
      draw(g, tempered(g, rows_if(g, logits, used[DRAW_FROM_ALL]), how), rows_if(g, how->seeds, used[DRAW_FROM_ALL]));
  ways[DRAW_FROM_BEST] =
      draw_from_best(g, rows_if(g, logits, used[DRAW_FROM_BEST]), rows_if(g, how->seeds, used[DRAW_FROM_BEST]), how);
  return ir_slice_axis(g, ir_concat(g, ways, SAMPLING_WAYS, 0), 0, ir_dim(g, 0), dim_of(logits, 0));
}
