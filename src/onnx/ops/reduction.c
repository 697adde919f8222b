// Operators that combine the elements along some axes.
#include "onnx/formula.h"

static axis_set reduced_axes(call *c) {
  const int rank = rank_of(input(c, 0));
  const axis_set axes = normalise_axes(integers_operand(c, "axes", 1), rank);
  return axes || integer_attribute(c, "noop_with_empty_axes", 0) ? axes : axis_range(0, rank);
}

static value *keep_or_drop(call *c, value *y, axis_set axes) {
  return integer_attribute(c, "keepdims", 1) ? y : squeeze_axes(c->g, y, axes);
}

static value *reduce(call *c) {
  const axis_set axes = reduced_axes(c);
  return keep_or_drop(c, ir_reduce(c->g, c->variant, input(c, 0), axes), axes);
}

static value *log_sum_exp(graph *g, value *x, axis_set axes) {
  const double largest = type_largest(element_of(x));
  value *peak = clamp(g, ir_reduce(g, COMBINE_MAX, x, axes), -largest, largest);
  return add(g, ir_unary(g, FN_LOG, ir_reduce(g, COMBINE_SUM, ir_unary(g, FN_EXP, subtract(g, x, peak)), axes)), peak);
}

typedef enum statistic { L1, MEAN, SUM_SQUARE, /* these need floats: */ L2, LOG_SUM, LOG_SUM_EXP } statistic;

static value *compute_statistic(graph *g, statistic kind, value *x, axis_set axes) {
  switch (kind) {
    case L1: return ir_reduce(g, COMBINE_SUM, ir_unary(g, FN_ABS, x), axes);
    case MEAN: return mean_over(g, x, axes);
    case SUM_SQUARE: return ir_reduce(g, COMBINE_SUM, square(g, x), axes);
    case L2: return ir_unary(g, FN_SQRT, compute_statistic(g, SUM_SQUARE, x, axes));
    case LOG_SUM: return ir_unary(g, FN_LOG, ir_reduce(g, COMBINE_SUM, x, axes));
    default: return log_sum_exp(g, x, axes);
  }
}

static value *reduce_to_statistic(call *c) {
  graph *g = c->g;
  const axis_set axes = reduced_axes(c);
  const stoker_type type = element_of(input(c, 0));
  value *x = c->variant >= L2 && !type_is_float(type) ? ir_cast(g, input(c, 0), STOKER_FLOAT64) : widen(g, input(c, 0));
  return keep_or_drop(c, ir_cast(g, compute_statistic(g, c->variant, x, axes), type), axes);
}

static value *position_of_extreme(call *c) {
  graph *g = c->g;
  value *x = input(c, 0);
  const int axis = axis_attribute(c, 0, rank_of(x));
  const bool last = integer_attribute(c, "select_last_index", 0);
  value *found = ir_reduce(g, c->variant, last ? ir_reverse(g, x, axis) : x, AXIS(axis));
  if (last) found = subtract(g, ir_dim_value(g, dim_plus(dim_of(x, axis), -1)), found);
  return keep_or_drop(c, found, AXIS(axis));
}

static value *cumulative(call *c) {
  graph *g = c->g;
  value *x = input(c, 0);
  const integer_list given = require_integers(c, input(c, 1));
  if (given.count != 1) fail_invalid_model("the axis must be one number");
  const int axis = normalise_axis(given.items[0], rank_of(x));
  const bool backward = integer_attribute(c, "reverse", 0);
  if (backward) x = ir_reverse(g, x, axis);
  if (integer_attribute(c, "exclusive", 0)) {
    value *first =
        ir_full(g, element_of(x), shape_with(shape_of(x), axis, ir_dim(g, 1)), c->variant == COMBINE_PRODUCT);
    x = ir_slice_axis(g, ir_concat(g, (value *[]){first, x}, 2, axis), axis, ir_dim(g, 0), dim_of(x, axis));
  }
  x = ir_prefix(g, c->variant, x, axis);
  return backward ? ir_reverse(g, x, axis) : x;
}

static const operator_entry entries[] = {
    {"ArgMax", position_of_extreme, COMBINE_ARGMAX},
    {"ArgMin", position_of_extreme, COMBINE_ARGMIN},
    {"CumProd", cumulative, COMBINE_PRODUCT},
    {"CumSum", cumulative, COMBINE_SUM},
    {"ReduceL1", reduce_to_statistic, L1},
    {"ReduceL2", reduce_to_statistic, L2},
    {"ReduceLogSum", reduce_to_statistic, LOG_SUM},
    {"ReduceLogSumExp", reduce_to_statistic, LOG_SUM_EXP},
    {"ReduceMax", reduce, COMBINE_MAX},
    {"ReduceMean", reduce_to_statistic, MEAN},
    {"ReduceMin", reduce, COMBINE_MIN},
    {"ReduceProd", reduce, COMBINE_PRODUCT},
    {"ReduceSum", reduce, COMBINE_SUM},
    {"ReduceSumSquare", reduce_to_statistic, SUM_SQUARE},
};
OPERATOR_FAMILY(reduction, "", entries);
