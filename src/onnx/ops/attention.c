// Attention, and the position embedding that goes with it.
#include <math.h>

#include "graph/build_control.h"
#include "onnx/importer.h"
#include "onnx/ops/heads.h"

// [B,S,H*D] as [B,H,S,D], where the attribute `heads` gives H.
static value *split_heads(call *c, value *x, const char *heads) {
  if (rank_of(x) == 3) x = to_heads(c->g, x, ir_dim(c->g, positive_attribute(c, heads, 0)));
  attribute(c, heads);  // which exporters also give where the shape says it
  ir_require_rank(x, 4, "an operand of attention");
  return x;
}

static double score_scale(call *c, const value *q) {
  return attribute(c, "scale") ? float_attribute(c, "scale", 1) : usual_scale(c, q);
}

static value *hide_unless(graph *g, value *visible, value *bias, stoker_type type) {
  return ir_select(g, visible, bias ? bias : ir_number(g, type, 0), ir_number(g, type, -INFINITY));
}

// What is added to the scores, or NULL.
static value *score_bias(call *c, const value *q, dim keys) {
  graph *g = c->g;
  const stoker_type type = element_of(q);
  value *bias = optional_input(c, 3);
  if (!bias) return NULL;
  bias = element_of(bias) == STOKER_BOOL ? hide_unless(g, bias, NULL, type) : ir_cast(g, bias, type);
  // From opset 24, keys beyond the end of the mask are hidden.
  const int last = rank_of(bias) - 1;
  if (c->opset < 24 || last < 0 || dim_of(bias, last) == keys) return bias;
  const dim given = dim_of(bias, last);
  value *key = ir_iota(g, keys);
  ir_require_at_most(g, given, keys, "the length of the mask");
  return hide_unless(g, is_within(g, key, given), ir_take(g, bias, last, clamp_index(g, key, given)), type);
}

// The attribute counts the keys on one side of a query's own, with -1 for all.
static int window_side(const call *c, const char *name) {
  const int64_t size = integer_attribute(c, name, -1);
  if (size < -1) fail_invalid_model("attribute '%s' must be -1 or more", name);
  return size < INT32_MAX / 2 ? (int)size + 1 : 0;
}

static value *attention(call *c) {
  enum { PAST_KEY = 4, PAST_VALUE, LENGTHS };
  graph *g = c->g;
  value *past = optional_input(c, PAST_KEY), *lengths = optional_input(c, LENGTHS);
  attention_inputs given = {.q = split_heads(c, input(c, 0), "q_num_heads")};
  given.k = after_past(g, past, split_heads(c, input(c, 1), "kv_num_heads"));
  given.v = after_past(g, optional_input(c, PAST_VALUE), split_heads(c, input(c, 2), "kv_num_heads"));
  set_output(c, 1, given.k);
  set_output(c, 2, given.v);
  given.v = ir_cast(g, given.v, element_of(given.q));
  given.rule = (attention_rule){.scale = score_scale(c, given.q),
                                .cap = fmax(float_attribute(c, "softcap", 0), 0),
                                .behind = window_side(c, "left_window_size"),
                                .ahead = window_side(c, "right_window_size")};
  if (integer_attribute(c, "is_causal", 0)) given.rule.ahead = 1;
  attribute(c, "softmax_precision");  // it is never less than FP32

  given.extras[ATTENTION_MASK] = score_bias(c, given.q, dim_of(given.k, 2));
  if (lengths) given.extras[ATTENTION_LENGTHS] = lengths = by_sequence(g, lengths);
  if ((given.rule.behind || given.rule.ahead) && (past || lengths))
    given.extras[ATTENTION_STARTS] =
        past ? ir_dim_value(g, dim_of(past, 2)) : subtract(g, lengths, ir_dim_value(g, dim_of(given.q, 2)));

  const int64_t shown = integer_attribute(c, "qk_matmul_output_mode", SCORES_RAW);
  if (shown < 0 || shown >= SCORE_STEPS) fail_invalid_model("attribute 'qk_matmul_output_mode' must be from 0 to 3");
  value *y = ir_attention(g, given);
  if (wants_output(c, 3)) set_output(c, 3, scores_after(g, &given, (score_step)shown));
  return rank_of(input(c, 0)) == 3 ? from_heads(g, y) : y;
}

