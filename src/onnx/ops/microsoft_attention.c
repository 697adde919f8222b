// ONNX Runtime's attention operators.
#include "onnx/ops/grouped_attention.h"
#include "onnx/ops/heads.h"
#include "onnx/ops/microsoft.h"

static void refuse(bool present, const char *feature) {
  if (present)
    fail(STOKER_UNSUPPORTED, "Give Stoker the model as it was before ONNX Runtime optimized it.", "%s is not supported",
         feature);
}

static dim head_count(const call *c, const char *name) { return ir_dim(c->g, positive_attribute(c, name, 0)); }

// Which keys may be seen, ready to broadcast to [batch, heads, queries, keys]. A list gives where each sequence ends.
// One of twice the batch's length then gives where each starts, and a longer one offsets that only packed inputs need.
static value *visible_keys(graph *g, value *mask, dim batch, dim keys) {
  mask = ir_cast(g, mask, STOKER_INT64);
  if (rank_of(mask) == 2) mask = ir_unsqueeze(g, mask, 1);
  if (rank_of(mask) == 3) return ir_unsqueeze(g, less(g, number_like(g, mask, 0), mask), 1);
  refuse(rank_of(mask) != 1, "a mask of this rank");
  const dim length = dim_of(mask, 0), has_starts = dim_equal(length, dim_times(batch, 2));
  const dim longest = dim_plus(dim_times(batch, 3), 2);
  ir_require_equal(g, length, dim_select(dim_max(has_starts, dim_equal(length, longest)), length, batch),
                   "the length of the mask");
  value *key = positions(g, STOKER_INT64, keys, 3, 4);
  value *starts = by_sequence(g, ir_slice_axis(g, mask, 0, dim_mul(batch, has_starts), batch));
  return both(g, less(g, key, by_sequence(g, ir_slice_axis(g, mask, 0, ir_dim(g, 0), batch))),
              at_most(g, multiply(g, starts, ir_dim_value(g, has_starts)), key));
}

// Adds what the attributes, a mask of the keys and a bias say, of which the last two may be NULL.
static attention_inputs with_masks(const call *c, attention_inputs given, value *mask, value *bias) {
  graph *g = c->g;
  const value *q = given.q;
  const dim keys = dim_of(given.k, 2);
  value *hidden = number_like(g, q, float_attribute(c, "mask_filter_value", -10000));
  if (mask) {
    value *penalty = ir_select(g, visible_keys(g, mask, dim_of(q, 0), keys), number_like(g, q, 0), hidden);
    bias = bias ? add(g, bias, penalty) : penalty;
  }
  given.extras[ATTENTION_MASK] = bias;
  given.rule.scale = scale_unless_zero(c, q);
  if (!integer_attribute(c, "unidirectional", 0)) return given;
  value *length = given.extras[ATTENTION_LENGTHS] ? given.extras[ATTENTION_LENGTHS] : ir_dim_value(g, keys);
  given.extras[ATTENTION_STARTS] = subtract(g, length, ir_dim_value(g, dim_of(q, 2)));
  given.rule.ahead = 1;
  return given;
}

value *attend_packed(const call *c, value *projected, value *mask, value *past, value *bias) {
  graph *g = c->g;
  refuse(integer_attribute(c, "do_rotary", 0), "do_rotary");
  refuse(integer_attribute(c, "past_present_share_buffer", 0), "past_present_share_buffer");
  ir_require_rank(projected, 3, "the input");
  if (past) ir_require_rank(past, 5, "the past");
  const integer_list widths = integers_attribute(c, "qkv_hidden_sizes");
  value *parts[3];
  dim start = ir_dim(g, 0);
  for (int i = 0; i < 3; i++) {
    const dim width = widths.count == 3 ? ir_dim(g, widths.items[i]) : dim_over(dim_of(projected, 2), 3);
    ir_require_at_most(g, dim_add(start, width), dim_of(projected, 2), "the width of the projections");
    parts[i] = to_heads(g, ir_slice_axis(g, projected, 2, start, width), head_count(c, "num_heads"));
    start = dim_add(start, width);
    if (i && past) parts[i] = after_past(g, ir_take(g, past, 0, ir_integer(g, STOKER_INT64, i - 1)), parts[i]);
  }
  if (wants_output(c, 1))
    set_output(c, 1, ir_concat(g, (value *[]){ir_unsqueeze(g, parts[1], 0), ir_unsqueeze(g, parts[2], 0)}, 2, 0));
  return from_heads(g,
                    ir_attention(g, with_masks(c, (attention_inputs){.q = parts[0], parts[1], parts[2]}, mask, bias)));
}

