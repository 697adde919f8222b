// The fused operators that ONNX Runtime's optimizer writes. They are taken apart, and Stoker fuses them its own way.
#include "onnx/compose.h"
#include "onnx/formula.h"

static value *with_bias(const call *c, value *x, int index) {
  return optional_input(c, index) ? add(c->g, x, input(c, index)) : x;
}

// ---- Activations ----

static value *gelu(call *c) { return ir_unary(c->g, c->variant, with_bias(c, input(c, 0), 1)); }

static value *quick_gelu(call *c) {
  return STANDARD(c, "Swish", with_float(c, NO_SETTINGS, "alpha", float_attribute(c, "alpha", 1.702f)), input(c, 0));
}

static value *bias_add(call *c) { return add(c->g, with_bias(c, input(c, 0), 1), input(c, 2)); }

static value *bias_split_gelu(call *c) {
  graph *g = c->g;
  value *x = with_bias(c, input_of_rank(c, 0, 1), 1);
  const int last = rank_of(x) - 1;
  const dim half = dim_over(dim_of(x, last), 2);
  value *gate = ir_unary(g, FN_GELU, ir_slice_axis(g, x, last, half, half));
  return multiply(g, ir_slice_axis(g, x, last, ir_dim(g, 0), half), gate);
}

// ---- Products ----

static value *fused_activation(const call *c, value *x, number_queue *alphas, number_queue *betas) {
  const char *name = string_attribute(c, "activation", "");
  return *name ? apply_activation(c, c->g, take_activation(name, alphas, betas), x) : x;
}

static value *fused_conv(call *c) {
  value *y = STANDARD(c, "Conv", c->node->attributes, input(c, 0), input(c, 1), optional_input(c, 2));
  number_queue parameters = floats_queue(c, "activation_params");
  return fused_activation(c, with_bias(c, y, 3), &parameters, &parameters);
}

static value *channels_first(const call *c, int index) {
  value *x = input_of_rank(c, index, 3);
  return ir_move_axis(c->g, x, rank_of(x) - 1, 1);
}

static value *channels_last(const call *c, value *x) { return ir_move_axis(c->g, x, 1, rank_of(x) - 1); }

static value *nhwc_conv(call *c) {
  value *x = channels_first(c, 0), *weights = channels_first(c, 1);
  value *y = channels_last(c, STANDARD(c, "Conv", c->node->attributes, x, weights, optional_input(c, 2)));
  number_queue parameters = floats_queue(c, "activation_params");
  return fused_activation(c, with_bias(c, y, 3), &parameters, &parameters);
}

static value *nhwc_max_pool(call *c) {
  return channels_last(c, STANDARD(c, "MaxPool", c->node->attributes, channels_first(c, 0)));
}

static value *fused_gemm(call *c) {
  value *y = STANDARD(c, "Gemm", c->node->attributes, input(c, 0), input(c, 1), optional_input(c, 2));
  number_queue alphas = floats_queue(c, "activation_alpha"), betas = floats_queue(c, "activation_beta");
  if (!betas.count) betas = floats_queue(c, "activation_gamma");
  return fused_activation(c, y, &alphas, &betas);
}

static value *gemm_fast_gelu(call *c) {
  return ir_unary(c->g, FN_GELU_TANH, with_bias(c, matrix_product(c->g, input(c, 0), input(c, 1)), 2));
}

static value *factor(const call *c, int index, const char *transpose, const char *transpose_batch) {
  value *x = input(c, index);
  const int rank = rank_of(x);
  if (rank > 2 && integer_attribute(c, transpose_batch, 0)) x = ir_move_axis(c->g, x, 0, rank - 2);
  return rank > 1 && integer_attribute(c, transpose, 0) ? ir_move_axis(c->g, x, rank - 1, rank - 2) : x;
}

static value *fused_matmul(call *c) {
  value *a = factor(c, 0, "transA", "transBatchA"), *b = factor(c, 1, "transB", "transBatchB");
  return times(c->g, matrix_product(c->g, a, b), float_attribute(c, "alpha", 1));
}

// ---- Normalization ----

static value *normalize_rows(const call *c, value *x, bool centred, value *scale, value *bias) {
  if (!rank_of(x)) fail_invalid_model("a scalar cannot be normalized");
  value *y = ir_norm(c->g, x, AXIS(rank_of(x) - 1), float_attribute(c, "epsilon", 1e-12f), centred);
  return scale_and_shift(c->g, y, rank_of(x) - 1, scale, bias);
}

static value *inverse_deviation(graph *g, value *x, axis_set axes, double epsilon) {
  value *variance = mean_over(g, square(g, ir_cast(g, x, STOKER_FLOAT32)), axes);
  return divide(g, number_like(g, variance, 1), ir_unary(g, FN_SQRT, plus(g, variance, epsilon)));
}

static void set_row_statistics(const call *c, value *x, bool centred) {
  graph *g = c->g;
  const axis_set row = AXIS(normalise_axis(-1, rank_of(x)));
  x = ir_cast(g, x, STOKER_FLOAT32);
  value *mean = mean_over(g, centred ? x : ir_full(g, STOKER_FLOAT32, shape_of(x), 0), row);
  set_output(c, 1, mean);
  set_output(c, 2, inverse_deviation(g, subtract(g, x, mean), row, float_attribute(c, "epsilon", 1e-12f)));
}

static value *skip_layer_norm(call *c) {
  const bool centred = c->variant;
  value *sum = add(c->g, with_bias(c, input(c, 0), centred ? 4 : 3), input(c, 1));
  if (wants_output(c, 1) || wants_output(c, 2)) set_row_statistics(c, sum, centred);
  set_output(c, 3, sum);
  return normalize_rows(c, sum, centred, input(c, 2), centred ? optional_input(c, 3) : NULL);
}

