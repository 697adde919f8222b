// Quantization, and the operators that work on quantized tensors.
#include "onnx/formula.h"
#include "onnx/ops/window.h"

// A scale or a zero point, given once or for each position along `axis`, ready to be broadcast to a tensor like x.
static value *per_axis(graph *g, value *parameter, const value *x, int64_t axis) {
  if (dim_is(ir_count(g, parameter), 1)) return ir_reshape(g, parameter, SCALAR_SHAPE);
  if (rank_of(parameter) == 1) parameter = ir_along(g, parameter, normalise_axis(axis, rank_of(x)), rank_of(x));
  return ir_broadcast(g, parameter, shape_of(x));
}

// Gives FP32. `zero` may be NULL.
static value *dequantize_along(graph *g, value *x, value *scale, value *zero, int64_t axis) {
  scale = per_axis(g, widen(g, scale), x, axis);
  return ir_dequantize(g, x, scale, zero ? per_axis(g, zero, x, axis) : number_like(g, x, 0));
}

static value *quantize_along(graph *g, value *x, value *scale, value *zero, int64_t axis) {
  return ir_quantize(g, x, per_axis(g, ir_cast(g, scale, element_of(x)), x, axis), per_axis(g, zero, x, axis));
}

// Lines x, scale and zero point up with one another. Where whole blocks fill the axis, x's axis is split in two.
static void line_up(call *c, value **operands) {
  graph *g = c->g;
  value *x = operands[0];
  if (!integer_attribute(c, "block_size", 0)) {
    for (int i = 1; i < 3; i++) operands[i] = per_axis(g, operands[i], x, integer_attribute(c, "axis", 1));
    return;
  }
  const int axis = axis_attribute(c, 1, rank_of(x));
  const int64_t block = positive_attribute(c, "block_size", 0);
  const dim length = dim_of(x, axis), blocks = dim_ceil_over(length, block);
  const bool whole = dim_is_multiple(length, block) && !dim_is(length, 0);
  if (whole) operands[0] = split_axis(g, x, axis, blocks);
  for (int i = 1; i < 3; i++) {
    value *each = ir_broadcast(g, operands[i], shape_with(shape_of(x), axis, blocks));
    operands[i] = whole
                      ? ir_unsqueeze(g, each, axis + 1)
                      : ir_slice_axis(g, repeat_elements(g, each, axis, ir_dim(g, block)), axis, ir_dim(g, 0), length);
  }
}

static value *quantize_linear(call *c) {
  graph *g = c->g;
  value *x = input(c, 0), *scale = input(c, 1), *zero = optional_input(c, 2);
  const bool plain_scale = type_is_float(element_of(scale)) && type_bits(element_of(scale)) >= 16;
  const stoker_type real = type_attribute(c, "precision", plain_scale ? element_of(scale) : STOKER_FLOAT32);
  if (!zero) zero = ir_number(g, type_attribute(c, "output_dtype", STOKER_UINT8), 0);
  const stoker_type to = element_of(zero);
  value *operands[] = {ir_cast(g, x, real), ir_cast(g, scale, real), zero};
  line_up(c, operands);
  const bool overflows = type_is_float(to) && type_bits(to) == 8 && !integer_attribute(c, "saturate", 1);
  value *y = overflows ? ir_cast(g, add(g, divide(g, operands[0], operands[1]), ir_cast(g, operands[2], real)), to)
                       : ir_quantize(g, operands[0], operands[1], operands[2]);
  return ir_reshape(g, y, shape_of(x));
}

static value *dequantize_linear(call *c) {
  graph *g = c->g;
  value *x = input(c, 0), *scale = input(c, 1), *zero = optional_input(c, 2);
  const stoker_type to =
      type_attribute(c, "output_dtype", type_bits(element_of(scale)) < 16 ? STOKER_FLOAT32 : element_of(scale));
  value *operands[] = {x, element_of(scale) == to ? scale : widen(g, scale), zero ? zero : number_like(g, x, 0)};
  line_up(c, operands);
  return ir_reshape(g, ir_cast(g, ir_dequantize(g, operands[0], operands[1], operands[2]), to), shape_of(x));
}

