#include "stage/saturation.h"

#include <math.h>

// The first operand of term `index`, if that applies `fn` and, unless `fn` is unary, to the literal `number`; else -1.
static int operand_under(const expression *expression, int index, function fn, double number) {
  const term *call = index < 0 ? NULL : &expression->terms.items[index];
  if (!call || call->kind != TERM_CALL || call->fn != fn || call->type != STOKER_FLOAT32) return -1;
  const term *last = &expression->terms.items[call->operands[call->operand_count - 1]];
  return call->operand_count == 1 || (last->kind == TERM_LITERAL && last->literal.f == number) ? call->operands[0] : -1;
}

static bool is_whole(const expression *expression, int index) {
  const term *x = &expression->terms.items[index];
  if (x->kind == TERM_LITERAL) return x->literal.f == rint(x->literal.f);
  if (x->kind != TERM_CALL) return false;
  const bool shifts = x->fn == FN_ADD && expression->terms.items[x->operands[1]].kind == TERM_LITERAL;
  return shifts ? is_whole(expression, x->operands[0]) && is_whole(expression, x->operands[1]) : x->fn == FN_ROUND;
}

int saturated_term(const expression *expression, const term *cast) {
  const bool fp8 = cast->type == STOKER_FLOAT8_E4M3FN, is_signed = cast->type == STOKER_INT8;
  if (cast->kind != TERM_CALL || cast->fn != FN_CAST || !(fp8 || is_signed || cast->type == STOKER_UINT8)) return -1;
  const double high = fp8 ? type_largest(cast->type) : is_signed ? INT8_MAX : UINT8_MAX;
  const double low = fp8 ? -high : high - UINT8_MAX;
  const int clamped =
      operand_under(expression, operand_under(expression, cast->operands[0], FN_MIN, high), FN_MAX, low);
  if (fp8 || clamped < 0) return clamped;
  const int rounded = operand_under(expression, clamped, FN_ROUND, 0);
  return rounded >= 0 ? rounded : is_whole(expression, clamped) ? clamped : -1;
}
