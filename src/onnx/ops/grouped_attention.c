// A decoder's whole attention: norms of the heads, rotary positions, the update of the cache, and the attention itself.
// Each sequence's length stays on the device, and the cache is written in place.
#include "onnx/ops/grouped_attention.h"

#include <math.h>

#include "onnx/ops/heads.h"

enum {
  PAST_KEY = 3,
  PAST_VALUE,
  LAST_POSITIONS,
  TOTAL_LENGTH,
  COSINES,
  SINES,
  POSITIONS,
  SCORE_BIAS,
  HEAD_SINKS,
  KEY_SCALE,
  VALUE_SCALE,
  QUERY_NORM,
  KEY_NORM,
  QUERY_LENGTHS
};

// All but the first are [batch,1,1,1].
typedef struct progress {
  dim total;      // at least the longest sequence's length
  value *length;  // after this step
  value *start;   // the first query's position
} progress;

static void refuse_quantized_cache(const call *c) {
  attribute(c, "kv_cache_bit_width");
  const int kinds = CHOICE(c, "k_quant_type", "NONE", "PER_TENSOR", "PER_CHANNEL") +
                    CHOICE(c, "v_quant_type", "NONE", "PER_TENSOR", "PER_CHANNEL");
  if (kinds || optional_input(c, KEY_SCALE) || optional_input(c, VALUE_SCALE))
    fail(STOKER_UNSUPPORTED, "Export the model with its cache in floating point.",
         "a quantized cache is not supported");
}

static attention_inputs split_projections(const call *c) {
  graph *g = c->g;
  const dim heads = ir_dim(g, positive_attribute(c, "num_heads", 0));
  const dim shared = ir_dim(g, positive_attribute(c, "kv_num_heads", 0));
  if (optional_input(c, 1))
    return (attention_inputs){
        .q = to_heads(g, input(c, 0), heads), to_heads(g, input(c, 1), shared), to_heads(g, input(c, 2), shared)};
  value *all = to_heads(g, input(c, 0), dim_add(heads, dim_times(shared, 2)));
  return (attention_inputs){.q = ir_slice_axis(g, all, 1, ir_dim(g, 0), heads),
                            ir_slice_axis(g, all, 1, heads, shared),
                            ir_slice_axis(g, all, 1, dim_add(heads, shared), shared)};
}

// The tokens of a step may end in padding, so that a sequence is shorter than they are.
static progress find_progress(const call *c, dim tokens) {
  graph *g = c->g;
  value *length = plus(g, by_sequence(g, input(c, LAST_POSITIONS)), 1);
  value *taken = optional_input(c, QUERY_LENGTHS) ? by_sequence(g, input(c, QUERY_LENGTHS)) : ir_dim_value(g, tokens);
  return (progress){dim_input(c, TOTAL_LENGTH, 0, DIM_LARGEST_SIZE), length,
                    ir_binary_number(g, FN_MAX, subtract(g, length, taken), 0)};
}

static value *normalised(const call *c, value *x, int weights, const char *epsilon_name) {
  graph *g = c->g;
  const double epsilon = float_attribute(c, epsilon_name, float_attribute(c, "qk_norm_epsilon", 1e-6));
  if (!optional_input(c, weights)) return x;
  value *y = multiply(g, ir_norm(g, widen(g, x), AXIS(3), epsilon, false), widen(g, input(c, weights)));
  return ir_cast(g, y, element_of(x));
}

// [batch, tokens]. Of the positions that are given for a first prompt, only the very first counts.
static value *rotary_positions(const call *c, const progress *now, dim tokens) {
  graph *g = c->g;
  value *steps = ir_iota(g, tokens), *given = optional_input(c, POSITIONS);
  if (!given) return add(g, ir_along(g, now->start, 0, 2), steps);
  given = ir_cast(g, given, STOKER_INT64);
  if (optional_input(c, QUERY_LENGTHS)) return given;
  value *first = pick(g, ir_along(g, given, 0, 1), 0, 0);
  value *is_prompt = equal(g, ir_dim_value(g, tokens), ir_dim_value(g, now->total));
  return ir_select(g, is_prompt, add(g, first, steps), given);
}

