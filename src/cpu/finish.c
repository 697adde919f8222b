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
static bool match_sum(matcher *state, const term *of) {
  if (of->kind == TERM_RESULT) return ++state->results == 1;
  if (is_call(of, FN_ADD))
    return match_sum(state, operand_of(state->terms, of, 0)) && match_sum(state, operand_of(state->terms, of, 1));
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
  return match_sum(state, match_activation(state->terms, stored, &found->activation)) && state->results == 1;
}

finish finish_of(recorder *in, const stage *of, axis_list rows, int column_axis) {
  finish found = {.lane = lane_of(of->result_type)};
  if (match_epilogue(&(matcher){in, of->epilogue.terms.items, rows, column_axis, &found, of->op == OP_POOL, 0},
                     &of->epilogue))
    return found;
  return finish_apart(in, of, rows, column_axis);
}

finish finish_apart(recorder *in, const stage *of, axis_list rows, int column_axis) {
  finish found = {
      .lane = lane_of(of->result_type), .apart = true, .chain = chain_compile(in, &of->epilogue, rows, column_axis)};
  if (!found.chain) found.formula = formula_compile(in, &of->epilogue, rows, list_axes(AXIS(column_axis)), found.lane);
  return found;
}

outlet finish_outlet(const finish *of, const worker *self, region where, void *block, int64_t pitch) {
  if (of->apart) return (outlet){.out = block, .out_pitch = pitch};
  const int64_t row = where.rows.first, column = where.columns.first;
  return (outlet){.start = matrix_at(&of->bias, self, of->lane, row, column),
                  .residual = matrix_at(&of->residual, self, of->lane, row, column),
                  .out = matrix_at(&of->out, self, of->lane, row, column),
                  .residual_pitch = of->residual.pitch * where.row_step,
                  .out_pitch = of->out.pitch * where.row_step,
                  .activation = of->activation};
}

void finish_region(const finish *of, const worker *self, region where, void *block, int64_t pitch) {
  if (of->chain) chain_run(of->chain, self, where, block, pitch);
  if (of->formula) formula_run(of->formula, self, where, block, pitch);
}
