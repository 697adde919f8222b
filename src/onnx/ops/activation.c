// Activation functions that are made of several scalar functions.
#include "onnx/formula.h"

static value *wide_input(call *c) { return widen(c->g, input(c, 0)); }
static value *narrow_result(call *c, value *y) { return ir_cast(c->g, y, element_of(input(c, 0))); }

static value *relu(call *c) { return ir_binary_number(c->g, FN_MAX, input(c, 0), 0); }

static value *gelu(call *c) {
  return ir_unary(c->g, CHOICE(c, "approximate", "none", "tanh") ? FN_GELU_TANH : FN_GELU, input(c, 0));
}

static value *leaky_relu(call *c) {
  graph *g = c->g;
  const double alpha = float_attribute(c, "alpha", 0.01f);
  if (alpha == 0) return relu(c);
  value *x = input(c, 0), *leak = times(g, x, alpha);
  return alpha > 0 && alpha <= 1 ? maximum(g, x, leak) : ir_select(g, is_negative(g, x), leak, x);
}

static value *parametric_relu(call *c) {
  graph *g = c->g;
  value *x = input(c, 0), *slope = input(c, 1);
  if (c->opset < 7 && rank_of(slope) == 1 && rank_of(x) > 1) slope = ir_along(g, slope, 1, rank_of(x));
  return ir_select(g, is_negative(g, x), multiply(g, x, slope), x);
}

static value *thresholded_relu(call *c) {
  value *x = input(c, 0);
  return or_zero(c->g, less(c->g, number_like(c->g, x, float_attribute(c, "alpha", 1)), x), x);
}

// gain * (x if it is positive, else alpha * (exp(x * rate) - 1))
static value *exponential_unit(call *c, double alpha, double rate, double gain) {
  graph *g = c->g;
  value *x = wide_input(c), *tail = times(g, plus(g, ir_unary(g, FN_EXP, times(g, x, rate)), -1), alpha);
  return narrow_result(c, times(g, ir_select(g, is_negative(g, x), tail, x), gain));
}

static value *elu(call *c) { return exponential_unit(c, float_attribute(c, "alpha", 1), 1, 1); }

static value *celu(call *c) {
  const double alpha = float_attribute(c, "alpha", 1);
  return exponential_unit(c, alpha, 1 / alpha, 1);
}

static value *selu(call *c) {
  return exponential_unit(c, float_attribute(c, "alpha", 1.67326319), 1, float_attribute(c, "gamma", 1.05070102));
}

static value *ramp(graph *g, value *x, double alpha, double beta) {
  return clamp(g, plus(g, times(g, x, alpha), beta), 0, 1);
}

static value *hard_sigmoid(call *c) {
  return narrow_result(c,
                       ramp(c->g, wide_input(c), float_attribute(c, "alpha", 0.2f), float_attribute(c, "beta", 0.5)));
}

static value *hard_swish(call *c) {
  value *x = wide_input(c);
  return narrow_result(c, multiply(c->g, x, ramp(c->g, x, 1.0 / 6, 0.5)));
}

static value *swish(call *c) {
  const double alpha = float_attribute(c, "alpha", 1);
  if (alpha == 1) return ir_unary(c->g, FN_SILU, input(c, 0));
  value *x = wide_input(c);
  return narrow_result(c, multiply(c->g, x, ir_unary(c->g, FN_SIGMOID, times(c->g, x, alpha))));
}

static value *mish(call *c) {
  value *x = wide_input(c);
  return narrow_result(c, multiply(c->g, x, ir_unary(c->g, FN_TANH, ir_unary(c->g, FN_SOFTPLUS, x))));
}

static value *softsign(call *c) {
  value *x = wide_input(c);
  return narrow_result(c, divide(c->g, x, plus(c->g, ir_unary(c->g, FN_ABS, x), 1)));
}

static value *shrink(call *c) {
  graph *g = c->g;
  value *x = type_is_float(element_of(input(c, 0))) ? wide_input(c) : ir_cast(g, input(c, 0), STOKER_FLOAT64);
  const double bias = float_attribute(c, "bias", 0), limit = float_attribute(c, "lambd", 0.5);
  value *above = or_zero(g, less(g, number_like(g, x, limit), x), plus(g, x, -bias));
  return narrow_result(c, ir_select(g, ir_binary_number(g, FN_LESS, x, -limit), plus(g, x, bias), above));
}

static const operator_entry entries[] = {
    {"Celu", celu, 0},
    {"Elu", elu, 0},
    {"Gelu", gelu, 0},
    {"HardSigmoid", hard_sigmoid, 0},
    {"HardSwish", hard_swish, 0},
    {"LeakyRelu", leaky_relu, 0},
    {"Mish", mish, 0},
    {"PRelu", parametric_relu, 0},
    {"Relu", relu, 0},
    {"Selu", selu, 0},
    {"Shrink", shrink, 0},
    {"Softsign", softsign, 0},
    {"Swish", swish, 0},
    {"ThresholdedRelu", thresholded_relu, 0},
};
OPERATOR_FAMILY(activation, "", entries);
