// Finds attention: a matmul, scales and masks in any order, perhaps a soft cap, a softmax, perhaps a guard against NaN,
// and a matmul. Then finds what exporters spell out around it: repeated key heads, causal masks and rotary positions.
#include <math.h>

#include "passes/match.h"
#include "passes/passes.h"
#include "passes/rewrite/band.h"

// Wider heads gain nothing over two matmuls, since a tile of the result no longer fits in registers.
enum { WIDEST_HEAD = 256, DEEPEST_SCORES = 8 };

// A score that a Where replaces by at most ABSORBING can have ABSORBED added to it instead: in any precision the sum
// forgets the score, so that even a row with every position masked comes out the same.
static const double ABSORBING = -1e9, ABSORBED = -1e30;

// scale * product + mask, with the first term capped as in attention_rule
typedef struct scores {
  const node *product;
  double scale, cap;
  value *mask;
} scores;

static void add_mask(graph *g, scores *to, value *mask) {
  to->mask = to->mask ? ir_binary(g, FN_ADD, to->mask, mask) : mask;
}

// Matches `scale * x`.
static bool match_scores(graph *g, value *x, double scale, int depth, scores *found) {
  if (!is_private(g, x) || depth == DEEPEST_SCORES) return false;
  if (made_by(x, OP_MATMUL)) {
    *found = (scores){.product = x->producer, .scale = scale};
    return true;
  }
  if (made_by(x, OP_RESHAPE)) {
    if (!match_scores(g, input_of(x->producer, 0), scale, depth + 1, found)) return false;
    if (found->mask) found->mask = ir_reshape(g, found->mask, shape_of(x));
    return true;
  }
  // A mask's length may have another name than the keys'. The product with the values then checks that they agree.
  if (made_by(x, OP_BROADCAST) && dim_of(x, rank_of(x) - 1)->kind == DIM_BROADCAST) {
    if (!match_scores(g, input_of(x->producer, 0), scale, depth + 1, found)) return false;
    if (found->mask) found->mask = ir_broadcast(g, found->mask, shape_of(x));
    return true;
  }
  affine scaled = {x, scale, 0};
  if (peel_affine(g, &scaled) && scaled.offset == 0)
    return match_scores(g, scaled.root, scaled.scale, depth + 1, found);

  if (made_by_map(x, FN_TANH)) {
    if (!(scale > 0) || !match_scores(g, input_of(x->producer, 0), scale, depth + 1, found) || found->mask ||
        found->cap != 0)
      return false;
    found->cap = scale;
    return true;
  }

  const node *sum = made_by_map(x, FN_ADD), *choice = made_by_map(x, FN_SELECT);
  for (int i = 0; sum && i < 2; i++) {
    if (!match_scores(g, input_of(sum, i), scale, depth + 1, found)) continue;
    add_mask(g, found, ir_binary_number(g, FN_MUL, input_of(sum, !i), scale));
    return true;
  }
  for (int i = 0; choice && i < 2; i++) {
    double fill;
    if (!match_number(g, input_of(choice, 1 + i), &fill) || !(fill * scale <= ABSORBING) ||
        !match_scores(g, input_of(choice, 2 - i), scale, depth + 1, found))
      continue;
    value *sides[2];
    sides[i] = ir_number(g, element_of(x), isinf(fill) ? -INFINITY : ABSORBED);
    sides[!i] = ir_number(g, element_of(x), 0);
    // Where an earlier mask hides a position too, the fill replaces it.
    if (found->mask) sides[!i] = found->mask;
    found->mask = ir_select(g, input_of(choice, 0), sides[0], sides[1]);
    return true;
  }
  return false;
}

// What `x` is, with NaN replaced by 0; or NULL.
static value *match_nan_guard(const graph *g, value *x) {
  const node *choice = is_private(g, x) ? made_by_map(x, FN_SELECT) : NULL;
  const node *test = choice ? made_by_map(input_of(choice, 0), FN_EQUAL) : NULL;
  if (!test || !is_private(g, result_of(test)) || !is_number(g, input_of(choice, 2), 0)) return NULL;
  value *guarded = input_of(choice, 1);
  return input_of(test, 0) == guarded && input_of(test, 1) == guarded && guarded->use_count == 3 ? guarded : NULL;
}

static value *transpose_matrices(graph *g, value *x) {
  int permutation[MAX_RANK];
  for (int i = 0; i < rank_of(x); i++) permutation[i] = i < rank_of(x) - 2 ? i : 2 * rank_of(x) - 3 - i;
  return ir_transpose(g, x, permutation);
}

