// Softmax and norm: a few whole fibres are loaded, normalised in place and handed to the epilogue.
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
  bool reads_in_place, writes_in_place;
  partition fibres;
  int64_t length, pitch, block_at;
} normalisation;

static void softmax_doubles(double *x, int64_t count, bool logarithm) {
  double peak = -INFINITY, sum = 0;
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

// Doubles are always done in place.
static void normalise_row(const normalisation *normalisation, void *to, const void *x) {
  const attributes *as = &normalisation->stage->as;
  const int64_t length = normalisation->length;
  const bool softmax = normalisation->stage->op == OP_SOFTMAX;
  if (normalisation->lane != LANE_F32)
    softmax ? softmax_doubles(to, length, as->softmax.logarithm)
            : norm_doubles(to, length, as->norm.centred, as->norm.epsilon);
  else if (softmax)
    normalisation->isa->row->softmax(to, x, length, as->softmax.logarithm);
  else
    normalisation->isa->row->norm(to, x, length, as->norm.centred, (float)as->norm.epsilon);
}

static void run_normalise(const void *state, worker *self, int64_t item) {
  const normalisation *normalisation = state;
  const region where = region_of(part_of(&normalisation->fibres, item), (range){0, normalisation->length});
  char *block = self->memory + normalisation->block_at;
  if (!normalisation->reads_in_place) formula_run(normalisation->operand, self, where, block, normalisation->pitch);
  for (int64_t r = 0; r < where.rows.count; r++) {
    void *row = lane_at(normalisation->lane, block, r * normalisation->pitch);
    const int64_t fibre = where.rows.first + r;
    normalise_row(normalisation,
                  normalisation->writes_in_place ? formula_row_at(normalisation->epilogue, self, fibre, 0) : row,
                  normalisation->reads_in_place ? formula_row_at(normalisation->operand, self, fibre, 0) : row);
  }
  if (normalisation->writes_in_place) return;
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
  state->reads_in_place = state->lane == LANE_F32 && formula_only_copies(state->operand);
  state->writes_in_place = state->lane == LANE_F32 && formula_only_copies(state->epilogue);
  if (along.count == 1 && state->lane == LANE_F32)
    state->chain = chain_compile(in, &work->epilogue, across, along.axes[0]);
  state->fibres = partition_by_length(fibres, adjacent ? 1 : FIBRES_IN_A_LINE, ITEM_ELEMENTS / length);
  state->pitch = adjacent || length % 256 ? length : length + 16;  // keeps the rows in different cache sets
  state->block_at = reserve(in, size_mul(longest_part(&state->fibres), state->pitch), lane_size(state->lane));
  add_job(
      in, run_normalise, state, state->fibres.parts,
      (double)fibres * ((double)length * (formula_cycles(state->operand) + formula_cycles(state->epilogue) + 1) + 50));
}