// The past, which may be NULL, with room for `capacity` tokens and the fresh ones from `start` on.
static value *write_cache(graph *g, value *past, value *fresh, value *start, dim capacity) {
  const dim none = ir_dim(g, 0);
  if (!past) past = ir_slice_axis(g, fresh, 2, none, none);
  const dim room = dim_sub(capacity, dim_of(past, 2)), before[] = {none, none, none, none};
  value *cache = ir_pad(g, past, before, (dim[]){none, none, room, none}, number_like(g, past, 0));
  // A cache that grows is a copy anyway, and as in ONNX Runtime the shorter sequences of a batch end in zeros there.
  const dim is_ragged_copy = dim_min(dim_less(none, room), dim_less(ir_dim(g, 1), dim_of(past, 0)));
  const dim stale = dim_mul(dim_min(is_ragged_copy, dim_of(fresh, 2)), dim_of(past, 2));
  if (!dim_is(stale, 0)) {
    value *rows = clamp_index(g, add(g, start, positions(g, STOKER_INT64, stale, 2, 4)), capacity);
    const shape cleared = shape_with(shape_of(past), 2, stale);
    value *inputs[] = {cache, ir_broadcast(g, rows, cleared), ir_full(g, element_of(past), cleared, 0)};
    // Zeros that meet may still be written in any order.
    cache = ir_emit(g, OP_SCATTER, &(attributes){.scatter = {2, COMBINE_REPLACE, true}}, inputs, 3, cache->type);
  }
  return dim_is(dim_of(fresh, 2), 0) ? cache : ir_overwrite(g, cache, 2, start, fresh);
}

// The bias covers the total length, and the keys may be a cache with room to spare, or without its first `skipped`.
static value *bias_for_keys(graph *g, value *bias, dim keys, value *skipped) {
  ir_require_rank(bias, 4, "the attention bias");
  if (!skipped && dim_of(bias, 3) == keys) return bias;
  value *column = positions(g, STOKER_INT64, keys, 3, 4);
  column = clamp_index(g, skipped ? add(g, column, skipped) : column, dim_of(bias, 3));
  return ir_gather(g, bias, AXIS(3), &column);
}

static void use_full_cache(const call *c, attention_inputs *given, const progress *now) {
  graph *g = c->g;
  const dim capacity =
      optional_input(c, PAST_KEY) ? dim_max(now->total, dim_of(input_of_rank(c, PAST_KEY, 4), 2)) : now->total;
  set_output(c, 1, given->k = write_cache(g, optional_input(c, PAST_KEY), given->k, now->start, capacity));
  set_output(c, 2, given->v = write_cache(g, optional_input(c, PAST_VALUE), given->v, now->start, capacity));
  given->extras[ATTENTION_LENGTHS] = now->length;
  given->extras[ATTENTION_STARTS] = now->start;
  if (optional_input(c, SCORE_BIAS))
    given->extras[ATTENTION_MASK] = bias_for_keys(g, input(c, SCORE_BIAS), capacity, NULL);
}

// How many of a sequence's first tokens a window-sized cache has dropped. It frees all its slack at once.
static value *evicted(graph *g, value *length, dim capacity, int window) {
  value *slack = ir_dim_value(g, dim_plus(capacity, 1 - window));
  value *excess = ir_binary_number(g, FN_MAX, subtract(g, length, ir_dim_value(g, capacity)), 0);
  return multiply(g, divide(g, add(g, excess, plus(g, slack, -1)), slack), slack);
}