static value *dynamic_quantize_linear(call *c) {
  graph *g = c->g;
  value *x = input(c, 0);
  const axis_set all = axis_range(0, rank_of(x));
  value *low = ir_binary_number(g, FN_MIN, ir_reduce(g, COMBINE_MIN, x, all), 0);
  value *high = ir_binary_number(g, FN_MAX, ir_reduce(g, COMBINE_MAX, x, all), 0);
  value *range = ir_select(g, equal(g, low, high), number_like(g, x, 1), subtract(g, high, low));
  value *scale = ir_reshape(g, ir_binary_number(g, FN_DIV, range, 255), SCALAR_SHAPE);
  value *zero =
      ir_quantize(g, ir_reshape(g, ir_unary(g, FN_NEG, low), SCALAR_SHAPE), scale, ir_number(g, STOKER_UINT8, 0));
  set_output(c, 1, scale);
  set_output(c, 2, zero);
  return ir_quantize(g, x, scale, zero);
}

// ---- Integer products ----
// (a - p)(b - q) is ab - p(1b) - q(a1) + pq(11), where 1 is a tensor of ones, so the operands keep their 8 bits.

// A zero point as INT32; NULL where it is absent or known to be 0.
static value *offset(graph *g, value *zero) {
  scalar known;
  return !zero || (value_is_uniform(g->module, zero, &known) && !known.i) ? NULL : ir_cast(g, zero, STOKER_INT32);
}

static void require_bytes(const value *x) {
  if (!type_is_integer(element_of(x)) || type_bits(element_of(x)) != 8)
    fail_invalid_model("an operand is %s, but must be int8 or uint8", stoker_type_name(element_of(x)));
}

// The exact INT32 product of two 8-bit matrices less their zero points, which may be NULL.
static value *integer_matmul(graph *g, value *a, value *b, value *a_zero, value *b_zero) {
  require_bytes(a);
  require_bytes(b);
  const bool row = rank_of(a) == 1, column = rank_of(b) == 1;
  if (row) a = ir_unsqueeze(g, a, 0);
  if (column) b = ir_unsqueeze(g, b, 1);
  value *p = offset(g, a_zero), *q = offset(g, b_zero);
  // These come before the product, so that its epilogue can read them.
  value *row_sums = q ? ir_reduce(g, COMBINE_SUM, ir_cast(g, a, STOKER_INT32), AXIS(rank_of(a) - 1)) : NULL;
  value *y = ir_matmul(g, a, b);
  if (p) {
    if (rank_of(p) == 1) p = ir_unsqueeze(g, p, 1);
    value *sums = ir_reduce(g, COMBINE_SUM, ir_cast(g, b, STOKER_INT32), AXIS(rank_of(b) - 2));
    if (q) sums = subtract(g, sums, multiply(g, q, dim_like(g, q, dim_of(b, rank_of(b) - 2))));
    y = subtract(g, y, multiply(g, p, sums));
  }
  if (q) y = subtract(g, y, multiply(g, q, row_sums));
  if (row) y = ir_squeeze(g, y, rank_of(y) - 2);
  return column ? ir_squeeze(g, y, rank_of(y) - 1) : y;
}

static value *matmul_integer(call *c) {
  return integer_matmul(c->g, input(c, 0), input(c, 1), optional_input(c, 2), optional_input(c, 3));
}

// Padding stands for the zero point. Once it is part of x, every window meets all the weights.
static value *take_in_padding(graph *g, value *x, value *zero, geometry *over) {
  dim before[MAX_RANK], after[MAX_RANK];
  for (int axis = 0; axis < rank_of(x); axis++) {
    before[axis] = axis < 2 ? ir_dim(g, 0) : over->window.before[axis - 2];
    after[axis] = axis < 2 ? ir_dim(g, 0) : over->after[axis - 2];
    if (axis >= 2) over->window.before[axis - 2] = ir_dim(g, 0);
  }
  return ir_pad(g, x, before, after, zero);
}

// For each filter, the sum of what its window holds. A group's channels are summed first, once for all the taps.
static value *window_sums(graph *g, value *x, const value *weights, const geometry *over, int64_t groups) {
  const dim count = ir_dim(g, groups);
  if (!dim_is(dim_of(weights, 1), 1))
    x = ir_squeeze(g, ir_reduce(g, COMBINE_SUM, ir_cast(g, split_axis(g, x, 1, count), STOKER_INT32), AXIS(2)), 2);
  value *ones = ir_full(g, element_of(x), shape_with(shape_with(shape_of(weights), 0, count), 1, ir_dim(g, 1)), 1);
  value *sums = ir_conv(g, x, ones, &over->window, over->space, groups, false);
  return repeat_elements(g, sums, 1, dim_div(dim_of(weights, 0), count));
}

