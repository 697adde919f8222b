// Matrix products.
#include "onnx/lower.h"

// A vector is a matrix of one row on the left, or one column on the right, and that axis is dropped again.
static value *matmul(call *c) {
  graph *g = c->g;
  value *a = input(c, 0), *b = input(c, 1);
  const bool row = rank_of(a) == 1, column = rank_of(b) == 1;
  if (row) a = ir_reshape(g, a, shape_insert(shape_of(a), 0, ir_dim(g, 1)));
  if (column) b = ir_reshape(g, b, shape_append(shape_of(b), ir_dim(g, 1)));
  value *product = ir_matmul(g, a, b);
  shape to = shape_of(product);
  if (row) to = shape_remove(to, to.rank - 2);
  if (column) to = shape_remove(to, to.rank - 1);
  return ir_reshape(g, product, to);
}

static const operator_entry entries[] = {
    {"MatMul", matmul, 0},
};
OPERATOR_FAMILY(linear, "", entries);
