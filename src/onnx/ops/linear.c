// Matrix products.
#include "onnx/formula.h"

static value *matmul(call *c) { return matrix_product(c->g, input(c, 0), input(c, 1)); }

static value *gemm_operand(call *c, int index, const char *transposed) {
  value *x = input(c, index);
  ir_require_rank(x, 2, "an operand");
  return integer_attribute(c, transposed, 0) ? ir_move_axis(c->g, x, 0, 1) : x;
}

static value *gemm(call *c) {
  graph *g = c->g;
  value *a = gemm_operand(c, 0, "transA"), *b = gemm_operand(c, 1, "transB"), *bias = optional_input(c, 2);
  const double beta = float_attribute(c, "beta", 1);
  value *y = times(g, ir_matmul(g, a, b), float_attribute(c, "alpha", 1));
  return bias && beta != 0 ? add(g, y, ir_broadcast(g, times(g, bias, beta), shape_of(y))) : y;
}

static const operator_entry entries[] = {
    {"Gemm", gemm, 0},
    {"MatMul", matmul, 0},
};
OPERATOR_FAMILY(linear, "", entries);
