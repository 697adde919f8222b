#include "cpu/compound.h"

#include <math.h>

#include "cpu/terms.h"

typedef struct matcher {
  const elementwise_kernels *kernels;
  const term *terms;
  const bool *absorbable;
} matcher;

static const term *operand(const matcher *state, const term *call, int index) {
  return operand_of(state->terms, call, index);
}

static bool is_part(const matcher *state, const term *inner, function fn) {
  return inner && is_call(inner, fn) && state->absorbable[inner - state->terms];
}

// (float(codes) - zero) * scale, perhaps with no zero point, or with its negation added.
static compound match_dequantize(const matcher *state, const term *last) {
  if (!is_call(last, FN_MUL) || last->type != STOKER_FLOAT32) return (compound){0};
  compound found = {.count = 3, .operands[2] = operand(state, last, 1)};
  const term *x = operand(state, last, 0);
  if (is_part(state, x, FN_SUB)) {
    found.operands[1] = operand(state, x, 1), x = operand(state, x, 0);
  } else if (is_part(state, x, FN_ADD)) {
    x = beside_number(state->terms, x, FN_ADD, &found.numbers[1]);
    found.numbers[1] = -found.numbers[1];
  }
  if (!is_part(state, x, FN_CAST) || !is_byte(operand(state, x, 0)->type)) return (compound){0};
  found.operands[0] = operand(state, x, 0);
  found.primitive = state->kernels->dequantize[found.operands[0]->type == STOKER_INT8];
  return found;
}

// For fn(x, bound), returns x.
static const term *within(const matcher *state, const term *clamped, function fn, float bound) {
  float number = 0;
  const term *x = is_part(state, clamped, fn) ? beside_number(state->terms, clamped, fn, &number) : NULL;
  return number == bound ? x : NULL;
}

// As expand_quantize spells it.
static compound match_quantize(const matcher *state, const term *last) {
  if (!is_call(last, FN_CAST) || !is_byte(last->type) || operand(state, last, 0)->type != STOKER_FLOAT32)
    return (compound){0};
  const bool is_signed = last->type == STOKER_INT8;
  const term *x = within(state, operand(state, last, 0), FN_MIN, is_signed ? 127 : 255);
  x = within(state, x, FN_MAX, is_signed ? -128 : 0);
  compound found = {.count = 3, .numbers = {0, 1, 0}};
  if (is_part(state, x, FN_ADD)) {
    found.operands[2] = operand(state, x, 1), x = operand(state, x, 0);
    // The primitive would round a zero point that is not whole, where the cast cuts it.
    if (!is_whole_number(state->terms, found.operands[2])) return (compound){0};
  }
  if (!is_part(state, x, FN_ROUND)) return (compound){0};
  x = operand(state, x, 0);
  const bool divides = is_part(state, x, FN_DIV);
  if (divides || is_part(state, x, FN_MUL)) found.operands[1] = operand(state, x, 1), x = operand(state, x, 0);
  found.operands[0] = x;
  found.primitive = state->kernels->quantize[is_signed][divides];
  return found;
}

// Whether the calls from `top` down to `codes` may all be absorbed. Then the codes differ along a row.
static bool absorbs_down_to(const matcher *state, const term *top, const term *codes) {
  for (; top != codes; top = operand(state, top, 0))
    if (!state->absorbable[top - state->terms]) return false;
  return true;
}

// The sum or the product of two tensors of codes, quantized again.
static compound match_requantize(const matcher *state, const term *last) {
  const compound ending = match_quantize(state, last);
  if (!ending.primitive) return (compound){0};
  const term *real = ending.operands[0];
  const bool multiplies = is_part(state, real, FN_MUL), is_signed = last->type == STOKER_INT8;
  const bool divides = ending.primitive == state->kernels->quantize[is_signed][true];
  compound found = {state->kernels->requantize[is_signed][multiplies][divides], 2, .requantizes = true};
  requantizing *how = &found.how;
  float zero = 0, largest[2];
  how->factor = 1;
  if (!(multiplies || is_part(state, real, FN_ADD)) ||
      (ending.operands[1] && !is_known_number(state->terms, ending.operands[1], &how->factor)) ||
      (ending.operands[2] && !is_known_number(state->terms, ending.operands[2], &zero)) || fabsf(zero) > 255)
    return (compound){0};
  how->zero = (int16_t)zero;
  for (int k = 0; k < 2; k++) {
    const term *codes = match_dequantized(state->terms, operand(state, real, k), &how->zeros[k], &how->scales[k]);
    if (!codes || codes->type != last->type || !absorbs_down_to(state, operand(state, real, k), codes))
      return (compound){0};
    found.operands[k] = codes, largest[k] = (255 + fabsf(how->zeros[k])) * fabsf(how->scales[k]);
  }
  const float bound = multiplies ? largest[0] * largest[1] : largest[0] + largest[1];
  return fabsf(divides ? bound / how->factor : bound * how->factor) < 0x1p30f ? found : (compound){0};
}