// Each pair (a, b) turns to (a cos - b sin, b cos + a sin), which is one map over the pairs and their reversal.
static value *rotary_embedding(call *c) {
  graph *g = c->g;
  value *x = split_heads(c, input(c, 0), "num_heads"), *ids = optional_input(c, 3);
  const dim width = dim_of(x, 3), two = ir_dim(g, 2);
  const dim turned = integer_attribute(c, "rotary_embedding_dim", 0)
                         ? ir_dim(g, positive_attribute(c, "rotary_embedding_dim", 0))
                         : width;
  ir_require_at_most(g, turned, width, "'rotary_embedding_dim'");
  const int pair_axis = integer_attribute(c, "interleaved", 0) ? 4 : 3;
  value *pairs = ir_slice_axis(g, x, 3, ir_dim(g, 0), turned);
  pairs = split_axis(g, pairs, 3, pair_axis == 3 ? two : dim_div(turned, two));
  ir_require_equal(g, dim_of(pairs, pair_axis), two, "the size of a pair");

  value *tables[2];
  for (int i = 0; i < 2; i++) {
    value *table = input_of_rank(c, 1 + i, 1);
    if (ids) table = ir_take(g, table, 0, ids);
    ir_require_rank(table, 3, "a table of sines or cosines, with one row for each token,");
    tables[i] = ir_broadcast(g, widen(g, ir_unsqueeze(g, ir_unsqueeze(g, table, 1), pair_axis)), shape_of(pairs));
  }
  value *sign = plus(g, times(g, positions(g, element_of(tables[1]), two, pair_axis, 5), 2), -1);
  value *partners = multiply(g, widen(g, ir_reverse(g, pairs, pair_axis)), sign);
  value *y = add(g, multiply(g, widen(g, pairs), tables[0]), multiply(g, partners, tables[1]));
  value *parts[] = {merge_axes(g, ir_cast(g, y, element_of(x)), 3, 5),
                    ir_slice_axis(g, x, 3, turned, dim_sub(width, turned))};
  y = ir_concat(g, parts, 2, 3);
  return rank_of(input(c, 0)) == 3 ? from_heads(g, y) : y;
}

// ---- Linear attention: a state [B,H,D,E] takes in one token at a time ----

// Each is [B,H,S,...]; the queries have a further axis for those that share a head. The last two may be NULL.
typedef struct token_lists {
  value *q, *k, *v, *decay, *rate;
} token_lists;

static turn_result absorb_token(void *context, graph *g, value *turn, value *const *carried) {
  const token_lists *all = context;
  value *state = carried[0], *k = ir_unsqueeze(g, ir_take(g, all->k, 2, turn), 3),
        *v = ir_unsqueeze(g, ir_take(g, all->v, 2, turn), 2);
  if (all->decay) state = multiply(g, state, ir_unsqueeze(g, ir_take(g, all->decay, 2, turn), 3));
  if (all->rate) {
    value *recalled = ir_reduce(g, COMBINE_SUM, multiply(g, state, k), AXIS(2));
    v = multiply(g, subtract(g, v, recalled), ir_unsqueeze(g, ir_take(g, all->rate, 2, turn), 3));
  }
  turn_result result = {0};
  PUSH(g->module->arena, result.carried, add(g, state, multiply(g, k, v)));
  PUSH(g->module->arena, result.rows, ir_matmul(g, ir_take(g, all->q, 2, turn), LAST(result.carried)));
  return result;
}

static value *by_key_head(call *c, int index) {
  ir_require_rank(input(c, index), 3, "an operand of linear attention");
  return split_heads(c, widen(c->g, input(c, index)), "kv_num_heads");
}

