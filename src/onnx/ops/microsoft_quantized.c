// The operators that ONNX Runtime's quantizer writes. Most are a standard one between dequantizing and quantizing.
#include "onnx/compose.h"
#include "onnx/formula.h"
#include "onnx/ops/microsoft.h"
#include "onnx/ops/recurrent.h"

// Input `index` as floats, given that its scale and its zero point follow it.
static value *dequantized(const call *c, int index) {
  return STANDARD(c, "DequantizeLinear", NO_SETTINGS, input(c, index), input(c, index + 1),
                  optional_input(c, index + 2));
}

// By the scale at `index` and the zero point after it, which when left out is a 0 of the type of input `like`.
static value *quantized(const call *c, value *y, int index, int like) {
  value *zero = optional_input(c, index + 1) ? input(c, index + 1) : number_like(c->g, input(c, like), 0);
  return STANDARD(c, "QuantizeLinear", NO_SETTINGS, y, input(c, index), zero);
}

// ---- QLinear operators ----

static value *binary(call *c) {
  value *a = dequantized(c, 0), *b = dequantized(c, 3);
  return quantized(c, ir_binary(c->g, c->variant, a, b), 6, 0);
}

static value *unary(call *c) {
  graph *g = c->g;
  const bool last = integer_attribute(c, "channels_last", 0);
  value *x = dequantized(c, 0);
  if (last) x = ir_move_axis(g, x, normalise_axis(-1, rank_of(x)), normalise_axis(1, rank_of(x)));
  value *y = STANDARD(c, c->node->op_type + strlen("QLinear"), c->node->attributes, x);
  return quantized(c, last ? ir_move_axis(g, y, 1, rank_of(y) - 1) : y, 3, 0);
}

static value *softmax(call *c) {
  value *x = dequantized(c, 0);
  const int axis = axis_attribute(c, -1, rank_of(x));
  value *rows = integer_attribute(c, "opset", 13) < 13 ? merge_axes(c->g, x, axis, rank_of(x)) : x;
  return quantized(c, ir_reshape(c->g, ir_softmax(c->g, rows, axis, false), shape_of(x)), 3, 0);
}

static value *concat(call *c) {
  value_list parts = {0};
  for (int i = 2; i < c->inputs.count; i += 3) PUSH(c->g->module->arena, parts, quantized(c, dequantized(c, i), 0, 2));
  return standard_outputs(c, "Concat", c->node->attributes, parts.items, parts.count, 1)[0];
}

static value *where(call *c) {
  value *then = quantized(c, dequantized(c, 1), 7, 1), *otherwise = quantized(c, dequantized(c, 4), 7, 1);
  return ir_select(c->g, input(c, 0), then, otherwise);
}

static value *conv(call *c) {
  graph *g = c->g;
  if (!integer_attribute(c, "channels_last", 0)) return as_standard(c);
  const int last = rank_of(input_of_rank(c, 0, 3)) - 1;
  c->inputs.items[0] = ir_move_axis(g, input(c, 0), last, 1);
  return ir_move_axis(g, as_standard(c), 1, last);
}

// ---- Products of integers ----

static value *integer_product(const call *c, value *a, value *a_zero, value *b, value *b_zero) {
  return STANDARD(c, "MatMulInteger", NO_SETTINGS, a, b, a_zero, b_zero);
}

static value *rescale(const call *c, value *product, value *a_scale, value *b_scale, value *bias) {
  value *y = multiply(c->g, ir_cast(c->g, product, element_of(a_scale)), multiply(c->g, a_scale, b_scale));
  return bias ? add(c->g, y, bias) : y;
}

static value *gemm(call *c) {
  graph *g = c->g;
  value *a = input(c, 0), *b = input(c, 3);
  ir_require_rank(a, 2, "A");
  ir_require_rank(b, 2, "B");
  if (integer_attribute(c, "transA", 0)) a = ir_move_axis(g, a, 0, 1);
  if (integer_attribute(c, "transB", 0)) b = ir_move_axis(g, b, 0, 1);
  value *product = integer_product(c, a, optional_input(c, 2), b, optional_input(c, 5));
  if (optional_input(c, 6)) product = add(g, product, input(c, 6));
  value *y = rescale(c, product, times(g, input(c, 1), float_attribute(c, "alpha", 1)), input(c, 4), NULL);
  return optional_input(c, 7) ? quantized(c, y, 7, 0) : y;
}