// Groups of a few filters, as in a depthwise layer, cannot fill an integer dot product, and are faster as floats. That
// is exact at any precision: every format holds the differences of bytes, and FP32 the sums of this many of their
// products.
static bool suits_floats(const value *weights, int64_t groups) {
  enum { FEWEST_FILTERS = 16, MOST_TERMS = (1 << 24) / (255 * 255) };
  double terms = 1;
  for (int axis = 1; axis < rank_of(weights); axis++) terms *= (double)dim_of(weights, axis)->high;
  return groups > 1 && dim_of(weights, 0)->high / groups < FEWEST_FILTERS && terms <= MOST_TERMS;
}

static value *centred_floats(graph *g, value *codes, value *zero) {
  value *wide = ir_cast(g, codes, STOKER_FLOAT32);
  return zero ? subtract(g, wide, per_axis(g, ir_cast(g, zero, STOKER_FLOAT32), codes, 0)) : wide;
}

static value *conv_integer(call *c) {
  graph *g = c->g;
  value *x = input(c, 0), *weights = input(c, 1), *x_zero = scalar_input(c, 2);
  value *p = offset(g, x_zero), *q = offset(g, optional_input(c, 3));
  require_bytes(x);
  require_bytes(weights);
  const shape kernel = spatial_shape(weights);
  const int64_t groups = positive_attribute(c, "group", 1);
  geometry over = read_geometry(c, spatial_shape(x), &kernel);
  if (suits_floats(weights, groups)) {
    x = centred_floats(g, x, p), weights = centred_floats(g, weights, q);
    return ir_cast(g, ir_conv(g, x, weights, &over.window, over.space, groups, false), STOKER_INT32);
  }
  if (p) x = take_in_padding(g, x, x_zero, &over);
  value *y = ir_conv(g, x, weights, &over.window, over.space, groups, false);
  if (q) y = subtract(g, y, scale_and_shift(g, window_sums(g, x, weights, &over, groups), 1, q, NULL));
  if (!p) return y;
  value *centred = ir_cast(g, weights, STOKER_INT32);
  if (q) centred = subtract(g, centred, per_axis(g, q, weights, 0));
  value *sums = ir_reduce(g, COMBINE_SUM, centred, axis_range(1, rank_of(weights)));
  return subtract(g, y, multiply(g, p, per_axis(g, ir_reshape(g, sums, SHAPE(dim_of(weights, 0))), y, 1)));
}

// ---- Products between a dequantize and a quantize, which is the form that the passes recognise ----

static value *dequantized_input(call *c, int first, int64_t axis) {
  return dequantize_along(c->g, input(c, first), input(c, first + 1), input(c, first + 2), axis);
}

static value *qlinear_matmul(call *c) {
  value *a = dequantized_input(c, 0, -2), *b = dequantized_input(c, 3, -1);
  return quantize_along(c->g, matrix_product(c->g, a, b), input(c, 6), input(c, 7), -2);
}

static value *qlinear_conv(call *c) {
  graph *g = c->g;
  value *x = dequantized_input(c, 0, 1), *weights = dequantized_input(c, 3, 0), *bias = optional_input(c, 8);
  if (bias) bias = dequantize_along(g, bias, multiply(g, input(c, 1), input(c, 4)), NULL, 0);
  return quantize_along(g, scale_and_shift(g, convolve(c, x, weights), 1, NULL, bias), input(c, 6), input(c, 7), 1);
}

static const operator_entry entries[] = {
    {"ConvInteger", conv_integer, 0},
    {"DequantizeLinear", dequantize_linear, 0},
    {"DynamicQuantizeLinear", dynamic_quantize_linear, 0},
    {"MatMulInteger", matmul_integer, 0},
    {"QLinearConv", qlinear_conv, 0},
    {"QLinearMatMul", qlinear_matmul, 0},
    {"QuantizeLinear", quantize_linear, 0},
};
OPERATOR_FAMILY(quantization, "", entries);
