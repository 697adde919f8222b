// Random operators. Each number is a hash of its position and a key, so there is no generator to keep. The key is the
// attribute "seed" where there is one, which gives the same numbers on every run and device.
#include <math.h>

#include "graph/build_control.h"
#include "onnx/formula.h"

static value *word(graph *g, uint64_t bits) { return ir_integer(g, STOKER_UINT64, (int64_t)bits); }

static value *fold_down(graph *g, value *x, int bits) {
  return ir_binary(g, FN_XOR, x, ir_binary_number(g, FN_SHIFT_RIGHT, x, bits));
}

// The output function of the SplitMix64 generator.
static value *scramble(graph *g, value *x) {
  x = multiply(g, fold_down(g, x, 30), word(g, 0xbf58476d1ce4e5b9));
  return fold_down(g, multiply(g, fold_down(g, x, 27), word(g, 0x94d049bb133111eb)), 31);
}

static value *random_words(call *c, shape shape) {
  graph *g = c->g;
  const scalar seed = {.f = float_attribute(c, "seed", 0)};
  value *key = attribute(c, "seed") ? word(g, seed.u)
                                    : add(g, scramble(g, ir_entropy(g)), word(g, (uint64_t)g->module->value_count));
  value *position = ir_reshape(g, positions(g, STOKER_UINT64, shape_count(g->module->dims, &shape), 0, 1), shape);
  return scramble(g, add(g, multiply(g, plus(g, position, 1), word(g, 0x9e3779b97f4a7c15)), scramble(g, key)));
}

// The top bits of each word as a number from 0 up to but not including 1, in FP64 if `like` is, else in FP32.
static value *to_fraction(graph *g, value *words, stoker_type like) {
  const int bits = like == STOKER_FLOAT64 ? 53 : 24;
  value *top = ir_binary_number(g, FN_SHIFT_RIGHT, words, 64 - bits);
  return times(g, ir_cast(g, top, like == STOKER_FLOAT64 ? like : STOKER_FLOAT32), ldexp(1, -bits));
}

static value *fractions(call *c, shape shape, stoker_type like) {
  return to_fraction(c->g, random_words(c, shape), like);
}

enum { FROM_ATTRIBUTES, LIKE_INPUT };

static value_type result_type(call *c) {
  if (c->variant == LIKE_INPUT)
    return tensor_type(type_attribute(c, "dtype", element_of(input(c, 0))), shape_of(input(c, 0)));
  return tensor_type(type_attribute(c, "dtype", STOKER_FLOAT32), shape_operand(c, "shape", 0));
}

static value *random_uniform(call *c) {
  const value_type type = result_type(c);
  const double low = float_attribute(c, "low", 0), high = float_attribute(c, "high", 1);
  return ir_cast(c->g, plus(c->g, times(c->g, fractions(c, type.shape, type.element), high - low), low), type.element);
}

// By the Box-Muller transform.
static value *random_normal(call *c) {
  graph *g = c->g;
  const value_type type = result_type(c);
  value *words = random_words(c, type.shape), *first = to_fraction(g, words, type.element);
  value *radius = ir_unary(g, FN_SQRT, times(g, ir_unary(g, FN_LOG, one_minus(g, first)), -2));
  value *angle = times(g, to_fraction(g, scramble(g, words), type.element), 2 * acos(-1));
  value *y = times(g, multiply(g, radius, ir_unary(g, FN_COS, angle)), float_attribute(c, "scale", 1));
  return ir_cast(g, plus(g, y, float_attribute(c, "mean", 0)), type.element);
}

static value *bernoulli(call *c) {
  value *chance = widen(c->g, input(c, 0));
  const value_type type = result_type(c);
  return ir_cast(c->g, less(c->g, fractions(c, type.shape, element_of(chance)), chance), type.element);
}

// Each sample is the number of classes whose cumulative weight is at most a random share of the total.
static value *multinomial(call *c) {
  graph *g = c->g;
  value *logits = widen(g, input(c, 0));
  ir_require_rank(logits, 2, "the input");
  value *cumulative = ir_unsqueeze(g, ir_prefix(g, COMBINE_SUM, ir_softmax(g, logits, 1, false), 1), 1);
  const shape draws = SHAPE(dim_of(logits, 0), ir_dim(g, positive_attribute(c, "sample_size", 1)), ir_dim(g, 1));
  value *share = multiply(g, fractions(c, draws, element_of(logits)), ir_reduce(g, COMBINE_MAX, cumulative, AXIS(2)));
  value *passed = ir_reduce(g, COMBINE_SUM, ir_cast(g, at_most(g, cumulative, share), STOKER_INT64), AXIS(2));
  return ir_cast(g, clamp_index(g, ir_squeeze(g, passed, 2), dim_of(logits, 1)),
                 type_attribute(c, "dtype", STOKER_INT32));
}

static value *dropout(call *c) {
  graph *g = c->g;
  value *x = input(c, 0), *ratio = scalar_input(c, 1), *training = scalar_input(c, 2);
  scalar known;
  if (!training || (value_is_uniform(g->module, training, &known) && !known.i)) {
    set_output(c, 1, ir_full(g, c->opset < 10 ? element_of(x) : STOKER_BOOL, shape_of(x), 1));
    return x;
  }
  value *wide = widen(g, x);
  ratio = or_zero(g, training, ratio ? ir_cast(g, ratio, element_of(wide)) : number_like(g, wide, 0.5));
  value *kept = at_most(g, ratio, fractions(c, shape_of(x), element_of(wide)));
  set_output(c, 1, kept);
  return ir_cast(g, or_zero(g, kept, divide(g, wide, one_minus(g, ratio))), element_of(x));
}

static const operator_entry entries[] = {
    {"Bernoulli", bernoulli, LIKE_INPUT},
    {"Dropout", dropout, 0},
    {"Multinomial", multinomial, 0},
    {"RandomNormal", random_normal, FROM_ATTRIBUTES},
    {"RandomNormalLike", random_normal, LIKE_INPUT},
    {"RandomUniform", random_uniform, FROM_ATTRIBUTES},
    {"RandomUniformLike", random_uniform, LIKE_INPUT},
};
OPERATOR_FAMILY(random, "", entries);
