#include "cpu/finish.h"

#include "cpu/terms.h"

typedef struct matcher {
  const recorder *in;
  const term *terms;
  axis_list rows;
  int column_axis;
  finish *found;
  bool bare;  // the kernel can do no more than store
  int results;
} matcher;

// A sum of the result, a bias and a residual.
static bool match_sum(matcher *state, const term *term) {
  if (term->kind == TERM_RESULT) return ++state->results == 1;
  if (is_call(term, FN_ADD))
    return match_sum(state, operand_of(state->terms, term, 0)) && match_sum(state, operand_of(state->terms, term, 1));
  if (term->kind != TERM_LOAD) return false;
  const matrix addend = view_as_matrix(state->in, &term->view, LANE_F32, state->rows, state->column_axis);
  matrix *role = addend.pitch || state->found->bias.buffer ? &state->found->residual : &state->found->bias;
  if (role->buffer) return false;
  *role = addend;
  return addend.buffer;
}

static bool match_epilogue(matcher *state, const expression *expression) {
  if (expression->stores.count != 1) return false;
  const term *stored = &state->terms[expression->stores.items->term];
  finish *found = state->found;
  found->out = view_as_matrix(state->in, &expression->stores.items->view, found->lane, state->rows, state->column_axis);
  if (!found->out.buffer || stored->type != lane_type(found->lane)) return false;
  if (found->lane != LANE_F32 || state->bare) return stored->kind == TERM_RESULT;
  return match_sum(state, match_activation(state->terms, stored, &found->activation)) && state->results == 1;
}

finish finish_of(recorder *in, const stage *stage, axis_list rows, int column_axis) {
  finish found = {.lane = lane_of(stage->result_type)};
  if (match_epilogue(&(matcher){in, stage->epilogue.terms.items, rows, column_axis, &found, stage->op == OP_POOL, 0},
                     &stage->epilogue))
    return found;
  return finish_apart(in, stage, rows, column_axis);
}

finish finish_apart(recorder *in, const stage *stage, axis_list rows, int column_axis) {
  finish found = {.lane = lane_of(stage->result_type),
                  .apart = true,
                  .chain = chain_compile(in, &stage->epilogue, rows, column_axis)};
  if (!found.chain)
    found.formula = formula_compile(in, &stage->epilogue, rows, list_axes(AXIS(column_axis)), found.lane);
  return found;
}

outlet finish_outlet(const finish *finish, const worker *self, region where, void *block, int64_t pitch) {
  if (finish->apart) return (outlet){.out = block, .out_pitch = pitch};
  const int64_t row = where.rows.first, column = where.columns.first;
  return (outlet){.start = matrix_at(&finish->bias, self, finish->lane, row, column),
                  .residual = matrix_at(&finish->residual, self, finish->lane, row, column),
                  .out = matrix_at(&finish->out, self, finish->lane, row, column),
                  .residual_pitch = finish->residual.pitch * where.row_step,
                  .out_pitch = finish->out.pitch * where.row_step,
                  .activation = finish->activation};
}

void finish_region(const finish *finish, const worker *self, region where, void *block, int64_t pitch) {
  if (finish->chain) chain_run(finish->chain, self, where, block, pitch);
  if (finish->formula) formula_run(finish->formula, self, where, block, pitch);
}