static value *matmul_to_float(call *c) {
  value *product = integer_product(c, input(c, 0), optional_input(c, 4), input(c, 1), optional_input(c, 5));
  return rescale(c, product, input(c, 2), input(c, 3), optional_input(c, 6));
}

// Of the first input, which it quantizes.
static value *dynamic_product(const call *c, value *b, value *b_scale, value *b_zero, value *bias) {
  value **a = standard_outputs(c, "DynamicQuantizeLinear", NO_SETTINGS, (value *[]){input(c, 0)}, 1, 3);
  return rescale(c, integer_product(c, a[0], a[2], b, b_zero), a[1], b_scale, bias);
}

static value *dynamic_matmul(call *c) {
  return dynamic_product(c, input(c, 1), input(c, 2), optional_input(c, 3), optional_input(c, 4));
}

static value *attention(call *c) {
  value *product = integer_product(c, input(c, 0), optional_input(c, 6), input(c, 1), optional_input(c, 7));
  value *projected = rescale(c, product, input(c, 3), input(c, 4), input(c, 2));
  return attend_packed(c, projected, optional_input(c, 5), optional_input(c, 8), NULL);
}

// ---- LSTM: the input is rounded to 8 bits, and the state stays in floats ----

enum { LSTM_W = 1, LSTM_R, LSTM_FACTORS = 8 };

// Weights are [direction, inputs, gates], with a scale and a zero point for each direction or each column. This gives
// one of those two as [direction, gates].
static value *lstm_factor(const call *c, int weights, int which) {
  ir_require_rank(input(c, weights), 3, "a tensor of weights");
  value *given = input_of_rank(c, LSTM_FACTORS + 2 * (weights - LSTM_W) + which, 1);
  return ir_broadcast(c->g, rank_of(given) == 1 ? ir_unsqueeze(c->g, given, 1) : given,
                      shape_remove(shape_of(input(c, weights)), 1));
}

static value *lstm(call *c) {
  graph *g = c->g;
  value *of_w[2], *of_r[2];
  for (int i = 0; i < 2; i++) {
    of_w[i] = merge_axes(g, lstm_factor(c, LSTM_W, i), 0, 2);
    of_r[i] = ir_unsqueeze(g, lstm_factor(c, LSTM_R, i), 2);
  }
  value *w = merge_axes(g, ir_move_axis(g, input(c, LSTM_W), 0, 1), 1, 3);
  c->inputs.items[0] = dynamic_product(c, w, of_w[0], of_w[1], NULL);
  c->inputs.items[LSTM_R] = ir_dequantize(g, ir_move_axis(g, input(c, LSTM_R), 1, 2), of_r[0], of_r[1]);
  return projected_lstm(c);
}

static const operator_entry entries[] = {
    {"DequantizeLinear", as_standard, 0},
    {"DynamicQuantizeLSTM", lstm, 0},
    {"DynamicQuantizeMatMul", dynamic_matmul, 0},
    {"MatMulIntegerToFloat", matmul_to_float, 0},
    {"QAttention", attention, 0},
    {"QGemm", gemm, 0},
    {"QLinearAdd", binary, FN_ADD},
    {"QLinearAveragePool", unary, 0},
    {"QLinearConcat", concat, 0},
    {"QLinearConv", conv, 0},
    {"QLinearGlobalAveragePool", unary, 0},
    {"QLinearLeakyRelu", unary, 0},
    {"QLinearMul", binary, FN_MUL},
    {"QLinearSigmoid", unary, 0},
    {"QLinearSoftmax", softmax, 0},
    {"QLinearWhere", where, 0},
    {"QuantizeLinear", as_standard, 0},
};
OPERATOR_FAMILY(microsoft_quantized, "com.microsoft", entries);
