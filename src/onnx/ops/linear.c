// Matrix products, determinants and inverses.
#include <math.h>

#include "graph/build_control.h"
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

// ---- Elimination with partial pivoting, of matrices as [count,n,n or more] ----

static value *square_matrices(call *c) {
  graph *g = c->g;
  value *given = input_of_rank(c, 0, 2);
  const int rank = rank_of(given);
  const dim order =
      ir_require_equal(g, dim_of(given, rank - 2), dim_of(given, rank - 1), "the number of rows of a square matrix");
  return ir_reshape(g, widen(g, given),
                    SHAPE(shape_product(g->module->dims, &given->type.shape, 0, rank - 2), order, order));
}

// A turn of Gauss and Jordan's, on the matrices and, if `context` is not NULL, their determinants so far.
static turn_result eliminate_column(void *context, graph *g, value *turn, value *const *carried) {
  value *x = carried[0], *here = ir_along(g, turn, 0, 3), *row = positions(g, STOKER_INT64, dim_of(x, 1), 1, 3);
  value *size = ir_unary(g, FN_ABS, ir_gather(g, x, AXIS(2), &here));
  value *best = ir_reduce(g, COMBINE_ARGMAX, ir_select(g, less(g, row, here), number_like(g, x, -1), size), AXIS(1));
  value *pivot_row = ir_gather(g, x, AXIS(1), &best), *pivot = ir_gather(g, pivot_row, AXIS(2), &here);
  pivot_row = divide(g, pivot_row, pivot);
  if (context) pivot_row = or_zero(g, ir_cast(g, pivot, STOKER_BOOL), pivot_row);
  x = ir_select(g, equal(g, row, best), ir_gather(g, x, AXIS(1), &here), x);
  x = ir_select(g, equal(g, row, here), pivot_row,
                subtract(g, x, multiply(g, ir_gather(g, x, AXIS(2), &here), pivot_row)));
  turn_result result = {0};
  PUSH(g->module->arena, result.carried, x);
  if (context)
    PUSH(g->module->arena, result.carried,
         multiply(g, carried[1], ir_select(g, equal(g, best, here), pivot, ir_unary(g, FN_NEG, pivot))));
  return result;
}

// Of [matrix | identity].
static value *inverse(call *c) {
  graph *g = c->g;
  value *x = square_matrices(c);
  const dim order = dim_of(x, 1);
  value *identity = ir_cast(g, equal(g, positions(g, STOKER_INT64, order, 0, 2), ir_iota(g, order)), element_of(x));
  value_list carried = {0};
  PUSH(g->module->arena, carried, ir_concat(g, (value *[]){x, ir_broadcast(g, identity, shape_of(x))}, 2, 2));
  value *y = ir_slice_axis(g, ir_loop(g, order, carried, eliminate_column, NULL).items[0], 2, order, order);
  return ir_cast(g, ir_reshape(g, y, shape_of(input(c, 0))), element_of(input(c, 0)));
}

// Written out one column at a time, the matrices can shrink as they go.
static value *unrolled_determinant(graph *g, value *x) {
  const int rank = 3, row = 1, column = 2;
  const int64_t order = dim_of(x, row)->value;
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
  return product;
}

static value *determinant(call *c) {
  enum { LARGEST_UNROLLED = 64 };
  graph *g = c->g;
  value *x = square_matrices(c), *product;
  const dim order = dim_of(x, 1);
  if (dim_is_constant(order) && order->value <= LARGEST_UNROLLED) {
    product = unrolled_determinant(g, x);
  } else {
    value_list carried = {0};
    PUSH(g->module->arena, carried, x);
    PUSH(g->module->arena, carried, ir_full(g, element_of(x), SHAPE(dim_of(x, 0), ir_dim(g, 1), ir_dim(g, 1)), 1));
    product = ir_loop(g, order, carried, eliminate_column, c).items[1];
  }
  shape batch = shape_of(input(c, 0));
  batch.rank -= 2;
  return ir_cast(g, ir_reshape(g, product, batch), element_of(input(c, 0)));
}

static const operator_entry entries[] = {
    {"Det", determinant, 0},
    {"Gemm", gemm, 0},
    {"MatMul", matmul, 0},
};
OPERATOR_FAMILY(linear, "", entries);

static const operator_entry microsoft_entries[] = {{"Inverse", inverse, 0}};
OPERATOR_FAMILY(microsoft_linear, "com.microsoft", microsoft_entries);
