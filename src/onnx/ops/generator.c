// Operators that make a tensor from a description of it.
#include "onnx/formula.h"
#include "onnx/importer.h"

enum { ONNX_STRING = 8 };

static value *constant(call *c) {
  graph *g = c->g;
  EACH (given, c->node->attributes) {
    if (given->tensor) return import_tensor(g, attribute(c, given->name)->tensor);
    if (!strcmp(given->name, "value_float")) return ir_number(g, STOKER_FLOAT32, float_attribute(c, given->name, 0));
    if (!strcmp(given->name, "value_int")) return ir_integer(g, STOKER_INT64, integer_attribute(c, given->name, 0));
    if (!strcmp(given->name, "value_ints")) return tensor_operand(c, given->name, 0);
    if (!strcmp(given->name, "value_floats")) return ir_cast(g, tensor_operand(c, given->name, 0), STOKER_FLOAT32);
    if (given->strings.count) require_type(ONNX_STRING);
  }
  fail_invalid_model("the constant has no value");
}

static value *constant_of_shape(call *c) {
  graph *g = c->g;
  const onnx_attribute *given = attribute(c, "value");
  value *filler = given && given->tensor ? import_tensor(g, given->tensor) : ir_number(g, STOKER_FLOAT32, 0);
  return ir_broadcast(g, ir_reshape(g, filler, SCALAR_SHAPE), shape_operand(c, "shape", 0));
}

static dim range_length(graph *g, value *start, value *limit, value *delta) {
  const dim zero = ir_dim(g, 0);
  const dim *first = value_dims(g->module, start), *end = value_dims(g->module, limit);
  const dim *step = value_dims(g->module, delta);
  if (step && dim_is(*step, 0)) fail_invalid_model("the step of a range is 0");
  if (first && end && step && dim_is_constant(*step) && (*step)->value != INT64_MIN)
    return dim_max(zero, dim_sub(zero, dim_div(dim_sub(*first, *end), *step)));

  // Integers are subtracted as they are, since FP64 cannot tell large ones apart.
  const stoker_type exact = type_is_float(element_of(start)) ? element_of(start) : STOKER_INT64, real = STOKER_FLOAT64;
  value *span = ir_cast(g, subtract(g, ir_cast(g, limit, exact), ir_cast(g, start, exact)), real);
  value *count = ir_cast(g, ir_unary(g, FN_CEIL, divide(g, span, ir_cast(g, delta, real))), STOKER_INT64);
  return *ir_read_dims(g, ir_binary_number(g, FN_MAX, count, 0), 0, DIM_LARGEST_SIZE);
}

static value *range(call *c) {
  graph *g = c->g;
  value *operands[3];
  for (int i = 0; i < 3; i++) operands[i] = widen(g, ir_reshape(g, input(c, i), SCALAR_SHAPE));
  value *start = operands[0], *delta = operands[2];
  value *steps = positions(g, element_of(start), range_length(g, start, operands[1], delta), 0, 1);
  return ir_cast(g, add(g, multiply(g, steps, delta), start), element_of(input(c, 0)));
}

// Column less row, for each element of the last two axes.
static value *diagonal_numbers(graph *g, const value *x) {
  const int last = rank_of(x) - 1;
  return subtract(g, ir_iota(g, dim_of(x, last)), positions(g, STOKER_INT64, dim_of(x, last - 1), 0, 2));
}

// Zeros, and then a write to each element of the diagonal.
static value *written_diagonal(graph *g, const value *x, int64_t k, stoker_type type) {
  const dim rows = dim_of(x, 0), columns = dim_of(x, 1), first = k < 0 ? dim_times(columns, -k) : ir_dim(g, k);
  const dim length = dim_max(dim_min(dim_plus(rows, MIN(k, 0)), dim_plus(columns, -MAX(k, 0))), ir_dim(g, 0));
  value *places =
      add(g, multiply(g, ir_iota(g, length), ir_dim_value(g, dim_plus(columns, 1))), ir_dim_value(g, first));
  value *zeros = ir_full(g, type, SHAPE(ir_count(g, x)), 0), *ones = ir_full(g, type, SHAPE(length), 1);
  return ir_reshape(g, ir_scatter(g, COMBINE_REPLACE, zeros, 0, places, ones), shape_of(x));
}

static value *eye_like(call *c) {
  enum { LARGE = 1 << 16 };
  graph *g = c->g;
  value *x = input(c, 0);
  ir_require_rank(x, 2, "the input");
  const int64_t k = integer_attribute(c, "k", 0);
  const stoker_type type = type_attribute(c, "dtype", element_of(x));
  if (c->importer->request->is_for_cpu && ir_count(g, x)->high > LARGE && k > -LARGE && k < LARGE)
    return written_diagonal(g, x, k, type);
  return ir_cast(g, equal(g, diagonal_numbers(g, x), ir_integer(g, STOKER_INT64, k)), type);
}

static value *trilu(call *c) {
  graph *g = c->g;
  value *x = input_of_rank(c, 0, 2), *diagonal = diagonal_numbers(g, x), *k = scalar_input(c, 1);
  if (!k) k = number_like(g, diagonal, 0);
  return or_zero(g, integer_attribute(c, "upper", 1) ? at_most(g, k, diagonal) : at_most(g, diagonal, k), x);
}

static value *one_hot(call *c) {
  graph *g = c->g;
  value *indices = ir_cast(g, input(c, 0), STOKER_INT64), *values = merge_axes(g, input(c, 2), 0, rank_of(input(c, 2)));
  const int rank = rank_of(indices) + 1, axis = axis_attribute(c, -1, rank);
  value *classes = ir_reshape(g, ir_cast(g, input(c, 1), STOKER_INT64), SCALAR_SHAPE);
  const dim depth = *ir_read_dims(g, classes, 0, DIM_LARGEST_SIZE);
  if (c->opset >= 11) indices = ir_select(g, is_negative(g, indices), add(g, indices, classes), indices);
  value *hot = equal(g, ir_unsqueeze(g, indices, axis), positions(g, STOKER_INT64, depth, axis, rank));
  return ir_select(g, hot, pick(g, values, 0, 1), pick(g, values, 0, 0));
}

static const operator_entry entries[] = {
    {"Constant", constant, 0}, {"ConstantOfShape", constant_of_shape, 0},
    {"EyeLike", eye_like, 0},  {"OneHot", one_hot, 0},
    {"Range", range, 0},       {"Trilu", trilu, 0},
};
OPERATOR_FAMILY(generator, "", entries);
