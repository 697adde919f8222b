// Finds activations, norms and softmax where an exporter has spelled them out in small operators.
#include <math.h>

#include "passes/match.h"
#include "passes/passes.h"

// Whether two numbers are the same but for their rounding to x's type, or an author's to six digits.
static bool is_close(const value *x, double found, double expected) {
  const int bits = type_bits(element_of(x));
  return fabs(found - expected) <= fabs(expected) * (bits < 32 ? 8e-3 : bits == 32 ? 1e-5 : 1e-14);
}

// ---- Activations: x * gate(polynomial of x) ----

enum { DEGREE = 3, DEEPEST_POLYNOMIAL = 6 };

typedef struct cubic {
  double coefficients[DEGREE + 1];  // by power
} cubic;

static bool match_cubic(const graph *g, value *y, const value *x, int depth, cubic *found) {
  *found = (cubic){0};
  if (y == x) found->coefficients[1] = 1;
  if (y == x || match_number(g, y, found->coefficients)) return true;
  const node *map = made_by(y, OP_MAP);
  if (!map || depth == DEEPEST_POLYNOMIAL) return false;

  cubic a, b;
  affine outer = {y, 1, 0};
  if (peel_affine(g, &outer)) {
    if (!match_cubic(g, outer.root, x, depth + 1, &a)) return false;
    for (int i = 0; i <= DEGREE; i++) found->coefficients[i] = a.coefficients[i] * outer.scale + (i ? 0 : outer.offset);
    return true;
  }
  if ((map->as.map != FN_ADD && map->as.map != FN_MUL) || !match_cubic(g, input_of(map, 0), x, depth + 1, &a) ||
      !match_cubic(g, input_of(map, 1), x, depth + 1, &b))
    return false;
  for (int i = 0; i <= DEGREE; i++) {
    if (map->as.map == FN_ADD) found->coefficients[i] = a.coefficients[i] + b.coefficients[i];
    for (int j = 0; j <= DEGREE && map->as.map == FN_MUL; j++) {
      if (i + j <= DEGREE)
        found->coefficients[i + j] += a.coefficients[i] * b.coefficients[j];
      else if (a.coefficients[i] * b.coefficients[j] != 0)
        return false;
    }
  }
  return true;
}

// Each is x * (inner(linear * x + cube * x^3) + offset) * scale.
static const struct activation {
  function fn, inner;
  double linear, cube, offset, scale;
} activations[] = {
    {FN_SILU, FN_SIGMOID, 1, 0, 0, 1},
    {FN_GELU, FN_ERF, 0.70710678118654752, 0, 1, 0.5},
    {FN_GELU_TANH, FN_TANH, 0.79788456080286536, 0.79788456080286536 * 0.044715, 1, 0.5},
};

// A factor that is left over multiplies the activation; the model's next step usually cancels it.
static value *match_activation(graph *g, value *factor, value *gate) {
  const affine outer = match_affine(g, gate);
  for (const struct activation *known = activations; known < activations + COUNT_OF(activations); known++) {
    const node *inner = made_by_map(outer.root, known->inner);
    affine x = {factor, 1, 0};
    for (int tries = 0; inner && tries < 3 && x.offset == 0; tries++) {
      cubic argument;
      if (match_cubic(g, input_of(inner, 0), x.root, 0, &argument) && argument.coefficients[0] == 0 &&
          argument.coefficients[2] == 0) {
        // erf and tanh are odd, and 1 - erf(-u) is how erfc arrives.
        const double sign = known->inner != FN_SIGMOID && argument.coefficients[1] < 0 ? -1 : 1,
                     scale = outer.scale * sign;
        if (is_close(factor, argument.coefficients[1] * sign, known->linear) &&
            is_close(factor, argument.coefficients[3] * sign, known->cube) && outer.offset == known->offset * scale)
          return ir_binary_number(g, FN_MUL, ir_unary(g, known->fn, x.root), x.scale * scale / known->scale);
      }
      if (!peel_affine(g, &x)) break;
    }
  }
  return NULL;
}

// ---- Norms and softmax ----

static const node *match_reduce(value *x, combiner combiner) {
  const node *reduce = made_by(x, OP_REDUCE);
  return reduce && reduce->as.reduce.combiner == combiner ? reduce : NULL;
}

// The sum, if `x` is its mean plus a number.
static const node *match_mean(const graph *g, value *x, double *offset) {
  const affine mean = match_affine(g, x);
  const node *sum = match_reduce(mean.root, COMBINE_SUM);
  double count = 1;
  for (int axis = 0; sum && axis < rank_of(x); axis++) {
    const dim size = dim_of(input_of(sum, 0), axis);
    if (HAS_AXIS(sum->as.reduce.axes, axis)) count *= dim_is_constant(size) ? (double)size->value : 0;
  }
  *offset = mean.offset;
  return sum && is_close(x, mean.scale * count, 1) ? sum : NULL;
}