enum { IDS, SEGMENTS, WORD_TABLE, POSITION_TABLE, SEGMENT_TABLE, SCALE, BIAS, MASK, POSITIONS };
// In the quantized form, the mask is followed by a scale for each of the five weights, and then by their zero points.
enum { FLOATS, QUANTIZED };
enum { TO_OWN_SCALE = POSITIONS - WORD_TABLE, TO_OWN_ZERO = TO_OWN_SCALE + 5 };

// Those rows of it, or with NULL, the whole.
static value *embedding_weights(const call *c, int index, value *rows) {
  value *x = rows ? ir_take(c->g, input_of_rank(c, index, 2), 0, rows) : input(c, index);
  if (c->variant == FLOATS) return x;
  return STANDARD(c, "DequantizeLinear", NO_SETTINGS, x, input(c, index + TO_OWN_SCALE), input(c, index + TO_OWN_ZERO));
}

static value *embed_layer_norm(call *c) {
  graph *g = c->g;
  value *ids = input(c, IDS), *mask = optional_input(c, MASK);
  value *position = c->variant == FLOATS ? optional_input(c, POSITIONS) : NULL;
  ir_require_rank(ids, 2, "the tensor of ids");
  value *sum = embedding_weights(c, WORD_TABLE, ids);
  sum = add(g, sum, embedding_weights(c, POSITION_TABLE, position ? position : ir_iota(g, dim_of(ids, 1))));
  if (optional_input(c, SEGMENTS)) sum = add(g, sum, embedding_weights(c, SEGMENT_TABLE, input(c, SEGMENTS)));

  const shape batch = SHAPE(dim_of(ids, 0));
  value *kept = mask ? ir_cast(g, ir_binary_number(g, FN_EQUAL, mask, 1), STOKER_INT32) : NULL;
  set_output(
      c, 1, kept ? ir_reshape(g, ir_reduce(g, COMBINE_SUM, kept, AXIS(1)), batch) : ir_full(g, STOKER_INT32, batch, 0));
  set_output(c, 2, sum);
  return normalize_rows(c, sum, true, embedding_weights(c, SCALE, NULL), embedding_weights(c, BIAS, NULL));
}

static value *group_norm(call *c) {
  const bool last = integer_attribute(c, "channels_last", 1);
  const attribute_list settings =
      with_integer(c, c->node->attributes, "num_groups", positive_attribute(c, "groups", 0));
  value *y = STANDARD(c, "GroupNormalization", settings, last ? channels_first(c, 0) : input(c, 0),
                      ir_cast(c->g, input(c, 1), element_of(input(c, 0))),
                      ir_cast(c->g, input(c, 2), element_of(input(c, 0))));
  if (integer_attribute(c, "activation", 0)) y = ir_unary(c->g, FN_SILU, y);
  return last ? channels_last(c, y) : y;
}

// What is added may be one number for each image and channel.
static value *skip_group_norm(call *c) {
  graph *g = c->g;
  value *x = input(c, 0), *skip = input(c, 3);
  ir_require_rank(x, 4, "the input");
  const int channels = integer_attribute(c, "channels_last", 1) ? 3 : 1;
  if (rank_of(skip) == 2) skip = ir_move_axis(g, ir_unsqueeze(g, ir_unsqueeze(g, skip, 2), 2), 1, channels);
  c->inputs.items[0] = scale_and_shift(g, add(g, x, skip), channels, NULL, optional_input(c, 4));
  set_output(c, 1, input(c, 0));
  return group_norm(c);
}

static const operator_entry entries[] = {
    {"BiasAdd", bias_add, 0},
    {"BiasGelu", gelu, FN_GELU},
    {"BiasSplitGelu", bias_split_gelu, 0},
    {"EmbedLayerNormalization", embed_layer_norm, FLOATS},
    {"FastGelu", gelu, FN_GELU_TANH},
    {"FusedConv", fused_conv, 0},
    {"FusedGemm", fused_gemm, 0},
    {"FusedMatMul", fused_matmul, 0},
    {"Gelu", gelu, FN_GELU},
    {"GemmFastGelu", gemm_fast_gelu, 0},
    {"GroupNorm", group_norm, 0},
    {"NhwcConv", nhwc_conv, 0},
    {"NhwcFusedConv", nhwc_conv, 0},
    {"NhwcMaxPool", nhwc_max_pool, 0},
    {"QEmbedLayerNormalization", embed_layer_norm, QUANTIZED},
    {"QuickGelu", quick_gelu, 0},
    {"SkipGroupNorm", skip_group_norm, 0},
    {"SkipLayerNormalization", skip_layer_norm, true},
    {"SkipSimplifiedLayerNormalization", skip_layer_norm, false},
    {"TransposeMatMul", fused_matmul, 0},
};
OPERATOR_FAMILY(microsoft_fused, "com.microsoft", entries);

// ONNX Runtime writes this one into ONNX's own domain.
static value *simplified_layer_norm(call *c) {
  const int rank = rank_of(input(c, 0));
  const axis_set axes = axis_range(axis_attribute(c, -1, rank), rank);
  if (wants_output(c, 1))
    set_output(c, 1, inverse_deviation(c->g, input(c, 0), axes, float_attribute(c, "epsilon", 1e-5f)));
  return STANDARD(c, "RMSNormalization", c->node->attributes, input(c, 0), input(c, 1));
}

static const operator_entry squatters[] = {{"SimplifiedLayerNormalization", simplified_layer_norm, 0}};
OPERATOR_FAMILY(microsoft_legacy, "", squatters);
