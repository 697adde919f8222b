#include "cpu/terms.h"

#include <math.h>

#include "cpu/lane.h"

static bool is_number(const term *term) { return term->kind == TERM_LITERAL && !isnan(term->literal.f); }

const term *beside_number(const term *terms, const term *current, function fn, float *number) {
  for (int side = 0; is_call(current, fn) && side < 2; side++)
    if (is_number(operand_of(terms, current, side))) {
      *number = (float)operand_of(terms, current, side)->literal.f;
      return operand_of(terms, current, !side);
    }
  return NULL;
}

bool is_known_number(const term *terms, const term *current, float *number) {
  const term *literal = is_call(current, FN_CAST) ? operand_of(terms, current, 0) : current;
  if (literal->kind != TERM_LITERAL || current->type != STOKER_FLOAT32) return false;
  *number = (float)scalar_cast(literal->type, STOKER_FLOAT32, literal->literal).f;
  return isfinite(*number);
}

const term *squared(const term *terms, const term *current) {
  float exponent;
  const bool twice = is_call(current, FN_MUL) && current->operands[0] == current->operands[1];
  const bool power =
      is_call(current, FN_POW) && is_known_number(terms, operand_of(terms, current, 1), &exponent) && exponent == 2;
  return twice || power ? operand_of(terms, current, 0) : NULL;
}

const term *match_dequantized(const term *terms, const term *current, float *zero, float *scale) {
  *zero = 0, *scale = 1;
  if (is_call(current, FN_MUL) && is_known_number(terms, operand_of(terms, current, 1), scale))
    current = operand_of(terms, current, 0);
  if ((is_call(current, FN_SUB) || is_call(current, FN_ADD)) &&
      is_known_number(terms, operand_of(terms, current, 1), zero)) {
    *zero = current->fn == FN_ADD ? -*zero : *zero;
    current = operand_of(terms, current, 0);
  }
  const bool widens = is_call(current, FN_CAST) && current->type == STOKER_FLOAT32;
  const term *codes = widens ? operand_of(terms, current, 0) : NULL;
  return codes && is_byte(codes->type) ? codes : NULL;
}

bool is_whole_number(const term *terms, const term *current) {
  return is_call(current, FN_CAST) ? !type_is_float(operand_of(terms, current, 0)->type)
                                   : is_number(current) && current->literal.f == floor(current->literal.f);
}

// select(x < 0, slope * x, x), or max(x, slope * x) for a slope between 0 and 1.
static const term *match_leaky(const term *terms, const term *current, float *slope) {
  for (int side = 0; is_call(current, FN_MAX) && side < 2; side++)
    if (beside_number(terms, operand_of(terms, current, side), FN_MUL, slope) == operand_of(terms, current, !side))
      return *slope > 0 && *slope <= 1 ? operand_of(terms, current, !side) : NULL;
  if (!is_call(current, FN_SELECT)) return NULL;
  const term *test = operand_of(terms, current, 0), *x = operand_of(terms, current, 2);
  const bool tests_sign = is_call(test, FN_LESS) && operand_of(terms, test, 0) == x &&
                          is_number(operand_of(terms, test, 1)) && operand_of(terms, test, 1)->literal.f == 0;
  return tests_sign && beside_number(terms, operand_of(terms, current, 1), FN_MUL, slope) == x ? x : NULL;
}

// For fn(x, number) with that very number, returns x. `current` may be NULL.
static const term *beside_exactly(const term *terms, const term *current, function fn, float number) {
  float found;
  const term *x = current ? beside_number(terms, current, fn, &found) : NULL;
  return x && found == number ? x : NULL;
}

static const term *match_hard_swish(const term *terms, const term *current, float *slope) {
  for (int side = 0; is_call(current, FN_MUL) && side < 2; side++) {
    const term *gate = beside_exactly(terms, operand_of(terms, current, side), FN_MIN, 1),
               *x = operand_of(terms, current, !side);
    const term *scaled = beside_exactly(terms, beside_exactly(terms, gate, FN_MAX, 0), FN_ADD, 0.5f);
    if (scaled && beside_number(terms, scaled, FN_MUL, slope) == x) return x;
  }
  return NULL;
}

const term *match_activation(const term *terms, const term *current, activation *found) {
  *found = (activation){.low = -INFINITY, .high = INFINITY};
  if (is_call(current, FN_SILU) || is_call(current, FN_GELU)) {
    found->kind = current->fn == FN_SILU ? ACTIVATE_SILU : ACTIVATE_GELU;
    return operand_of(terms, current, 0);
  }
  const term *inner;
  if ((inner = match_leaky(terms, current, &found->slope)))
    found->kind = ACTIVATE_LEAKY;
  else if ((inner = match_hard_swish(terms, current, &found->slope)))
    found->kind = ACTIVATE_HARD_SWISH;
  if (inner) return inner;
  if ((inner = beside_number(terms, current, FN_MIN, &found->high))) current = inner, found->kind = ACTIVATE_CLAMP;
  if ((inner = beside_number(terms, current, FN_MAX, &found->low))) current = inner, found->kind = ACTIVATE_CLAMP;
  return current;
}
