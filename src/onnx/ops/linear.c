// Matrix products.
#include <math.h>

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
  const double alpha = float_attribute(c, "alpha", 1), beta = float_attribute(c, "beta", 1);
  value *product = ir_matmul(g, a, b);
  if (bias) ir_require_same_type(product, bias);
  // A factor takes its operand's type, so integers that meet a fraction go by way of FP64.
  const bool scalable = type_is_float(element_of(product)) || (alpha == floor(alpha) && beta == floor(beta));
  const stoker_type type = scalable ? element_of(product) : STOKER_FLOAT64;
  value *y = times(g, ir_cast(g, product, type), alpha);
  if (bias && beta != 0) y = add(g, y, ir_broadcast(g, times(g, ir_cast(g, bias, type), beta), shape_of(y)));
  return ir_cast(g, y, element_of(product));
}

// Gaussian elimination with partial pivoting, written out one column at a time.
static value *determinant(call *c) {
  enum { LARGEST_ORDER = 512 };
  graph *g = c->g;
  value *x = widen(g, input_of_rank(c, 0, 2));
  const int rank = rank_of(x), row = rank - 2, column = rank - 1;
  const int64_t order = require_size(c, dim_of(x, column));
  ir_require_equal(g, dim_of(x, row), ir_dim(g, order), "the number of rows of a square matrix");
  if (order > LARGEST_ORDER)
    fail(STOKER_UNSUPPORTED, "Compute the determinant outside the model.", "the matrix has more than %d rows",
         LARGEST_ORDER);
  const dim one = ir_dim(g, 1);
  value *product = ir_full(g, element_of(x), shape_with(shape_with(shape_of(x), row, one), column, one), 1);
  for (int64_t left = order - 1; left >= 0; left--) {
    value *best = ir_reduce(g, COMBINE_ARGMAX, ir_unary(g, FN_ABS, pick(g, x, column, 0)), AXIS(row));
    value *pivot_row = ir_gather(g, x, AXIS(row), &best), *pivot = pick(g, pivot_row, column, 0);
    product = multiply(g, product, ir_select(g, ir_cast(g, best, STOKER_BOOL), ir_unary(g, FN_NEG, pivot), pivot));
    // The other rows, with the first in the pivot row's place.
    value *others = plus(g, positions(g, STOKER_INT64, ir_dim(g, left), row, rank), 1);
    others = or_zero(g, differs(g, others, best), others);
    x = ir_gather(g, x, AXIS(row), &others);
    value *factor = or_zero(g, ir_cast(g, pivot, STOKER_BOOL), divide(g, pick(g, x, column, 0), pivot));
    x = ir_slice_axis(g, subtract(g, x, multiply(g, factor, pivot_row)), column, one, ir_dim(g, left));
  }
  return ir_cast(g, squeeze_axes(g, product, AXIS(row) | AXIS(column)), element_of(input(c, 0)));
}

static const operator_entry entries[] = {
    {"Det", determinant, 0},
    {"Gemm", gemm, 0},
    {"MatMul", matmul, 0},
};
OPERATOR_FAMILY(linear, "", entries);
