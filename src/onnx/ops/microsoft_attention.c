// ONNX Runtime's attention operators, in terms of the standard Attention and RotaryEmbedding.
#include "onnx/compose.h"
#include "onnx/ops/heads.h"
#include "onnx/ops/microsoft.h"

static void refuse(bool present, const char *feature) {
  if (present)
    fail(STOKER_UNSUPPORTED, "Give Stoker the model as it was before ONNX Runtime optimized it.", "%s is not supported",
         feature);
}

static dim head_count(const call *c, const char *name) { return ir_dim(c->g, positive_attribute(c, name, 0)); }

// Which keys may be seen, ready to broadcast to [batch, heads, queries, keys]. A list gives where each sequence ends,
// and perhaps then where each starts.
static value *visible_keys(graph *g, value *mask, dim batch, dim keys) {
  mask = ir_cast(g, mask, STOKER_INT64);
  if (rank_of(mask) == 2) mask = ir_unsqueeze(g, mask, 1);
  if (rank_of(mask) == 3) return ir_unsqueeze(g, less(g, number_like(g, mask, 0), mask), 1);
  refuse(rank_of(mask) != 1, "a mask of this rank");
  value *key = positions(g, STOKER_INT64, keys, 3, 4);
  ir_require_at_least(g, dim_of(mask, 0), batch, "the length of the mask");
  value *visible = less(g, key, ir_along(g, ir_slice_axis(g, mask, 0, ir_dim(g, 0), batch), 0, 4));
  if (dim_of(mask, 0) != dim_times(batch, 2) || dim_is(batch, 0)) {
    ir_require_equal(g, dim_of(mask, 0), batch, "the length of the mask");
    return visible;
  }
  return both(g, visible, at_most(g, ir_along(g, ir_slice_axis(g, mask, 0, batch, batch), 0, 4), key));
}

// All are [batch, heads, tokens, size].
static value *attend(const call *c, value *q, value *k, value *v, value *bias) {
  attribute_list settings = with_float(c, NO_SETTINGS, "softcap", float_attribute(c, "softcap", 0));
  if (float_attribute(c, "scale", 0) != 0) settings = with_float(c, settings, "scale", float_attribute(c, "scale", 0));
  if (bias)
    bias = ir_broadcast(c->g, bias,
                        shape_with(shape_with(shape_of(q), 3, dim_of(k, 2)), 1,
                                   rank_of(bias) == 4 ? dim_of(bias, 1) : ir_dim(c->g, 1)));
  return from_heads(c->g, STANDARD(c, "Attention", settings, q, k, v, bias));
}

static value *attend_masked(const call *c, value *q, value *k, value *v, value *mask, value *bias) {
  graph *g = c->g;
  const dim queries = dim_of(q, 2), keys = dim_of(k, 2);
  if (mask) {
    value *hidden = number_like(g, q, float_attribute(c, "mask_filter_value", -10000));
    value *penalty = ir_select(g, visible_keys(g, mask, dim_of(q, 0), keys), number_like(g, q, 0), hidden);
    bias = bias ? add(g, bias, penalty) : penalty;
  }
  if (integer_attribute(c, "unidirectional", 0)) {
    value *last = add(g, positions(g, STOKER_INT64, queries, 2, 4), ir_dim_value(g, dim_sub(keys, queries)));
    bias = ir_select(g, at_most(g, positions(g, STOKER_INT64, keys, 3, 4), last), bias ? bias : number_like(g, q, 0),
                     number_like(g, q, -type_largest(element_of(q))));
  }
  return attend(c, q, k, v, bias);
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
  return attend_masked(c, parts[0], parts[1], parts[2], mask, bias);
}

static value *attention(call *c) {
  value *projected = ir_matmul(c->g, input(c, 0), input(c, 1));
  if (optional_input(c, 2)) projected = add(c->g, projected, input(c, 2));
  return attend_packed(c, projected, optional_input(c, 3), optional_input(c, 4), optional_input(c, 5));
}

static value *multi_head_attention(call *c) {
  enum { BIAS = 3, MASK, SCORE_BIAS, PAST_KEY, PAST_VALUE, PAST_LENGTH };
  graph *g = c->g;
  refuse(optional_input(c, PAST_LENGTH), "a past that shares the present's buffer");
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
    if (i) set_output(c, i, parts[i] = after_past(g, optional_input(c, PAST_KEY + i - 1), parts[i]));
  }
  return attend_masked(c, parts[0], parts[1], parts[2], optional_input(c, MASK), optional_input(c, SCORE_BIAS));
}

// ---- Rotary positions and grouped queries ----

// `x` is in heads, and `position` is broadcast to [batch, tokens].
static value *rotate(const call *c, value *x, value *position, value *cosines, value *sines, bool interleaved) {
  ir_require_rank(cosines, 2, "the table of cosines");
  if (!dim_is_constant(dim_of(cosines, 1))) specialise_on_shape(c->importer, cosines);
  const attribute_list settings = with_integer(c, NO_SETTINGS, "rotary_embedding_dim", 2 * dim_of(cosines, 1)->value);
  position = ir_broadcast(c->g, ir_cast(c->g, position, STOKER_INT64), SHAPE(dim_of(x, 0), dim_of(x, 2)));
  return STANDARD(c, "RotaryEmbedding", with_integer(c, settings, "interleaved", interleaved), x, cosines, sines,
                  position);
}

