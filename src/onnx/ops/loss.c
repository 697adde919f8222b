// Losses of a classifier.
#include "onnx/formula.h"

static value *loss_from_log_probabilities(call *c, value *log_probabilities) {
  enum { MEAN, NONE, SUM };
  graph *g = c->g;
  value *labels = ir_unsqueeze(g, ir_cast(g, input_of_rank(c, 1, 1), STOKER_INT64), 1),
        *by_class = optional_input(c, 2);
  value *counted = ir_full(g, STOKER_BOOL, shape_of(labels), 1);
  if (attribute(c, "ignore_index")) {
    counted = differs(g, labels, ir_integer(g, STOKER_INT64, integer_attribute(c, "ignore_index", 0)));
    labels = or_zero(g, counted, labels);
  }
  value *loss = ir_unary(g, FN_NEG, widen(g, ir_gather(g, log_probabilities, AXIS(1), &labels)));
  value *weight = by_class ? widen(g, ir_take(g, ir_along(g, by_class, 0, 1), 0, labels)) : number_like(g, loss, 1);
  loss = or_zero(g, counted, multiply(g, loss, weight));

  const int reduction = CHOICE(c, "reduction", "mean", "none", "sum");
  const axis_set axes = reduction == NONE ? AXIS(1) : axis_range(0, rank_of(loss));
  loss = ir_reduce(g, COMBINE_SUM, loss, axes);
  if (reduction == MEAN) loss = divide(g, loss, ir_reduce(g, COMBINE_SUM, or_zero(g, counted, weight), axes));
  return ir_cast(g, squeeze_axes(g, loss, axes), element_of(log_probabilities));
}

static value *negative_log_likelihood(call *c) { return loss_from_log_probabilities(c, input_of_rank(c, 0, 2)); }

static value *softmax_cross_entropy(call *c) {
  value *log_probabilities = ir_softmax(c->g, input_of_rank(c, 0, 2), 1, true);
  set_output(c, 1, log_probabilities);
  return loss_from_log_probabilities(c, log_probabilities);
}

static const operator_entry entries[] = {
    {"NegativeLogLikelihoodLoss", negative_log_likelihood, 0},
    {"SoftmaxCrossEntropyLoss", softmax_cross_entropy, 0},
};
OPERATOR_FAMILY(loss, "", entries);
