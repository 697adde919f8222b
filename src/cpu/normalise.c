// Softmax and norm: a few whole fibres are loaded, normalised in place and handed to the epilogue.
#include <math.h>

#include "cpu/chain.h"
#include "cpu/routine.h"

// Fibres that lie across memory are taken a cache line's worth at a time.
enum { ITEM_ELEMENTS = 4096, FIBRES_IN_A_LINE = 16, SHORT_FIBRE = 64 };

typedef struct normalisation {
  const instruction_set *isa;
  const stage *stage;
  lane lane;
  const formula *operand, *epilogue;
  const chain *chain;  // for the epilogue, if it is one
  partition fibres;
  int64_t length, pitch, block_at;
} normalisation;

static void call_in_place(const instruction_set *isa, function fn, double *x, int64_t count, double scalar) {
  find_call(isa, STOKER_FLOAT64,
            fn)(&(operation){{(char *)x, 0}, {{(char *)x, 0}, {(char *)&scalar, 0}}, 1, count, 1 << 1});
}

static double fold_doubles(const instruction_set *isa, function fn, double *x, int64_t count) {
  double result;
  isa->fibres->fold[STOKER_FLOAT64][fn - FN_ADD](&(operation){{(char *)&result, 0}, {{(char *)x, 0}}, 1, count, 0});
  return result;
}

static void softmax_doubles(const instruction_set *isa, double *x, int64_t count, bool logarithm) {
  double powers[256], sum = 0;
  call_in_place(isa, FN_SUB, x, count, fold_doubles(isa, FN_MAX, x, count));
  for (int64_t first = 0; first < count; first += COUNT_OF(powers)) {
    const int64_t some = MIN(count - first, COUNT_OF(powers));
    double *to = logarithm ? powers : x + first;
    call_binary(find_call(isa, STOKER_FLOAT64, FN_EXP), to, x + first, NULL, some);
    sum += fold_doubles(isa, FN_ADD, to, some);
  }
  call_in_place(isa, logarithm ? FN_SUB : FN_DIV, x, count, logarithm ? log(sum) : sum);
}

static void norm_doubles(double *x, int64_t count, bool centred, double epsilon) {
  double mean = 0, variance = 0;
  for (int64_t i = 0; centred && i < count; i++) mean += x[i] / (double)count;
  for (int64_t i = 0; i < count; i++) variance += (x[i] - mean) * (x[i] - mean) / (double)count;
  for (int64_t i = 0; i < count; i++) x[i] = (x[i] - mean) / sqrt(variance + epsilon);
}

// Doubles are always done in place.
static void normalise_row(const normalisation *normalisation, void *to, const void *x) {
  const attributes *as = &normalisation->stage->as;
  const int64_t length = normalisation->length;
  const bool softmax = normalisation->stage->op == OP_SOFTMAX;
  if (normalisation->lane != LANE_F32)
    softmax ? softmax_doubles(normalisation->isa, to, length, as->softmax.logarithm)
            : norm_doubles(to, length, as->norm.centred, as->norm.epsilon);
  else if (softmax)
    normalisation->isa->row->softmax(to, x, length, as->softmax.logarithm);
  else
    normalisation->isa->row->norm(to, x, length, as->norm.centred, (float)as->norm.epsilon);
}

static void run_normalise(const void *state, worker *self, int64_t item) {
  const normalisation *work = state;
  const region where = region_of(part_of(&work->fibres, item), (range){0, work->length});
  const row_set block = {self->memory + work->block_at, work->pitch * lane_size(work->lane)};
  row_set from = {0}, to = {0};
  if (work->lane == LANE_F32)
    from = formula_rows_in_place(work->operand, self, where), to = formula_rows_in_place(work->epilogue, self, where);
  if (!from.data) formula_run(work->operand, self, where, block.data, work->pitch);
  for (int64_t r = 0; r < where.rows.count; r++)
    normalise_row(work, row_of(to.data ? to : block, r), row_of(from.data ? from : block, r));
  if (to.data) return;
  work->chain ? chain_run(work->chain, self, where, block.data, work->pitch)
              : formula_run(work->epilogue, self, where, block.data, work->pitch);
}

// With a column for each fibre.
static void run_softmax_abreast(const void *state, worker *self, int64_t item) {
  const normalisation *work = state;
  const region where = region_of((range){0, work->length}, part_of(&work->fibres, item));
  float *block = (float *)(self->memory + work->block_at);
  // What lies past the last fibre may be subnormal, which would slow the others down.
  if (where.columns.count % FIBRES_IN_A_LINE) memset(block, 0, (size_t)(work->length * work->pitch) * sizeof *block);
  formula_run(work->operand, self, where, block, work->pitch);
  work->isa->row->softmax_columns(block, work->pitch, work->length, where.columns.count,
                                  work->stage->as.softmax.logarithm);
  formula_run(work->epilogue, self, where, block, work->pitch);
}

void record_normalise(recorder *in, const kernel *chosen, stage *const *stages) {
  (void)chosen;
  const stage *work = stages[0];
  const expression *x = work->operands.items;
  const axis_set all = axes_between(0, x->space.rank);
  const axis_set axes = work->op == OP_SOFTMAX ? AXIS(work->as.softmax.axis) : work->as.norm.axes;
  const axis_list along = axes_by_stride(in, x, axes), across = axes_by_stride(in, x, all & ~axes);
  const bool adjacent = !axes || HAS_AXIS(axes, axes_by_stride(in, x, all).axes[x->space.rank - 1]);
  const int64_t fibres = count_along(in, &x->space, ~axes), length = count_along(in, &x->space, axes);

  normalisation *state = NEW(in->arena, normalisation);
  *state = (normalisation){.isa = in->isa, .stage = work, .lane = operand_lane(work, 0), .length = length};
  const bool abreast = work->op == OP_SOFTMAX && state->lane == LANE_F32 && fibres >= FIBRES_IN_A_LINE &&
                       length <= (adjacent ? SHORT_FIBRE : ITEM_ELEMENTS / FIBRES_IN_A_LINE);
  state->operand = formula_compile(in, x, abreast ? along : across, abreast ? across : along, state->lane);
  state->epilogue =
      formula_compile(in, &work->epilogue, abreast ? along : across, abreast ? across : along, state->lane);
  if (along.count == 1 && state->lane == LANE_F32 && !abreast && !formula_is_one_pass(state->epilogue))
    state->chain = chain_compile(in, &work->epilogue, across, along.axes[0]);
  state->fibres = partition_by_length(fibres, adjacent && !abreast ? 1 : FIBRES_IN_A_LINE, ITEM_ELEMENTS / length);
  const int64_t most = longest_part(&state->fibres), width = abreast ? round_up(most, FIBRES_IN_A_LINE) : length;
  state->pitch = (adjacent && !abreast) || width % 256 ? width : width + 16;  // keeps the rows in different cache sets
  state->block_at = reserve(in, size_mul(abreast ? length : most, state->pitch), lane_size(state->lane));
  add_job(
      in, abreast ? run_softmax_abreast : run_normalise, state, state->fibres.parts,
      (double)fibres * ((double)length * (formula_cycles(state->operand) + formula_cycles(state->epilogue) + 1) + 50));
}
