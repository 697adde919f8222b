// Reductions and prefixes. Many fibres are combined at once, side by side, so that every step is a vector primitive.
#include <math.h>

#include "cpu/routine.h"
#include "cpu/terms.h"

enum { BLOCK_ELEMENTS = 4096, WIDEST = 256, FIBRE_GRAIN = 16, LONG_FIBRE = 64, FEWEST_ABREAST = 8 };

typedef struct reduction {
  const instruction_set *isa;
  lane lane;
  combiner combiner;
  primitive *combine;
  scalar identity;
  const formula *operand, *epilogue;  // the epilogue has a column for each fibre
  bool along_rows;                    // the operand has a row for each fibre, rather than a column
  bool in_place, has_row_kernel;
  bool of_magnitudes;  // the operand leaves out its last step, an absolute value, which the row kernel takes
  partition fibres;
  char *partials;         // if threads share each fibre: what each of its pieces gives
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

// A piece of one fibre, or one element of some fibres: where it lies, or else loaded into the block.
static const void *find_row(const reduction *reduction, const worker *self, int64_t row, range columns) {
  if (reduction->in_place) return formula_row_at(reduction->operand, self, row, columns.first);
  formula_run(reduction->operand, self, region_of((range){row, 1}, columns), self->memory + reduction->block_at, 0);
  return self->memory + reduction->block_at;
}

static float float_extreme(const reduction *reduction, const float *x, int64_t count) {
  const bool smallest = reduction->combiner == COMBINE_MIN || reduction->combiner == COMBINE_ARGMIN;
  const float peak = reduction->isa->row->extreme(x, count,
                                                  smallest                   ? OF_NEGATIONS
                                                  : reduction->of_magnitudes ? OF_MAGNITUDES
                                                                             : OF_VALUES);
  return smallest ? -peak : peak;
}

// Leaves the combination of a piece of each fibre at the start of the block.
static void combine_piece(const reduction *reduction, const worker *self, range fibres, range piece) {
  void *block = self->memory + reduction->block_at;
  if (reduction->along_rows && reduction->has_row_kernel) {
    const float *x = find_row(reduction, self, fibres.first, piece);
    *(float *)block = reduction->combiner == COMBINE_SUM ? reduction->isa->row->sum(x, piece.count)
                                                         : float_extreme(reduction, x, piece.count);
  } else if (!reduction->along_rows && reduction->in_place && piece.count > 1) {
    const void *so_far = find_row(reduction, self, piece.first, fibres);
    for (int64_t i = 1; i < piece.count; i++, so_far = block)
      call_binary(reduction->combine, block, so_far, find_row(reduction, self, piece.first + i, fibres), fibres.count);
  } else {
    load_piece(reduction, self, fibres, piece, block);
    fold(reduction, block, piece.count, fibres.count);
  }
}

static void *partial_at(const reduction *reduction, int64_t fibre, int64_t position) {
  const int64_t pieces = ceil_div(reduction->length, reduction->piece);
  return lane_at(reduction->lane, reduction->partials, fibre * pieces + position / reduction->piece);
}

static void run_piece(const void *state, worker *self, int64_t item) {
  const reduction *reduction = state;
  const int64_t pieces = ceil_div(reduction->length, reduction->piece), position = item % pieces * reduction->piece;
  combine_piece(reduction, self, (range){item / pieces, 1}, piece_from(reduction, position));
  memcpy(partial_at(reduction, item / pieces, position), self->memory + reduction->block_at,
         (size_t)lane_size(reduction->lane));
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
      if (!reduction->partials)
        combine_piece(reduction, self, (range){fibres.first + f, together}, piece_from(reduction, position));
      call_binary(reduction->combine, total, total,
                  reduction->partials ? partial_at(reduction, fibres.first + f, position) : block, together);
    }
  formula_run(reduction->epilogue, self, region_of((range){0, 1}, fibres), totals, 0);
}

// ---- The positions of extremes ----

static int64_t find_in_fibre(const reduction *reduction, const worker *self, int64_t fibre) {
  int64_t found = 0;
  float best = 0;
  for (int64_t position = 0; position < reduction->length && !isnan(best); position += reduction->piece) {
    const range piece = piece_from(reduction, position);
    const float *x = find_row(reduction, self, fibre, piece), next = float_extreme(reduction, x, piece.count);
    if (position && (reduction->combiner == COMBINE_ARGMAX ? next <= best : next >= best)) continue;
    best = next, found = position + reduction->isa->row->find(x, piece.count, next);
  }
  return found;
}

static void find_across_fibres(const reduction *reduction, const worker *self, range fibres, int64_t *positions) {
  float best[WIDEST], *block = (float *)(self->memory + reduction->block_at);
  int32_t found[WIDEST] = {0};
  for (int64_t position = 0; position < reduction->length; position += reduction->piece) {
    const range piece = piece_from(reduction, position);
    load_piece(reduction, self, fibres, piece, block);
    if (!position) memcpy(best, block, (size_t)fibres.count * sizeof *best);
    for (int64_t i = 0; i < piece.count; i++)
      reduction->isa->row->take_better(best, found, block + i * fibres.count, fibres.count, (int32_t)(position + i),
                                       reduction->combiner == COMBINE_ARGMAX);
  }
  for (int64_t f = 0; f < fibres.count; f++) positions[f] = found[f];
}