static compound match_select(const matcher *state, const term *last) {
  if (!is_call(last, FN_SELECT) || last->type != STOKER_FLOAT32) return (compound){0};
  const term *test = operand(state, last, 0);
  if (!is_part(state, test, FN_LESS) || operand(state, test, 0)->type != STOKER_FLOAT32) return (compound){0};
  return (compound){
      state->kernels->select_less, 4,
      .operands = {operand(state, test, 0), operand(state, test, 1), operand(state, last, 1), operand(state, last, 2)}};
}

// For min(x, number) or max(x, number), returns x and sets the bound; else `x` itself.
static const term *unbounded(const matcher *state, const term *x, const term *last, function fn, float *bound) {
  const term *inner = x == last || is_part(state, x, fn) ? beside_number(state->terms, x, fn, bound) : NULL;
  return inner ? inner : x;
}

// A product and a sum, kept within literal bounds, if that is more than a pair can do as fast.
static compound match_ramp(const matcher *state, const term *last) {
  if (last->type != STOKER_FLOAT32) return (compound){0};
  compound found = {state->kernels->ramp, 5, .numbers = {0, 1, -0.0f, -INFINITY, INFINITY}};
  const term *below = unbounded(state, last, last, FN_MIN, &found.numbers[4]);
  const term *x = unbounded(state, below, last, FN_MAX, &found.numbers[3]);
  int steps = (below != last) + (x != below);
  if (!steps) return (compound){0};
  if (is_part(state, x, FN_ADD)) found.operands[2] = operand(state, x, 1), x = operand(state, x, 0), steps++;
  if (is_part(state, x, FN_MUL) && !match_dequantize(state, x).primitive)
    found.operands[1] = operand(state, x, 1), x = operand(state, x, 0), steps++;
  found.operands[0] = x;
  return steps > 2 || (steps == 2 && !found.operands[1] && !found.operands[2]) ? found : (compound){0};
}

static bool is_arithmetic(const term *call) {
  return call->kind == TERM_CALL && call->type == STOKER_FLOAT32 && call->fn >= FN_ADD && call->fn <= FN_MAX;
}

// a * b + c * d, perhaps with a third factor, as in a rotation or a blend.
static compound match_two_products(const matcher *state, const term *last) {
  if (!is_arithmetic(last) || last->fn != FN_ADD) return (compound){0};
  const term *left = operand(state, last, 0), *right = operand(state, last, 1);
  if (!is_part(state, left, FN_MUL) || !is_part(state, right, FN_MUL) || match_dequantize(state, left).primitive ||
      match_dequantize(state, right).primitive)
    return (compound){0};
  compound found = {
      state->kernels->two_products, 5, {operand(state, left, 0), operand(state, left, 1)}, .numbers[4] = 1};
  const term *first = operand(state, right, 0);
  if (is_part(state, first, FN_MUL)) found.operands[4] = operand(state, first, 1), first = operand(state, first, 0);
  found.operands[2] = first, found.operands[3] = operand(state, right, 1);
  return found;
}

static compound match_over_magnitude(const matcher *state, const term *last) {
  const term *sum = is_arithmetic(last) && last->fn == FN_DIV ? operand(state, last, 1) : NULL;
  if (!is_part(state, sum, FN_ADD) || !is_part(state, operand(state, sum, 0), FN_ABS)) return (compound){0};
  return (compound){
      state->kernels->over_magnitude, 3,
      .operands = {operand(state, last, 0), operand(state, operand(state, sum, 0), 0), operand(state, sum, 1)}};
}

// A square or a cube.
static compound match_power(const matcher *state, const term *last) {
  if (!is_arithmetic(last) || last->fn != FN_POW || operand(state, last, 1)->kind != TERM_LITERAL) return (compound){0};
  const term *x = operand(state, last, 0);
  const double exponent = operand(state, last, 1)->literal.f;
  if (exponent == 2) return (compound){state->kernels->calls[FN_MUL], 2, .operands = {x, x}};
  return (compound){exponent == 3 ? state->kernels->pairs[FN_MUL - FN_ADD][FN_MUL - FN_ADD] : NULL, 3,
                    .operands = {x, x, x}};
}

static compound match_pair(const matcher *state, const term *last) {
  if (!is_arithmetic(last)) return (compound){0};
  const bool commutes = last->fn != FN_SUB && last->fn != FN_DIV;
  for (int side = 0; side <= commutes; side++) {
    const term *inner = operand(state, last, side);
    if (!is_arithmetic(inner) || !is_part(state, inner, inner->fn) || match_dequantize(state, inner).primitive)
      continue;
    primitive *both = state->kernels->pairs[inner->fn - FN_ADD][last->fn - FN_ADD];
    if (both)
      return (compound){both, 3,
                        .operands = {operand(state, inner, 0), operand(state, inner, 1), operand(state, last, !side)}};
  }
  return (compound){0};
}

compound match_compound(const instruction_set *isa, const term *terms, const bool *absorbable, const term *last) {
  static compound (*const matchers[])(const matcher *, const term *) = {
      match_dequantize,   match_requantize,     match_quantize, match_select, match_ramp,
      match_two_products, match_over_magnitude, match_power,    match_pair};
  compound found = {0};
  for (int i = 0; i < COUNT_OF(matchers) && !found.primitive; i++)
    found = matchers[i](&(matcher){isa->elementwise, terms, absorbable}, last);
  return found;
}
