// Softmax and norm: a few whole fibres are loaded, normalised in place and handed to the epilogue.
#include "cpu/normalise.h"

#include <math.h>

#include "cpu/chain.h"
#include "cpu/routine.h"

// Fibres that lie across memory are taken a cache line's worth at a time.
enum { ITEM_ELEMENTS = 4096, FIBRES_IN_A_LINE = 16 };

typedef struct normalisation {
  const instruction_set *isa;
  const stage *stage;
  lane lane;
  const formula *operand, *epilogue;
  const chain *chain;  // for the epilogue, if it is one
  partition fibres;
  int64_t length, pitch, block_at;
} normalisation;

void softmax_row(const instruction_set *isa, lane lane, void *row, int64_t count, bool logarithm) {
  if (lane == LANE_F32) {
    isa->row->softmax(row, count, logarithm);
    return;
  }
  double *x = row, peak = -INFINITY, sum = 0;
  for (int64_t i = 0; i < count; i++) peak = fmax(peak, x[i]);
  for (int64_t i = 0; i < count; i++) sum += exp(x[i] - peak);
  for (int64_t i = 0; i < count; i++) x[i] = logarithm ? x[i] - peak - log(sum) : exp(x[i] - peak) / sum;
}

static void norm_doubles(double *x, int64_t count, bool centred, double epsilon) {
  double mean = 0, variance = 0;
  for (int64_t i = 0; centred && i < count; i++) mean += x[i] / (double)count;
  for (int64_t i = 0; i < count; i++) variance += (x[i] - mean) * (x[i] - mean) / (double)count;
  for (int64_t i = 0; i < count; i++) x[i] = (x[i] - mean) / sqrt(variance + epsilon);
}

static void run_normalise(const void *state, worker *self, int64_t item) {
  const normalisation *normalisation = state;
  const attributes *as = &normalisation->stage->as;
  const region where = region_of(part_of(&normalisation->fibres, item), (range){0, normalisation->length});
  char *block = self->memory + normalisation->block_at;
  formula_run(normalisation->operand, self, where, block, normalisation->pitch);
  for (int64_t r = 0; r < where.rows.count; r++) {
    void *row = lane_at(normalisation->lane, block, r * normalisation->pitch);
    if (normalisation->stage->op == OP_SOFTMAX)
      softmax_row(normalisation->isa, normalisation->lane, row, normalisation->length, as->softmax.logarithm);
    else if (normalisation->lane == LANE_F32)
      normalisation->isa->row->norm(row, normalisation->length, as->norm.centred, (float)as->norm.epsilon);
    else
      norm_doubles(row, normalisation->length, as->norm.centred, as->norm.epsilon);
  }
  normalisation->chain ? chain_run(normalisation->chain, self, where, block, normalisation->pitch)
                       : formula_run(normalisation->epilogue, self, where, block, normalisation->pitch);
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
  state->operand = formula_compile(in, x, across, along, state->lane);
  state->epilogue = formula_compile(in, &work->epilogue, across, along, state->lane);
  if (along.count == 1 && state->lane == LANE_F32)
    state->chain = chain_compile(in, &work->epilogue, across, along.axes[0]);
  state->fibres = partition_by_length(fibres, adjacent ? 1 : FIBRES_IN_A_LINE, ITEM_ELEMENTS / length);
  state->pitch = adjacent || length % 256 ? length : length + 16;  // keeps the rows in different cache sets
  state->block_at = reserve(in, size_mul(longest_part(&state->fibres), state->pitch), lane_size(state->lane));
  add_job(
      in, run_normalise, state, state->fibres.parts,
      (double)fibres * ((double)length * (formula_cycles(state->operand) + formula_cycles(state->epilogue) + 1) + 50));
}