static value *attention(call *c) {
  value *projected = ir_matmul(c->g, input(c, 0), input(c, 1));
  if (optional_input(c, 2)) projected = add(c->g, projected, input(c, 2));
  return attend_packed(c, projected, optional_input(c, 3), optional_input(c, 4), optional_input(c, 5));
}

static value *multi_head_attention(call *c) {
  enum { BIAS = 3, MASK, SCORE_BIAS, PAST_KEY, PAST_VALUE, PAST_LENGTH, BEAM_SOURCES };
  graph *g = c->g;
  refuse(optional_input(c, BEAM_SOURCES), "cache_indirection");
  // With a length, the past is a buffer of the present's size.
  value *filled =
      optional_input(c, PAST_LENGTH) && optional_input(c, PAST_KEY) ? by_sequence(g, input(c, PAST_LENGTH)) : NULL;
  attention_inputs given = {0};
  value *parts[3] = {input(c, 0), optional_input(c, 1), optional_input(c, 2)}, *bias = optional_input(c, BIAS);
  // The query may hold all three, or the key two: [batch, tokens, heads, part, size].
  const int packed = rank_of(parts[0]) == 5 ? 0 : rank_of(input(c, 1)) == 5 ? 1 : 3;
  for (int i = packed; i < 3; i++)
    parts[i] = merge_axes(g, ir_take(g, input(c, packed), 3, ir_integer(g, STOKER_INT64, i - packed)), 2, 4);

  dim start = ir_dim(g, 0);
  for (int i = 0; i < 3; i++) {
    if (!parts[i]) parts[i] = input(c, i);
    if (!i || rank_of(parts[i]) != 4) {  // or else it is in heads already, and has its bias
      ir_require_rank(parts[i], 3, "a query, key or value");
      const dim width = dim_of(parts[i], 2);
      if (bias) {
        ir_require_rank(bias, 1, "the bias");
        ir_require_at_most(g, dim_add(start, width), dim_of(bias, 0), "the width of the projections");
        parts[i] = add(g, parts[i], ir_slice_axis(g, bias, 0, start, width));
      }
      start = dim_add(start, width);
      parts[i] = to_heads(g, parts[i], head_count(c, "num_heads"));
    }
    if (!i) continue;
    value *past = optional_input(c, PAST_KEY + i - 1);
    if (filled) given.extras[ATTENTION_LENGTHS] = add(g, filled, ir_dim_value(g, dim_of(parts[i], 2)));
    parts[i] =
        filled ? ir_overwrite(g, input(c, PAST_KEY + i - 1), 2, filled, parts[i]) : after_past(g, past, parts[i]);
    set_output(c, i, parts[i]);
  }
  given.q = parts[0], given.k = parts[1], given.v = parts[2];
  given = with_masks(c, given, optional_input(c, MASK), optional_input(c, SCORE_BIAS));
  if (wants_output(c, 3)) set_output(c, 3, scores_after(g, &given, SCORES_MASKED));
  return from_heads(g, ir_attention(g, given));
}

static value *rotary_embedding(call *c) {
  graph *g = c->g;
  refuse(integer_attribute(c, "is_packed_batching", 0), "is_packed_batching");
  attribute(c, "scale");  // ONNX Runtime declares it, and none of its kernels applies it
  value *x = input_of_rank(c, 0, 3), *position = input(c, 1),
        *tables[] = {input_of_rank(c, 2, 2), input_of_rank(c, 3, 2)};
  const bool flat = rank_of(x) == 3, counted = integer_attribute(c, "num_heads", 0);
  if (flat)
    x = to_heads(g, x,
                 counted ? head_count(c, "num_heads") : dim_div(dim_of(x, 2), dim_times(dim_of(tables[0], 1), 2)));
  // The tables may be as wide as half a head although fewer channels turn.
  for (int i = 0; i < 2 && integer_attribute(c, "rotary_embedding_dim", 0); i++) {
    const dim pairs = ir_dim(g, positive_attribute(c, "rotary_embedding_dim", 0) / 2);
    ir_require_at_least(g, dim_of(tables[i], 1), pairs, "the width of a table of sines or cosines");
    tables[i] = ir_slice_axis(g, tables[i], 1, ir_dim(g, 0), pairs);
  }
  if (rank_of(position) < 2) position = add(g, ir_cast(g, position, STOKER_INT64), ir_iota(g, dim_of(x, 2)));
  value *y = rotate(c, x, position, tables[0], tables[1], integer_attribute(c, "interleaved", 0));
  return flat ? from_heads(g, y) : y;
}

static const operator_entry entries[] = {
    {"Attention", attention, 0},
    {"GroupQueryAttention", group_query_attention, 0},
    {"MultiHeadAttention", multi_head_attention, 0},
    {"RotaryEmbedding", rotary_embedding, 0},
};
OPERATOR_FAMILY(microsoft_attention, "com.microsoft", entries);
