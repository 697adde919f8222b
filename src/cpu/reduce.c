// Reductions and prefixes. Many fibres are combined at once, side by side, so that every step is a vector primitive.
#include "cpu/routine.h"

enum { BLOCK_ELEMENTS = 4096, WIDEST = 256, FIBRE_GRAIN = 16, LONG_FIBRE = 64 };

typedef struct reduction {
  const instruction_set *isa;
  lane lane;
  combiner combiner;
  primitive *combine;
  scalar identity;
  const formula *operand, *epilogue;  // the epilogue has a column for each fibre
  bool along_rows;                    // the operand has a row for each fibre, rather than a column
  partition fibres;
  int64_t length, piece;  // of a fibre, and of what is loaded of it at once
  int64_t block_at, totals_at, keys_at, best_at;
} reduction;

// Combines `count` runs of `width` elements into the first, in pairs, which also keeps a long sum accurate.
static void fold(const reduction *reduction, void *runs, int64_t count, int64_t width) {
  for (; count > 1; count -= count / 2)
    call_binary(reduction->combine, runs, runs, lane_at(reduction->lane, runs, (count - count / 2) * width),
                count / 2 * width);
}

static void load_piece(const reduction *reduction, const worker *self, range fibres, range piece, void *block) {
  if (reduction->along_rows)
    formula_run(reduction->operand, self, region_of(fibres, piece), block, piece.count);
  else
    formula_run(reduction->operand, self, region_of(piece, fibres), block, fibres.count);
}

static range piece_from(const reduction *reduction, int64_t first) {
  return (range){first, MIN(reduction->piece, reduction->length - first)};
}

static void run_reduce(const void *state, worker *self, int64_t item) {
  const reduction *reduction = state;
  const range fibres = part_of(&reduction->fibres, item);
  const int64_t together = reduction->along_rows ? 1 : fibres.count;
  char *block = self->memory + reduction->block_at, *totals = self->memory + reduction->totals_at;
  lane_fill(reduction->isa, reduction->lane, totals, fibres.count, reduction->identity);
  for (int64_t f = 0; f < fibres.count; f += together)
    for (int64_t position = 0; position < reduction->length; position += reduction->piece) {
      void *total = lane_at(reduction->lane, totals, f);
      load_piece(reduction, self, (range){fibres.first + f, together}, piece_from(reduction, position), block);
      fold(reduction, block, piece_from(reduction, position).count, together);
      call_binary(reduction->combine, total, total, block, together);
    }
  formula_run(reduction->epilogue, self, region_of((range){0, 1}, fibres), totals, 0);
}

static void run_find_extreme(const void *state, worker *self, int64_t item) {
  const reduction *reduction = state;
  const range fibres = part_of(&reduction->fibres, item);
  const int64_t together = reduction->along_rows ? 1 : fibres.count;
  char *block = self->memory + reduction->block_at;
  int64_t *positions = memset(self->memory + reduction->totals_at, 0, (size_t)fibres.count * sizeof *positions);
  uint64_t *best = memset(self->memory + reduction->best_at, 0xff, (size_t)fibres.count * sizeof *best);
  uint64_t *keys = (uint64_t *)(self->memory + reduction->keys_at);
  for (int64_t first = 0; first < fibres.count; first += together)
    for (int64_t position = 0; position < reduction->length; position += reduction->piece) {
      const range piece = piece_from(reduction, position);
      load_piece(reduction, self, (range){fibres.first + first, together}, piece, block);
      lane_keys(reduction->lane, keys, block, piece.count * together, reduction->combiner == COMBINE_ARGMAX, true);
      for (int64_t i = 0; i < piece.count; i++)
        for (int64_t f = 0; f < together; f++)
          if (keys[i * together + f] < best[first + f])
            best[first + f] = keys[i * together + f], positions[first + f] = position + i;
    }
  formula_run(reduction->epilogue, self, region_of((range){0, 1}, fibres), positions, 0);
}

static void run_prefix(const void *state, worker *self, int64_t item) {
  const reduction *reduction = state;
  const range fibres = part_of(&reduction->fibres, item);
  const int64_t bytes = fibres.count * lane_size(reduction->lane);
  char *block = self->memory + reduction->block_at, *totals = self->memory + reduction->totals_at;
  lane_fill(reduction->isa, reduction->lane, totals, fibres.count, reduction->identity);
  for (int64_t position = 0; position < reduction->length; position += reduction->piece) {
    const range piece = piece_from(reduction, position);
    const char *before = totals;
    load_piece(reduction, self, fibres, piece, block);
    for (char *row = block; row < block + piece.count * bytes; before = row, row += bytes)
      call_binary(reduction->combine, row, before, row, fibres.count);
    memcpy(totals, before, (size_t)bytes);
    formula_run(reduction->epilogue, self, region_of(piece, fibres), block, fibres.count);
  }
}

static void record_reduction(recorder *in, const stage *stage, item_runner *run) {
  const expression *x = stage->operands.items;
  const axis_set all = axes_between(0, x->space.rank), axes = stage->as.reduce.axes;
  const axis_list along = axes_by_stride(in, x, axes), across = axes_by_stride(in, x, all & ~axes);
  const int64_t fibres = count_along(in, &x->space, ~axes);
  reduction *state = NEW(in->arena, reduction);
  *state = (reduction){.isa = in->isa,
                       .lane = operand_lane(stage, 0),
                       .combiner = stage->as.reduce.combiner,
                       .identity = combiner_identity(stage->as.reduce.combiner, LAST(x->terms).type),
                       .length = count_along(in, &x->space, axes)};
  state->combine = find_combiner(in->isa, state->lane, state->combiner);
  state->along_rows = run != run_prefix && state->length >= LONG_FIBRE &&
                      HAS_AXIS(axes, axes_by_stride(in, x, all).axes[x->space.rank - 1]);
  state->operand =
      formula_compile(in, x, state->along_rows ? across : along, state->along_rows ? along : across, state->lane);
  state->epilogue =
      formula_compile(in, &stage->epilogue, along, across, run == run_find_extreme ? LANE_I64 : state->lane);

  state->fibres =
      partition_for_threads(in, partition_by_length(fibres, state->along_rows ? 1 : FIBRE_GRAIN, WIDEST), 1, 1);
  state->piece = state->along_rows ? BLOCK_ELEMENTS : BLOCK_ELEMENTS / MIN(fibres, WIDEST);  // whatever the threads
  state->block_at = reserve(in, BLOCK_ELEMENTS, 8);
  state->keys_at = reserve(in, BLOCK_ELEMENTS, 8);
  state->totals_at = reserve(in, WIDEST, 8);
  state->best_at = reserve(in, WIDEST, 8);
  add_job(in, run, state, state->fibres.parts,
          (double)fibres * (double)state->length * (formula_cycles(state->operand) + 0.2));
}

void record_reduce(recorder *in, const kernel *chosen, stage *const *stages) {
  (void)chosen;
  const combiner how = stages[0]->as.reduce.combiner;
  record_reduction(in, stages[0], how == COMBINE_ARGMIN || how == COMBINE_ARGMAX ? run_find_extreme : run_reduce);
}

void record_prefix(recorder *in, const kernel *chosen, stage *const *stages) {
  (void)chosen;
  record_reduction(in, stages[0], run_prefix);
}