static void find_by_keys(const reduction *reduction, const worker *self, range fibres, int64_t *positions) {
  const int64_t together = reduction->along_rows ? 1 : fibres.count;
  char *block = self->memory + reduction->block_at;
  memset(positions, 0, (size_t)fibres.count * sizeof *positions);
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
}

static void run_find_extreme(const void *state, worker *self, int64_t item) {
  const reduction *reduction = state;
  const range fibres = part_of(&reduction->fibres, item);
  int64_t *positions = (int64_t *)(self->memory + reduction->totals_at);
  if (!reduction->has_row_kernel || reduction->length > INT32_MAX)
    find_by_keys(reduction, self, fibres, positions);
  else if (!reduction->along_rows)
    find_across_fibres(reduction, self, fibres, positions);
  else
    for (int64_t f = 0; f < fibres.count; f++) positions[f] = find_in_fibre(reduction, self, fibres.first + f);
  formula_run(reduction->epilogue, self, region_of((range){0, 1}, fibres), positions, 0);
}

// ---- Prefixes ----

#define ADD_UP(type) \
  for (type *x = elements, sum = *(type *)total; x < (type *)elements + count; x++) *x = sum += *x

// Turns elements into running sums, from `total` on.
static void add_up(lane lane, void *elements, int64_t count, const void *total) {
  switch (lane) {
    case LANE_F32: ADD_UP(float); break;
    case LANE_F64: ADD_UP(double); break;
    case LANE_I32: ADD_UP(uint32_t); break;
    default: ADD_UP(uint64_t);
  }
}

// For too few fibres to fill a vector.
static void run_running_sums(const void *state, worker *self, int64_t item) {
  const reduction *reduction = state;
  char *block = self->memory + reduction->block_at;
  void *total = memset(self->memory + reduction->totals_at, 0, sizeof(uint64_t));
  for (int64_t position = 0; position < reduction->length; position += reduction->piece) {
    const region where = region_of((range){item, 1}, piece_from(reduction, position));
    formula_run(reduction->operand, self, where, block, 0);
    add_up(reduction->lane, block, where.columns.count, total);
    memcpy(total, lane_at(reduction->lane, block, where.columns.count - 1), (size_t)lane_size(reduction->lane));
    formula_run(reduction->epilogue, self, where, block, 0);
  }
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
  state->combine = find_combiner(in->isa, lane_type(state->lane), state->combiner);
  const bool by_fibre = run == run_running_sums;
  state->along_rows = by_fibre || (run != run_prefix && state->length >= LONG_FIBRE &&
                                   HAS_AXIS(axes, axes_by_stride(in, x, all).axes[x->space.rank - 1]));
  state->has_row_kernel = state->lane == LANE_F32 && state->combiner != COMBINE_PRODUCT;
  expression loaded = *x;
  state->of_magnitudes =
      state->along_rows && state->has_row_kernel && state->combiner == COMBINE_MAX && is_call(&LAST(x->terms), FN_ABS);
  if (state->of_magnitudes) loaded.terms.count = LAST(x->terms).operands[0] + 1;
  state->operand =
      formula_compile(in, &loaded, state->along_rows ? across : along, state->along_rows ? along : across, state->lane);
  state->in_place = formula_only_copies(state->operand) && (state->along_rows || fibres >= LONG_FIBRE);
  state->epilogue = formula_compile(in, &stage->epilogue, by_fibre ? across : along, by_fibre ? along : across,
                                    run == run_find_extreme ? LANE_I64 : state->lane);

  state->fibres = partition_for_threads(
      in, partition_by_length(fibres, state->along_rows ? 1 : FIBRE_GRAIN, by_fibre ? 1 : WIDEST), 1, 1);
  state->piece = state->along_rows ? BLOCK_ELEMENTS : BLOCK_ELEMENTS / MIN(fibres, WIDEST);  // whatever the threads
  state->block_at = reserve(in, BLOCK_ELEMENTS, 8);
  state->keys_at = reserve(in, BLOCK_ELEMENTS, 8);
  state->totals_at = reserve(in, WIDEST, 8);
  state->best_at = reserve(in, WIDEST, 8);
  double cycles = (double)fibres * (double)state->length * (formula_cycles(state->operand) + 0.2);
  // The pieces are combined in the same order either way.
  const int64_t pieces = fibres * ceil_div(state->length, state->piece);
  if (run == run_reduce && state->along_rows && fibres < in->threads && pieces >= 2 * in->threads) {
    state->partials = NEW_ARRAY(in->arena, char, pieces *lane_size(state->lane));
    add_job(in, run_piece, state, pieces, cycles);
    cycles = 0;
  }
  add_job(in, run, state, state->fibres.parts, cycles);
}

void record_reduce(recorder *in, const kernel *chosen, stage *const *stages) {
  (void)chosen;
  const combiner how = stages[0]->as.reduce.combiner;
  record_reduction(in, stages[0], how == COMBINE_ARGMIN || how == COMBINE_ARGMAX ? run_find_extreme : run_reduce);
}

void record_prefix(recorder *in, const kernel *chosen, stage *const *stages) {
  (void)chosen;
  const stage *work = stages[0];
  const bool few = count_along(in, &work->epilogue.space, ~work->as.reduce.axes) < FEWEST_ABREAST;
  record_reduction(in, work, few && work->as.reduce.combiner == COMBINE_SUM ? run_running_sums : run_prefix);
}