typedef struct deviation {
  value *x, *mean;    // `mean` is NULL for a root mean square
  value *difference;  // what is squared
  axis_set axes;
  double epsilon;
} deviation;

static bool match_deviation(const graph *g, value *candidate, deviation *found) {
  const node *root = made_by_map(unbroadcast(candidate), FN_SQRT);
  const node *sum = root ? match_mean(g, input_of(root, 0), &found->epsilon) : NULL;
  const node *square = sum ? made_by_map(input_of(sum, 0), FN_MUL) : NULL;
  if (!square || input_of(square, 0) != input_of(square, 1) || found->epsilon < 0) return false;
  found->x = found->difference = input_of(square, 0);
  found->mean = NULL;
  found->axes = sum->as.reduce.axes;

  double offset;
  const node *centring = made_by_map(found->difference, FN_SUB);
  const node *total = centring ? match_mean(g, unbroadcast(input_of(centring, 1)), &offset) : NULL;
  if (total && offset == 0 && total->as.reduce.axes == found->axes && input_of(total, 0) == input_of(centring, 0)) {
    found->x = input_of(centring, 0);
    found->mean = unbroadcast(input_of(centring, 1));
  }
  return true;
}

static bool match_inverse_deviation(const graph *g, value *candidate, deviation *found) {
  const node *inverse = made_by_map(unbroadcast(candidate), FN_DIV);
  return inverse && is_number(g, input_of(inverse, 0), 1) && match_deviation(g, input_of(inverse, 1), found);
}

static value *normalise(graph *g, const deviation *deviation) {
  return ir_norm(g, deviation->x, deviation->axes, deviation->epsilon, deviation->mean);
}

static value *other_operand(const node *binary, const value *one) {
  for (int i = 0; binary && i < 2; i++)
    if (unbroadcast(input_of(binary, i)) == one || input_of(binary, i) == one) return input_of(binary, !i);
  return NULL;
}

// TensorFlow's x * k + (shift - mean * k), where k = gain / deviation.
static value *match_distributed_norm(graph *g, value *scaled, value *shifted) {
  const node *product = made_by_map(scaled, FN_MUL), *shift = made_by_map(unbroadcast(shifted), FN_SUB);
  for (int i = 0; product && shift && i < 4; i++) {
    value *k = unbroadcast(input_of(product, i / 2));
    const node *ratio = made_by_map(k, FN_MUL);
    deviation found;
    if (!ratio || !match_inverse_deviation(g, input_of(ratio, i % 2), &found) || !found.mean) continue;
    value *mean = other_operand(made_by_map(unbroadcast(input_of(shift, 1)), FN_MUL), k);
    if (!mean || unbroadcast(mean) != found.mean || input_of(product, !(i / 2)) != found.x) continue;
    value *gained = ir_binary(g, FN_MUL, normalise(g, &found), input_of(ratio, !(i % 2)));
    return ir_binary(g, FN_ADD, gained, input_of(shift, 0));
  }
  return NULL;
}

static value *match_softmax(graph *g, value *numerator, value *denominator) {
  const node *power = made_by_map(numerator, FN_EXP), *sum = match_reduce(unbroadcast(denominator), COMBINE_SUM);
  if (!power || !sum || input_of(sum, 0) != numerator || __builtin_popcount(sum->as.reduce.axes) != 1) return NULL;
  value *x = input_of(power, 0);
  const node *shift = made_by_map(x, FN_SUB);
  const node *peak = shift ? match_reduce(unbroadcast(input_of(shift, 1)), COMBINE_MAX) : NULL;
  if (peak && peak->as.reduce.axes == sum->as.reduce.axes && input_of(peak, 0) == input_of(shift, 0))
    x = input_of(shift, 0);
  return ir_softmax(g, x, __builtin_ctz(sum->as.reduce.axes), false);
}

static value *recognise_pair(graph *g, function fn, value *x, value *y) {
  deviation found;
  switch (fn) {
    case FN_ADD: return match_distributed_norm(g, x, y);
    case FN_DIV:
      return match_deviation(g, y, &found) && found.difference == x ? normalise(g, &found) : match_softmax(g, x, y);
    case FN_MUL:
      return match_inverse_deviation(g, y, &found) && found.difference == x ? normalise(g, &found)
                                                                            : match_activation(g, x, y);
    default: return NULL;
  }
}

static value *recognise_node(graph *g, node *current, void *context) {
  (void)context;
  if (current->op != OP_MAP || current->inputs.count != 2 || !type_is_float(element_of(result_of(current))))
    return NULL;
  const function fn = current->as.map;
  value *found = recognise_pair(g, fn, input_of(current, 0), input_of(current, 1));
  return found || fn == FN_DIV ? found : recognise_pair(g, fn, input_of(current, 1), input_of(current, 0));
}

int recognise(module *module) { return rewrite(module, recognise_node, NULL); }
