#include "cpu/finish.h"

#include <math.h>

typedef struct matcher {
  const recorder *in;
  const term *terms;
  axis_list rows;
  int column_axis;
  finish *found;
  bool bare;  // the kernel can do no more than store
  int results;
} matcher;

static bool is_call(const term *of, function fn) { return of->kind == TERM_CALL && of->fn == fn; }
static const term *operand(const matcher *state, const term *of, int index) {
  return &state->terms[of->operands[index]];
}
static bool is_number(const term *of) { return of->kind == TERM_LITERAL && !isnan(of->literal.f); }

// For fn(x, number) or fn(number, x), returns x; else NULL.
static const term *beside_number(const matcher *state, const term *of, function fn, float *number) {
  for (int side = 0; is_call(of, fn) && side < 2; side++)
    if (is_number(operand(state, of, side))) {
      *number = (float)operand(state, of, side)->literal.f;
      return operand(state, of, !side);
    }
  return NULL;
}

// select(x < 0, slope * x, x), or max(x, slope * x) for a slope between 0 and 1.
static const term *match_leaky(const matcher *state, const term *of, float *slope) {
  for (int side = 0; is_call(of, FN_MAX) && side < 2; side++)
    if (beside_number(state, operand(state, of, side), FN_MUL, slope) == operand(state, of, !side))
      return *slope > 0 && *slope <= 1 ? operand(state, of, !side) : NULL;
  if (!is_call(of, FN_SELECT)) return NULL;
  const term *test = operand(state, of, 0), *x = operand(state, of, 2);
  const bool tests_sign = is_call(test, FN_LESS) && operand(state, test, 0) == x &&
                          is_number(operand(state, test, 1)) && operand(state, test, 1)->literal.f == 0;
  return tests_sign && beside_number(state, operand(state, of, 1), FN_MUL, slope) == x ? x : NULL;
}

// For fn(x, number) with that very number, returns x. `of` may be NULL.
static const term *beside_exactly(const matcher *state, const term *of, function fn, float number) {
  float found;
  const term *x = of ? beside_number(state, of, fn, &found) : NULL;
  return x && found == number ? x : NULL;
}

static const term *match_hard_swish(const matcher *state, const term *of, float *slope) {
  for (int side = 0; is_call(of, FN_MUL) && side < 2; side++) {
    const term *gate = beside_exactly(state, operand(state, of, side), FN_MIN, 1), *x = operand(state, of, !side);
    const term *scaled = beside_exactly(state, beside_exactly(state, gate, FN_MAX, 0), FN_ADD, 0.5f);
    if (scaled && beside_number(state, scaled, FN_MUL, slope) == x) return x;
  }
  return NULL;
}

// Returns what the activation is applied to.
static const term *match_activation(const matcher *state, const term *of, activation *found) {
  *found = (activation){.low = -INFINITY, .high = INFINITY};
  if (is_call(of, FN_SILU) || is_call(of, FN_GELU)) {
    found->kind = of->fn == FN_SILU ? ACTIVATE_SILU : ACTIVATE_GELU;
    return operand(state, of, 0);
  }
  const term *inner;
  if ((inner = match_leaky(state, of, &found->slope)))
    found->kind = ACTIVATE_LEAKY;
  else if ((inner = match_hard_swish(state, of, &found->slope)))
    found->kind = ACTIVATE_HARD_SWISH;
  if (inner) return inner;
  if ((inner = beside_number(state, of, FN_MIN, &found->high))) of = inner, found->kind = ACTIVATE_CLAMP;
  if ((inner = beside_number(state, of, FN_MAX, &found->low))) of = inner, found->kind = ACTIVATE_CLAMP;
  return of;
}

// A sum of the result, a bias and a residual.
static bool match_sum(matcher *state, const term *of) {
  if (of->kind == TERM_RESULT) return ++state->results == 1;
  if (is_call(of, FN_ADD)) return match_sum(state, operand(state, of, 0)) && match_sum(state, operand(state, of, 1));
  if (of->kind != TERM_LOAD) return false;
  const matrix addend = view_as_matrix(state->in, &of->view, LANE_F32, state->rows, state->column_axis);
  matrix *role = addend.pitch || state->found->bias.buffer ? &state->found->residual : &state->found->bias;
  if (role->buffer) return false;
  *role = addend;
  return addend.buffer;
}

static bool match_epilogue(matcher *state, const expression *of) {
  if (of->stores.count != 1) return false;
  const term *stored = &state->terms[of->stores.items->term];
  finish *found = state->found;
  found->out = view_as_matrix(state->in, &of->stores.items->view, found->lane, state->rows, state->column_axis);
  if (!found->out.buffer || stored->type != lane_type(found->lane)) return false;
  if (found->lane != LANE_F32 || state->bare) return stored->kind == TERM_RESULT;
  return match_sum(state, match_activation(state, stored, &found->activation)) && state->results == 1;
}

finish finish_of(recorder *in, const stage *of, axis_list rows, int column_axis) {
  finish found = {.lane = lane_of(of->result_type)};
  if (match_epilogue(&(matcher){in, of->epilogue.terms.items, rows, column_axis, &found, of->op == OP_POOL, 0},
                     &of->epilogue))
    return found;
  return (finish){.lane = found.lane,
                  .formula = formula_compile(in, &of->epilogue, rows, list_axes(AXIS(column_axis)), found.lane)};
}

outlet finish_outlet(const finish *of, const worker *self, region where, void *block, int64_t pitch) {
  if (of->formula) return (outlet){.out = block, .out_pitch = pitch};
  const int64_t row = where.rows.first, column = where.columns.first;
  return (outlet){.start = matrix_at(&of->bias, self, of->lane, row, column),
                  .residual = matrix_at(&of->residual, self, of->lane, row, column),
                  .out = matrix_at(&of->out, self, of->lane, row, column),
                  .residual_pitch = of->residual.pitch * where.row_step,
                  .out_pitch = of->out.pitch * where.row_step,
                  .activation = of->activation};
}

void finish_region(const finish *of, const worker *self, region where, void *block, int64_t pitch) {
  if (of->formula) formula_run(of->formula, self, where, block, pitch);
}