// Takes a scale off an operand, also from behind a reshape or transpose.
static value *unscaled(graph *g, value *x, double *scale) {
  x = peel_scale(g, x, scale);
  if (!is_rearrangement(x->producer)) return x;
  value *source = input_of(x->producer, 0), *plain = peel_scale(g, source, scale);
  return plain == source ? x : rebuild(g, x->producer, &plain, shape_of(x));
}

// The batch and head axes for an operand of any rank: those that it was merged from, if there are any.
static shape batch_and_heads(const graph *g, const value *q) {
  const int batch_rank = rank_of(q) - 2;
  const value *split = batch_rank == 1 && made_by(q, OP_RESHAPE) ? input_of(q->producer, 0) : NULL;
  if (split && rank_of(split) == 4 && dim_mul(dim_of(split, 0), dim_of(split, 1)) == dim_of(q, 0))
    return SHAPE(dim_of(split, 0), dim_of(split, 1));
  const int outer = batch_rank > 1 ? batch_rank - 1 : batch_rank;
  return SHAPE(shape_product(g->module->dims, &q->type.shape, 0, outer),
               shape_product(g->module->dims, &q->type.shape, outer, batch_rank));
}

static value *with_heads(graph *g, value *x, shape leading) {
  return ir_reshape(g, x, shape_append(shape_append(leading, dim_of(x, rank_of(x) - 2)), dim_of(x, rank_of(x) - 1)));
}

static value *find_attention(graph *g, const node *current) {
  value *weights = input_of(current, 0), *v = input_of(current, 1), *guarded = match_nan_guard(g, weights);
  const node *softmax = made_by(guarded ? guarded : weights, OP_SOFTMAX);
  const int last = rank_of(v) - 1;
  scores found;
  if (!softmax || !is_private(g, weights) || result_of(softmax)->owner != g || softmax->as.softmax.axis != last ||
      softmax->as.softmax.logarithm || type_bits(element_of(v)) < 16 ||
      !match_scores(g, input_of(softmax, 0), 1, 0, &found) || element_of(input_of(found.product, 0)) != element_of(v))
    return NULL;
  const dim keys = dim_of(v, last - 1);
  const shape by_key = shape_with(shape_of(weights), last, keys), *product = &result_of(found.product)->type.shape;
  if (!shape_equal(product, &weights->type.shape) && !shape_equal(product, &by_key)) return NULL;
  if (found.mask) found.mask = ir_slice_axis(g, found.mask, last, ir_dim(g, 0), product->dims[last]);
  value *q = unscaled(g, input_of(found.product, 0), &found.scale);
  value *k = transpose_matrices(g, unscaled(g, input_of(found.product, 1), &found.scale));
  if (dim_of(q, last)->low > WIDEST_HEAD || dim_of(v, last)->low > WIDEST_HEAD) return NULL;

  const shape leading = batch_and_heads(g, q);
  value *operands[] = {q, k, v, found.mask};
  for (int i = 0; i < COUNT_OF(operands) && operands[i]; i++) operands[i] = with_heads(g, operands[i], leading);
  g->module->origin = softmax->origin;
  value *result = ir_attention(g, (attention_inputs){operands[0],
                                                     operands[1],
                                                     operands[2],
                                                     {operands[3]},
                                                     {.scale = found.scale, .cap = found.cap, .empty_is_nan = true}});
  // Only a row that is wholly masked is NaN, and then all of it is, so the guard may as well come last.
  if (guarded && found.mask)
    result = ir_select(g, ir_binary(g, FN_EQUAL, result, result), result, ir_number(g, element_of(v), 0));
  return ir_reshape(g, result, shape_of(result_of(current)));
}

// The fewer heads [B,G,T,D] that `x` repeats; else `x`.
static value *distinct_heads(graph *g, value *x) {
  const node *merged = made_by(x, OP_RESHAPE), *spread = made_by(merged ? input_of(merged, 0) : x, OP_BROADCAST);
  if (!spread || rank_of(result_of(spread)) != (merged ? 5 : 4)) return x;
  value *narrow = input_of(spread, 0);
  const shape heads = shape_with(shape_of(x), 1, dim_of(narrow, 1));
  const shape expected = merged ? shape_insert(heads, 2, ir_dim(g, 1)) : shape_with(heads, 1, ir_dim(g, 1));
  if (!shape_equal(&narrow->type.shape, &expected) || dim_of(result_of(spread), 0) != dim_of(x, 0) ||
      (merged && (dim_of(result_of(spread), 1) != heads.dims[1] || axis_before_reshape(merged, 2) != 3)))
    return x;
  return ir_reshape(g, narrow, heads);
}