// The queries see what was kept and all of this step's tokens. Only then does the cache drop what it must.
static void use_window_cache(const call *c, attention_inputs *given, const progress *now) {
  graph *g = c->g;
  const int window = given->rule.behind;
  if (!window) fail_invalid_model("'sliding_window_cache' needs a positive 'local_window_size'");
  const dim capacity = dim_of(input_of_rank(c, PAST_KEY, 4), 2), staged = dim_add(capacity, dim_of(given->k, 2));
  ir_require_at_least(g, capacity, ir_dim(g, window), "the capacity of a window-sized cache");
  value *before = evicted(g, dim_is(dim_of(given->k, 2), 0) ? now->length : now->start, capacity, window);
  value *length = given->extras[ATTENTION_LENGTHS] = subtract(g, now->length, before);
  value *start = given->extras[ATTENTION_STARTS] = subtract(g, now->start, before);
  value *source = add(g, positions(g, STOKER_INT64, capacity, 2, 4),
                      subtract(g, evicted(g, now->length, capacity, window), before));
  value *clamped = clamp_index(g, source, staged), **parts[] = {&given->k, &given->v};
  for (int i = 0; i < 2; i++) {
    *parts[i] = write_cache(g, input_of_rank(c, PAST_KEY + i, 4), *parts[i], start, staged);
    set_output(c, 1 + i, or_zero(g, less(g, source, length), ir_gather(g, *parts[i], AXIS(2), &clamped)));
  }
  if (optional_input(c, SCORE_BIAS))
    given->extras[ATTENTION_MASK] = bias_for_keys(g, input(c, SCORE_BIAS), staged, before);
}

static void show_scores(const call *c, const attention_inputs *given, const progress *now) {
  graph *g = c->g;
  const int64_t shown = integer_attribute(c, "qk_output", 0);
  if (!wants_output(c, 3)) return;
  if (shown != 1 && shown != 2) fail_invalid_model("attribute 'qk_output' must be 1 or 2 for the output 'output_qk'");
  ir_require_at_most(g, now->total, dim_of(given->k, 2), "the total length, for 'output_qk',");
  value *scores = scores_after(g, given, shown == 1 ? SCORES_MASKED : SCORES_PROBABILITIES);
  scores = ir_slice_axis(g, scores, 3, ir_dim(g, 0), now->total);
  set_output(c, 3, or_zero(g, differs(g, scores, number_like(g, scores, -INFINITY)), scores));
}

value *group_query_attention(call *c) {
  graph *g = c->g;
  refuse_quantized_cache(c);
  attention_inputs given = split_projections(c);
  const dim tokens = dim_of(given.q, 2), fresh = dim_of(given.k, 2);
  const progress now = find_progress(c, tokens);
  const int64_t window = integer_attribute(c, "local_window_size", -1);
  given.rule = (attention_rule){.scale = scale_unless_zero(c, given.q),
                                .cap = fmax(float_attribute(c, "softcap", 0), 0),
                                .behind = window > 0 && window < INT32_MAX / 2 ? (int)window : 0,
                                .ahead = integer_attribute(c, "causal", 1) != 0};
  if (integer_attribute(c, "smooth_softmax", 0) > 0) given.extras[ATTENTION_SINKS] = number_like(g, given.q, 0);
  if (optional_input(c, HEAD_SINKS)) given.extras[ATTENTION_SINKS] = ir_along(g, input(c, HEAD_SINKS), 1, 4);

  // A layer that borrows another's cache has no keys of its own.
  ir_require_equal(g, fresh, dim_select(dim_less(ir_dim(g, 0), fresh), tokens, fresh), "the number of new keys");
  given.q = normalised(c, given.q, QUERY_NORM, "q_norm_epsilon");
  given.k = normalised(c, given.k, KEY_NORM, "k_norm_epsilon");
  const bool interleaved = integer_attribute(c, "rotary_interleaved", 0);
  value *cosines = optional_input(c, COSINES), *sines = optional_input(c, SINES);
  value *position = ir_broadcast(g, rotary_positions(c, &now, tokens), SHAPE(dim_of(given.q, 0), tokens));
  if (integer_attribute(c, "do_rotary", 0)) {
    if (!cosines || !sines) fail_invalid_model("'do_rotary' needs the tables of cosines and sines");
    given.q = rotate(c, given.q, position, cosines, sines, interleaved);
    given.k = rotate(c, given.k, ir_slice_axis(g, position, 1, ir_dim(g, 0), fresh), cosines, sines, interleaved);
  }

  (integer_attribute(c, "sliding_window_cache", 0) ? use_window_cache : use_full_cache)(c, &given, &now);
  show_scores(c, &given, &now);
  return from_heads(g, ir_attention(g, given));
}
