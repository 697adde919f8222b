// What ONNX Runtime's model builder writes for hybrid and multimodal decoders, such as Mamba and Qwen's.
#include "onnx/compose.h"
#include "onnx/ops/heads.h"

static value *wide(call *c, int index) { return widen(c->g, input(c, index)); }
static value *like_input(call *c, value *y) { return ir_cast(c->g, y, element_of(input(c, 0))); }

static value *gated_add(call *c) { return add(c->g, input(c, 0), multiply(c->g, input(c, 1), input(c, 2))); }

// Each run of channels as long as the scale is a row of its own.
static value *gated_rms_norm(call *c) {
  graph *g = c->g;
  value *x = widen(g, input_of_rank(c, 0, 1)), *scale = wide(c, 1);
  const int last = rank_of(x) - 1;
  value *rows = split_axis(g, x, last, dim_div(dim_of(x, last), ir_count(g, scale)));
  rows = multiply(g, ir_norm(g, rows, AXIS(last + 1), float_attribute(c, "epsilon", 1e-5), false), scale);
  const function activation = CHOICE(c, "activation", "silu", "swish", "sigmoid") == 2 ? FN_SIGMOID : FN_SILU;
  return like_input(c, multiply(g, ir_reshape(g, rows, shape_of(x)), ir_unary(g, activation, wide(c, 2))));
}

static value *linear_attention_gate(call *c) {
  graph *g = c->g;
  if (optional_input(c, 3)) set_output(c, 1, like_input(c, ir_unary(g, FN_SIGMOID, wide(c, 3))));
  return like_input(c, multiply(g, ir_unary(g, FN_SOFTPLUS, add(g, wide(c, 0), wide(c, 1))), wide(c, 2)));
}

// Whether each pair of channels turns with a token's time (0), its row (1) or its column (2).
static value *position_streams(call *c, dim pairs) {
  graph *g = c->g;
  const integer_list sections = integers_attribute(c, "mrope_section");
  if (sections.count != 3) fail_invalid_model("attribute 'mrope_section' must have 3 entries");
  const bool alternates = integer_attribute(c, "mrope_layout", 0);
  value *pair = ir_iota(g, pairs), *stream = number_like(g, pair, 0);
  double start = 0;
  for (int i = 1; i < 3; i++) {
    start += (double)sections.items[i - 1];
    value *own = alternates ? both(g, ir_binary_number(g, FN_EQUAL, ir_binary_number(g, FN_MOD, pair, 3), i),
                                   ir_binary_number(g, FN_LESS, pair, 3 * (double)sections.items[i]))
                            : at_most(g, number_like(g, pair, start), pair);
    stream = ir_select(g, own, number_like(g, pair, i), stream);
  }
  return stream;
}

static value *multimodal_rotary_embedding(call *c) {
  graph *g = c->g;
  value *x = input_of_rank(c, 0, 3), *ids = input(c, 1), *tables[2];
  ir_require_rank(ids, 3, "the tensor of positions");
  const int64_t pairs = integer_attribute(c, "rotary_embedding_dim", 0)
                            ? positive_attribute(c, "rotary_embedding_dim", 0) / 2
                            : require_size(c, dim_of(input_of_rank(c, 2, 2), 1));
  const bool flat = rank_of(x) == 3;
  if (flat) x = to_heads(g, x, ir_dim(g, positive_attribute(c, "num_heads", 0)));
  value *position = ir_take(g, ir_move_axis(g, ids, 0, 2), 2, position_streams(c, ir_dim(g, pairs)));
  for (int i = 0; i < 2; i++) {
    value *table = input(c, 2 + i);
    ir_require_rank(table, 2, "a table of sines or cosines");
    ir_require_at_least(g, dim_of(table, 1), ir_dim(g, pairs), "the width of a table of sines or cosines");
    table = ir_unsqueeze(g, ir_slice_axis(g, table, 1, ir_dim(g, 0), ir_dim(g, pairs)), 0);
    tables[i] = times(g, widen(g, ir_gather(g, table, AXIS(1), &position)), float_attribute(c, "scale", 1));
  }
  const attribute_list settings = with_integer(c, with_integer(c, NO_SETTINGS, "rotary_embedding_dim", 2 * pairs),
                                               "interleaved", integer_attribute(c, "interleaved", 0));
  value *y = STANDARD(c, "RotaryEmbedding", settings, x, tables[0], tables[1]);
  return flat ? from_heads(g, y) : y;
}

static const operator_entry entries[] = {
    {"GatedAdd", gated_add, 0},
    {"GatedRMSNorm", gated_rms_norm, 0},
    {"LinearAttentionGate", linear_attention_gate, 0},
    {"MRotaryEmbedding", multimodal_rotary_embedding, 0},
};
OPERATOR_FAMILY(microsoft_gated, "com.microsoft", entries);