static value *linear_attention(call *c) {
  enum { GATED_DELTA, GATED, DELTA };
  graph *g = c->g;
  const int rule = CHOICE(c, "update_rule", "gated_delta", "gated", "delta", "linear");
  token_lists all = {.v = by_key_head(c, 2), .q = split_heads(c, widen(g, input(c, 0)), "q_num_heads")};
  // There may be fewer heads of keys, or of queries, than of values.
  ir_require_rank(input(c, 1), 3, "an operand of linear attention");
  const dim heads = dim_of(all.v, 1), key_heads = dim_div(dim_of(input(c, 1), 2), dim_of(all.q, 3));
  all.k = repeat_elements(g, to_heads(g, widen(g, input(c, 1)), key_heads), 1, dim_div(heads, key_heads));
  ir_require_equal(g, dim_of(all.k, 1), heads, "the number of heads that the keys serve");
  all.q = repeat_elements(g, all.q, 1, dim_max(dim_div(heads, dim_of(all.q, 1)), ir_dim(g, 1)));
  all.q = ir_move_axis(g, split_axis(g, all.q, 1, heads), 2, 3);
  if (rule == GATED_DELTA || rule == GATED) all.decay = ir_unary(g, FN_EXP, by_key_head(c, 4));
  if (rule == GATED_DELTA || rule == DELTA) {
    ir_require_rank(input(c, 5), 3, "beta");
    all.rate = ir_unsqueeze(g, ir_move_axis(g, widen(g, input(c, 5)), 2, 1), 3);
  }
  value *past = optional_input(c, 3);
  const shape state = SHAPE(dim_of(all.k, 0), dim_of(all.k, 1), dim_of(all.k, 3), dim_of(all.v, 3));
  value_list carried = {0};
  PUSH(g->module->arena, carried, ir_broadcast(g, past ? widen(g, past) : number_like(g, all.k, 0), state));
  const value_list results = ir_loop(g, dim_of(all.k, 2), carried, absorb_token, &all);

  set_output(c, 1, ir_cast(g, results.items[0], element_of(past ? past : input(c, 0))));
  value *y = times(g, results.items[1], scale_unless_zero(c, all.k));
  return ir_cast(g, merge_axes(g, ir_move_axis(g, y, 0, 1), 2, 5), element_of(input(c, 0)));
}

static const operator_entry entries[] = {
    {"Attention", attention, 0},
    {"LinearAttention", linear_attention, 0},
    {"RotaryEmbedding", rotary_embedding, 0},
};
OPERATOR_FAMILY(attention, "", entries);

static const operator_entry microsoft_entries[] = {{"LinearAttention", linear_attention, 0}};
OPERATOR_FAMILY(microsoft_linear_attention, "com.microsoft", microsoft_entries);

// ---- FlexAttention: the model's own graphs change the scores and the probabilities ----

static value *modified(call *c, const char *name, value *x) {
  const onnx_attribute *modifier = attribute(c, name);
  if (!modifier || !modifier->graph) return x;
  const value_list results = import_body(c, modifier->graph, c->g, &x, 1);
  if (results.count != 1) fail_invalid_model("the graph '%s' must have one output", name);
  return ir_broadcast(c->g, require_tensor(c, results.items[0]), shape_of(x));
}

static value *flex_attention(call *c) {
  graph *g = c->g;
  for (int i = 0; i < 3; i++) ir_require_rank(input(c, i), 4, "an operand of attention");
  value *q = input(c, 0), *v = input(c, 2);
  attention_inputs given = {q, input(c, 1), v, .rule.scale = score_scale(c, q)};
  attribute(c, "softmax_precision");
  if (!attribute(c, "score_mod") && !attribute(c, "prob_mod")) return ir_attention(g, given);
  given.q = widen(g, q);
  value *scores = scores_after(g, &given, SCORES_RAW);
  scores = modified(c, "score_mod", ir_cast(g, scores, type_attribute(c, "softmax_precision", element_of(scores))));
  value *weights = modified(c, "prob_mod", ir_softmax(g, scores, 3, false));
  return ir_cast(g, ir_matmul(g, weights, ir_cast(g, share_heads(g, v, q), element_of(weights))), element_of(q));
}

static const operator_entry preview_entries[] = {
    {"FlexAttention", flex_attention, 0},
};
OPERATOR_FAMILY(attention_preview, "ai.onnx.preview", preview_entries);
