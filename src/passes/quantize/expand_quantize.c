#include "passes/quantize/expand_quantize.h"

#include "graph/build.h"
#include "graph/constant.h"

// The type in which the arithmetic is done. It holds every value of the quantized type that matters exactly.
static stoker_type working_type(const value *real) {
  return element_of(real) == STOKER_FLOAT64 ? STOKER_FLOAT64 : STOKER_FLOAT32;
}

static value *shift(graph *g, function fn, value *x, value *zero) {
  scalar known;
  if (value_is_uniform(g->module, zero, &known) && !known.u) return x;
  return ir_binary(g, fn, x, ir_cast(g, zero, element_of(x)));
}

static value *bound(graph *g, combiner opposite, stoker_type type, stoker_type as) {
  if (type_is_float(type)) return ir_number(g, as, opposite == COMBINE_MAX ? -type_largest(type) : type_largest(type));
  return ir_number(g, as, scalar_cast(type, STOKER_FLOAT64, combiner_identity(opposite, type)).f);
}

value *expand_quantize(graph *g, const node *quantize) {
  const stoker_type to = element_of(result_of(quantize));
  const stoker_type wide = type_bits(to) > 16 ? STOKER_FLOAT64 : working_type(input_of(quantize, 0));
  value *x = ir_cast(g, ir_binary(g, FN_DIV, input_of(quantize, 0), input_of(quantize, 1)), wide);
  x = shift(g, FN_ADD, type_is_float(to) ? x : ir_unary(g, FN_ROUND, x), input_of(quantize, 2));
  x = ir_binary(g, FN_MAX, x, bound(g, COMBINE_MAX, to, wide));
  return ir_cast(g, ir_binary(g, FN_MIN, x, bound(g, COMBINE_MIN, to, wide)), to);
}

value *expand_dequantize(graph *g, const node *dequantize) {
  const stoker_type wide = working_type(result_of(dequantize));
  value *x = shift(g, FN_SUB, ir_cast(g, input_of(dequantize, 0), wide), input_of(dequantize, 2));
  return ir_cast(g, ir_binary(g, FN_MUL, x, ir_cast(g, input_of(dequantize, 1), wide)),
                 element_of(result_of(dequantize)));
}