// Two matmuls are faster for wide heads, provided that no tile could be skipped and no row can be empty.
static value *spell_out(graph *g, const node *attention) {
  const attention_inputs given = attention_inputs_of(attention);
  const attention_rule *rule = &given.rule;
  if (dim_of(given.q, 3)->low <= WIDEST_HEAD || rule->extras || rule->behind || rule->ahead || rule->cap != 0 ||
      dim_of(given.k, 1) != dim_of(given.q, 1))
    return NULL;
  value *products = ir_matmul(g, ir_binary_number(g, FN_MUL, given.q, rule->scale), transpose_matrices(g, given.k));
  return ir_matmul(g, ir_softmax(g, products, 3, false), given.v);
}

static value *refine_attention(graph *g, const node *attention) {
  value *spelled = spell_out(g, attention);
  if (spelled) return spelled;
  attention_inputs given = attention_inputs_of(attention);
  value *k = distinct_heads(g, given.k), *v = distinct_heads(g, given.v);
  const bool grouped = dim_of(k, 1) == dim_of(v, 1) && dim_of(k, 1) != dim_of(given.k, 1);
  if (grouped) given.k = k, given.v = v;
  return move_band_into_rule(g, &given, NULL) || grouped ? ir_attention(g, given) : NULL;
}

// The x of which `turned` is (-second half, first half) along the last axis, or NULL.
static value *match_rotated_halves(const value *turned) {
  const node *joined = made_by(turned, OP_CONCAT);
  const int last = rank_of(turned) - 1;
  const node *negated = joined && joined->inputs.count == 2 && joined->as.concat.axis == last
                            ? made_by_map(input_of(joined, 0), FN_NEG)
                            : NULL;
  const node *halves[] = {negated ? made_by(input_of(joined, 1), OP_SLICE) : NULL,
                          negated ? made_by(input_of(negated, 0), OP_SLICE) : NULL};
  if (!halves[0] || !halves[1]) return NULL;
  value *x = input_of(halves[0], 0);
  const dim half = dim_of(result_of(halves[0]), last);
  bool found = input_of(halves[1], 0) == x && shape_equal(&x->type.shape, &turned->type.shape) &&
               dim_times(half, 2) == dim_of(x, last);
  for (int axis = 0; axis <= last; axis++)
    for (int i = 0; i < 2; i++)
      found &= dim_is(halves[i]->as.slice.step[axis], 1) &&
               halves[i]->as.slice.start[axis] == dim_times(half, i && axis == last);
  return found ? x : NULL;
}

// x * cos + rotate_half(x) * sin is one map, with no copies, once the halves have an axis of their own.
static value *find_rotation(graph *g, const node *sum) {
  const int last = rank_of(result_of(sum)) - 1;
  for (int i = 0; i < 4 && last + 1 < MAX_RANK && type_is_float(element_of(result_of(sum))); i++) {
    const node *turning = made_by_map(input_of(sum, i / 2), FN_MUL),
               *straight = made_by_map(input_of(sum, !(i / 2)), FN_MUL);
    value *x = turning && straight ? match_rotated_halves(input_of(turning, i % 2)) : NULL;
    if (!x) continue;
    const shape pairs = shape_append(shape_with(shape_of(x), last, ir_dim(g, 2)), dim_over(dim_of(x, last), 2));
    value *sign = ir_along(g, ir_cast(g, ir_iota(g, ir_dim(g, 2)), element_of(x)), last, last + 2);
    sign = ir_binary_number(g, FN_SUB, ir_binary_number(g, FN_MUL, sign, 2), 1);
    value *partners = ir_binary(g, FN_MUL, ir_reverse(g, ir_reshape(g, x, pairs), last), sign);
    value *turned = ir_binary(g, FN_MUL, partners, ir_reshape(g, input_of(turning, !(i % 2)), pairs));
    value *kept =
        ir_binary(g, FN_MUL, ir_reshape(g, input_of(straight, 0), pairs), ir_reshape(g, input_of(straight, 1), pairs));
    return ir_reshape(g, ir_binary(g, FN_ADD, kept, turned), shape_of(x));
  }
  return NULL;
}

static value *recognise_node(graph *g, node *current, void *context) {
  (void)context;
  if (current->op == OP_ATTENTION) return refine_attention(g, current);
  if (current->op == OP_MATMUL) return find_attention(g, current);
  return made_by_map(result_of(current), FN_ADD) ? find_rotation(g, current) : NULL;
}

int recognise_attention(module *module) { return rewrite(module, recognise_node, NULL); }
