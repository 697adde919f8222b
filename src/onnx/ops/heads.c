#include "onnx/ops/heads.h"

#include <math.h>

#include "onnx/compose.h"

value *to_heads(graph *g, value *x, dim heads) {
  ir_require_rank(x, 3, "a query, key or value");
  return ir_move_axis(g, split_axis(g, x, 2, heads), 2, 1);
}

value *from_heads(graph *g, value *x) { return merge_axes(g, ir_move_axis(g, x, 1, 2), 2, 4); }

value *after_past(graph *g, value *past, value *x) {
  if (past) ir_require_rank(past, 4, "a cache");
  return past ? ir_concat(g, (value *[]){past, x}, 2, 2) : x;
}

value *share_heads(graph *g, value *x, const value *q) {
  const dim group = dim_div(dim_of(q, 1), dim_of(x, 1));
  ir_require_equal(g, dim_of(q, 1), dim_mul(group, dim_of(x, 1)), "the number of query heads, which groups share,");
  return dim_is(dim_of(x, 1), 1) ? x : repeat_elements(g, x, 1, group);
}

value *by_sequence(graph *g, value *x) { return ir_along(g, ir_cast(g, x, STOKER_INT64), 0, 4); }

value *rotate(const call *c, value *x, value *position, value *cosines, value *sines, bool interleaved) {
  ir_require_rank(cosines, 2, "the table of cosines");
  if (!dim_is_constant(dim_of(cosines, 1))) specialise_on_shape(c->importer, cosines);
  const attribute_list settings = with_integer(c, NO_SETTINGS, "rotary_embedding_dim", 2 * dim_of(cosines, 1)->value);
  position = ir_broadcast(c->g, ir_cast(c->g, position, STOKER_INT64), SHAPE(dim_of(x, 0), dim_of(x, 2)));
  return STANDARD(c, "RotaryEmbedding", with_integer(c, settings, "interleaved", interleaved), x, cosines, sines,
                  position);
}

double usual_scale(const call *c, const value *q) { return 1 / sqrt((double)require_size(c, dim_of(q, 3))); }

double scale_unless_zero(const call *c, const value *q) {
  const double scale = float_attribute(c, "scale", 0);
  return scale != 0 ? scale : usual_scale(c, q);
}

static value *hide_unless(graph *g, value *visible, value *scores) {
  return ir_select(g, visible, scores, number_like(g, scores, -INFINITY));
}

static value *mask_scores(graph *g, const attention_inputs *given, value *scores) {
  value *const *extras = given->extras;
  value *key = positions(g, STOKER_INT64, dim_of(scores, 3), 3, 4);
  value *position = positions(g, STOKER_INT64, dim_of(scores, 2), 2, 4);
  if (extras[ATTENTION_STARTS]) position = add(g, position, extras[ATTENTION_STARTS]);
  if (extras[ATTENTION_MASK]) scores = add(g, scores, ir_cast(g, extras[ATTENTION_MASK], element_of(scores)));
  if (extras[ATTENTION_LENGTHS]) scores = hide_unless(g, less(g, key, extras[ATTENTION_LENGTHS]), scores);
  if (given->rule.ahead) scores = hide_unless(g, less(g, key, plus(g, position, given->rule.ahead)), scores);
  if (given->rule.behind) scores = hide_unless(g, less(g, plus(g, position, -given->rule.behind), key), scores);
  return scores;
}

static value *probabilities(graph *g, value *scores, value *sinks) {
  const dim keys = dim_of(scores, 3);
  if (sinks) {
    sinks = ir_broadcast(g, ir_cast(g, sinks, element_of(scores)), shape_with(shape_of(scores), 3, ir_dim(g, 1)));
    scores = ir_concat(g, (value *[]){scores, sinks}, 2, 3);
  }
  value *sees_any = differs(g, ir_reduce(g, COMBINE_MAX, scores, AXIS(3)), number_like(g, scores, -INFINITY));
  return or_zero(g, sees_any, ir_slice_axis(g, ir_softmax(g, scores, 3, false), 3, ir_dim(g, 0), keys));
}

value *scores_after(graph *g, const attention_inputs *given, score_step step) {
  const double cap = given->rule.cap;
  value *keys = ir_move_axis(g, widen(g, share_heads(g, given->k, given->q)), 3, 2);
  value *scores = times(g, ir_matmul(g, widen(g, given->q), keys), given->rule.scale);
  if (step >= SCORES_CAPPED && cap != 0) scores = times(g, ir_unary(g, FN_TANH, times(g, scores, 1 / cap)), cap);
  if (step >= SCORES_MASKED) scores = mask_scores(g, given, scores);
  if (step >= SCORES_PROBABILITIES) scores = probabilities(g, scores, given->extras[ATTENTION_SINKS]);
  return ir_cast(g, scores, element_of(given->q));
}