static value *rotary_embedding(call *c) {
  graph *g = c->g;
  refuse(integer_attribute(c, "is_packed_batching", 0), "is_packed_batching");
  value *x = input_of_rank(c, 0, 3), *position = input(c, 1), *cosines = input_of_rank(c, 2, 2);
  const bool flat = rank_of(x) == 3;
  if (flat)
    x = to_heads(g, x,
                 integer_attribute(c, "num_heads", 0) ? head_count(c, "num_heads")
                                                      : dim_div(dim_of(x, 2), dim_times(dim_of(cosines, 1), 2)));
  if (rank_of(position) < 2) position = add(g, ir_cast(g, position, STOKER_INT64), ir_iota(g, dim_of(x, 2)));
  value *y = rotate(c, x, position, cosines, input(c, 3), integer_attribute(c, "interleaved", 0));
  return flat ? from_heads(g, y) : y;
}

// Each sequence's first `kept` entries of the past, then the new ones, then zeros. `kept` is [batch,1,1,1].
static value *update_cache(graph *g, value *past, value *fresh, value *kept, dim capacity) {
  value *joined = after_past(g, past, fresh), *slot = positions(g, STOKER_INT64, capacity, 2, 4);
  value *among_fresh = subtract(g, slot, kept);
  value *from = ir_select(g, less(g, slot, kept), slot,
                          add(g, among_fresh, ir_dim_value(g, dim_sub(dim_of(joined, 2), dim_of(fresh, 2)))));
  from = clamp_index(g, from, dim_of(joined, 2));
  return or_zero(g, less(g, among_fresh, ir_dim_value(g, dim_of(fresh, 2))), ir_gather(g, joined, AXIS(2), &from));
}

static value *group_query_attention(call *c) {
  enum { PAST_KEY = 3, PAST_VALUE, LAST_POSITIONS, TOTAL_LENGTH, COSINES, SINES, POSITIONS, SCORE_BIAS, HEAD_SINK };
  graph *g = c->g;
  for (int i = HEAD_SINK; i < c->inputs.count; i++) refuse(optional_input(c, i), "a head sink or a quantized cache");
  refuse(integer_attribute(c, "smooth_softmax", 0) > 0, "smooth_softmax");
  const dim heads = head_count(c, "num_heads"), shared = head_count(c, "kv_num_heads");
  const bool packed = !optional_input(c, 1);
  value *q = to_heads(g, input(c, 0), packed ? dim_add(heads, dim_times(shared, 2)) : heads);
  value *k = packed ? ir_slice_axis(g, q, 1, heads, shared) : to_heads(g, input(c, 1), shared);
  value *v = packed ? ir_slice_axis(g, q, 1, dim_add(heads, shared), shared) : to_heads(g, input(c, 2), shared);
  q = ir_slice_axis(g, q, 1, ir_dim(g, 0), heads);

  // A first prompt may be padded, so that a sequence is shorter than the tokens given.
  const dim tokens = dim_of(q, 2), total = dim_input(c, TOTAL_LENGTH, 0, DIM_LARGEST_SIZE);
  value *last = ir_along(g, ir_cast(g, input(c, LAST_POSITIONS), STOKER_INT64), 0, 4);
  value *kept = ir_binary_number(g, FN_MAX, subtract(g, last, ir_dim_value(g, dim_plus(tokens, -1))), 0);
  value *position = add(g, kept, positions(g, STOKER_INT64, tokens, 2, 4));
  if (integer_attribute(c, "do_rotary", 0)) {
    value *angles = optional_input(c, POSITIONS) ? input(c, POSITIONS) : ir_squeeze(g, ir_squeeze(g, position, 3), 1);
    const bool interleaved = integer_attribute(c, "rotary_interleaved", 0);
    q = rotate(c, q, angles, input(c, COSINES), input(c, SINES), interleaved);
    k = rotate(c, k, angles, input(c, COSINES), input(c, SINES), interleaved);
  }
  const dim capacity = optional_input(c, PAST_KEY) ? dim_max(total, dim_of(input_of_rank(c, PAST_KEY, 4), 2)) : total;
  set_output(c, 1, k = update_cache(g, optional_input(c, PAST_KEY), k, kept, capacity));
  set_output(c, 2, v = update_cache(g, optional_input(c, PAST_VALUE), v, kept, capacity));

  value *key = positions(g, STOKER_INT64, total, 3, 4), *visible = at_most(g, key, minimum(g, position, last));
  const int64_t window = integer_attribute(c, "local_window_size", -1);
  if (window > 0) visible = both(g, visible, less(g, plus(g, position, (double)-window), key));
  value *bias = optional_input(c, SCORE_BIAS) ? input(c, SCORE_BIAS) : number_like(g, q, 0);
  bias = ir_select(g, visible, bias, number_like(g, q, -type_largest(element_of(q))));
  return attend(c, q, ir_slice_axis(g, k, 2, ir_dim(g, 0), total), ir_slice_axis(g, v, 2, ir_dim(g, 0), total), bias);
}

static const operator_entry entries[] = {
    {"Attention", attention, 0},
    {"GroupQueryAttention", group_query_attention, 0},
    {"MultiHeadAttention", multi_head_attention, 0},
    {"RotaryEmbedding", rotary_embedding, 0},
};
OPERATOR_FAMILY(microsoft_attention, "com.microsoft", entries);
