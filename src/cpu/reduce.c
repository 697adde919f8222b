// Reductions. Fibres that lie along memory are folded one by one. Any others are combined side by side, so that every
// step is a primitive.
#include <math.h>

#include "cpu/distances.h"
#include "cpu/routine.h"
#include "cpu/terms.h"

enum { BLOCK_BYTES = 16384, WIDEST = 1024, FIBRE_GRAIN = 16, LONG_FIBRE = 16, MANY_ABREAST = 64 };

typedef struct reduction {
  const instruction_set *isa;
  stoker_type type;
  int64_t size;  // of an element
  combiner combiner;
  scalar identity;
  primitive *combine;
  folder *fold;                // if the operands have a row for each fibre, rather than a column
  const formula *operands[2];  // there is a second if `fold` also does the last steps of the expression
  const formula *epilogue;     // which has a column for each fibre
  int64_t run;                 // if not 0, it combines halves, of that many fibres at a time
  bool of_bytes;               // `fold` sums those. In FP32 they stand for (code - zero) * scale.
  float zero, scale;
  partition fibres;
  char *partials;         // if threads share each fibre: what each of its pieces gives
  int64_t length, piece;  // of a fibre, and of what is combined apart before it joins the total
  int64_t blocks_at[2], totals_at, partial_at, keys_at;
} reduction;

static range piece_from(const reduction *work, int64_t first) {
  return (range){first, MIN(work->piece, work->length - first)};
}

// The fibres from `first` on that are taken together.
static range next_fibres(const reduction *work, range all, int64_t first) {
  const int64_t in_a_block = BLOCK_BYTES / work->size / MIN(work->piece, MAX(work->length, 1));
  const int64_t most = work->fold ? in_a_block : work->run ? in_a_block / work->run * work->run : all.count;
  return (range){first, MIN(most, all.first + all.count - first)};
}

// From INT32 to FP32, in place.
static void dequantize_sums(const reduction *work, char *sums, int64_t count, int64_t length) {
  for (char *next = sums; next < sums + 4 * count; next += 4) {
    int32_t total;
    memcpy(&total, next, sizeof total);
    memcpy(next, &(float){(float)((total - (double)length * work->zero) * work->scale)}, sizeof total);
  }
}

// Returns the rows that it folded.
static row_set fold_piece(const reduction *work, const worker *self, range fibres, range piece, char *results) {
  operation rows = {.out.data = results, .rows = fibres.count, .columns = piece.count};
  for (int k = 0; k < 2 && work->operands[k]; k++)
    rows.in[k] = formula_read(work->operands[k], self, region_of(fibres, piece), self->memory + work->blocks_at[k]);
  if (!work->operands[1]) rows.in[1] = rows.in[0];
  work->fold(&rows);
  if (work->of_bytes && work->type == STOKER_FLOAT32) dequantize_sums(work, results, fibres.count, piece.count);
  return rows.in[0];
}

// Takes in one row after another.
static void combine_rows(const reduction *work, const worker *self, range fibres, range piece, char *results) {
  fill_elements(work->isa, work->type, results, fibres.count, work->identity);
  formula_run(work->operands[0], self, region_of(piece, fibres), results, 0);
}

// Rows too short for that are combined in pairs, half of a piece with the other half. The operand has a row for each
// run of fibres, in which their elements alternate.
static void combine_halves(const reduction *work, const worker *self, range fibres, range piece, char *results) {
  const int64_t run = work->run, runs = fibres.count / run, bytes = run * work->size;
  const region where = region_of((range){fibres.first / run, runs}, (range){piece.first * run, piece.count * run});
  const row_set block = {self->memory + work->blocks_at[0], piece.count * bytes};
  row_set from = formula_read(work->operands[0], self, where, block.data);
  for (int64_t count = piece.count; count > 1; count -= count / 2, from = block) {
    const int64_t half = count / 2;
    if (count % 2 && from.data != block.data)
      copy_grid(work->isa, 1, (grid){block.data + half * bytes, block.row_bytes, 1},
                (grid){from.data + half * bytes, from.row_bytes, 1}, runs, bytes);
    work->combine(
        &(operation){block, {from, {from.data + (count - half) * bytes, from.row_bytes}}, runs, half * run, 0});
  }
  copy_grid(work->isa, 1, (grid){results, bytes, 1}, (grid){from.data, from.row_bytes, 1}, runs, bytes);
}

static char *shared_partial(const reduction *work, int64_t fibre, int64_t position) {
  return work->partials + (position / work->piece * work->fibres.total + fibre) * work->size;
}

static void combine_piece(const reduction *work, const worker *self, range fibres, range piece, char *results) {
  if (work->partials)
    memcpy(results, shared_partial(work, fibres.first, piece.first), (size_t)(fibres.count * work->size));
  else if (work->fold)
    fold_piece(work, self, fibres, piece, results);
  else
    (work->run ? combine_halves : combine_rows)(work, self, fibres, piece, results);
}

static void run_piece(const void *state, worker *self, int64_t item) {
  const reduction *work = state;
  const int64_t pieces = ceil_div(work->length, work->piece), position = item % pieces * work->piece;
  fold_piece(work, self, (range){item / pieces, 1}, piece_from(work, position),
             shared_partial(work, item / pieces, position));
}

static void run_reduce(const void *state, worker *self, int64_t item) {
  const reduction *work = state;
  const range all = part_of(&work->fibres, item);
  char *totals = self->memory + work->totals_at, *partial = self->memory + work->partial_at;
  if (!work->length) fill_elements(work->isa, work->type, totals, all.count, work->identity);
  for (range fibres = {all.first, 0}; (fibres = next_fibres(work, all, fibres.first + fibres.count)).count;) {
    char *own = totals + (fibres.first - all.first) * work->size;
    for (int64_t position = 0; position < work->length; position += work->piece) {
      combine_piece(work, self, fibres, piece_from(work, position), position ? partial : own);
      if (position) call_binary(work->combine, own, own, partial, fibres.count);
    }
  }
  formula_run(work->epilogue, self, region_of((range){0, 1}, all), totals, 0);
}

// ---- The positions of extremes ----

static bool beats(const reduction *work, const void *challenger, const void *holder) {
  const scalar next = scalar_load(work->type, challenger, 0), held = scalar_load(work->type, holder, 0);
  const bool largest = work->combiner == COMBINE_ARGMAX;
  if (type_is_float(work->type)) return !isnan(held.f) && !(largest ? next.f <= held.f : next.f >= held.f);
  return next.u != held.u && largest == (work->type == STOKER_UINT64 ? next.u > held.u : next.i > held.i);
}

// Fibres that are taken together have only one piece.
static void find_along_fibres(const reduction *work, const worker *self, range fibres, int64_t *positions) {
  char *extremes = self->memory + work->partial_at;
  uint64_t best;
  for (int64_t position = 0; position < work->length; position += work->piece) {
    const range piece = piece_from(work, position);
    const row_set rows = fold_piece(work, self, fibres, piece, extremes);
    if (position && !beats(work, extremes, &best)) continue;
    memcpy(&best, extremes, sizeof best);
    for (int64_t f = 0; f < fibres.count; f++)
      positions[f] =
          position + work->isa->fibres->find[work->type](row_of(rows, f), piece.count, extremes + f * work->size);
  }
}

static void find_across_floats(const reduction *work, const worker *self, range fibres, int64_t *positions) {
  float *best = (float *)(self->memory + work->partial_at);
  int32_t *found = memset(self->memory + work->keys_at, 0, (size_t)fibres.count * sizeof *found);
  for (int64_t position = 0; position < work->length; position += work->piece) {
    const range piece = piece_from(work, position);
    const row_set rows =
        formula_read(work->operands[0], self, region_of(piece, fibres), self->memory + work->blocks_at[0]);
    if (!position) memcpy(best, rows.data, (size_t)fibres.count * sizeof *best);
    for (int64_t i = 0; i < piece.count; i++)
      work->isa->fibres->take_better(best, found, row_of(rows, i), fibres.count, (int32_t)(position + i),
                                     work->combiner == COMBINE_ARGMAX);
  }
  for (int64_t f = 0; f < fibres.count; f++) positions[f] = found[f];
}

static void find_across_by_keys(const reduction *work, const worker *self, range fibres, int64_t *positions) {
  uint64_t *best = memset(self->memory + work->partial_at, 0xff, (size_t)fibres.count * sizeof *best);
  uint64_t *keys = (uint64_t *)(self->memory + work->keys_at);
  char *block = self->memory + work->blocks_at[0];
  for (int64_t position = 0; position < work->length; position += work->piece) {
    const range piece = piece_from(work, position);
    formula_run(work->operands[0], self, region_of(piece, fibres), block, fibres.count);
    lane_keys(lane_of(work->type), keys, block, piece.count * fibres.count, work->combiner == COMBINE_ARGMAX, true);
    for (int64_t i = 0; i < piece.count; i++)
      for (int64_t f = 0; f < fibres.count; f++) {
        const uint64_t key = keys[i * fibres.count + f];
        positions[f] = key < best[f] ? position + i : positions[f];
        best[f] = MIN(key, best[f]);
      }
  }
}

static void run_find_extreme(const void *state, worker *self, int64_t item) {
  const reduction *work = state;
  const range all = part_of(&work->fibres, item);
  const bool floats = work->type == STOKER_FLOAT32 && work->length <= INT32_MAX;
  int64_t *positions = memset(self->memory + work->totals_at, 0, (size_t)all.count * sizeof *positions);
  for (range fibres = {all.first, 0}; (fibres = next_fibres(work, all, fibres.first + fibres.count)).count;)
    (work->fold ? find_along_fibres
     : floats   ? find_across_floats
                : find_across_by_keys)(work, self, fibres, positions + (fibres.first - all.first));
  formula_run(work->epilogue, self, region_of((range){0, 1}, all), positions, 0);
}

// ---- Recording ----

// For a cast of a byte, or of a bool that was computed and so is 0 or 1, returns that; else NULL.
static const term *widened_byte(const term *terms, const term *cast) {
  const term *x = is_call(cast, FN_CAST) ? operand_of(terms, cast, 0) : NULL;
  return x && (is_byte(x->type) || (x->kind == TERM_CALL && function_compares(x->fn))) ? x : NULL;
}

// Chooses the fold, and gives the one or two terms that it takes.
static folder *choose_fold(reduction *work, const expression *x, const term **taken) {
  const fibres_kernels *kernels = work->isa->fibres;
  const term *terms = x->terms.items, *last = taken[0] = &LAST(x->terms);
  if (work->type == STOKER_FLOAT32 && work->combiner == COMBINE_MAX && is_call(last, FN_ABS)) {
    taken[0] = operand_of(terms, last, 0);
    return kernels->largest_magnitude;
  }
  const term *codes = work->type == STOKER_INT32 ? widened_byte(terms, last)
                                                 : match_dequantized(terms, last, &work->zero, &work->scale);
  if (codes && work->combiner == COMBINE_SUM) {
    taken[0] = codes, work->of_bytes = true;
    return kernels->sum_of_bytes[codes->type == STOKER_INT8];
  }
  if (work->type != STOKER_FLOAT32 || work->combiner != COMBINE_SUM || !is_call(last, FN_MUL))
    return kernels->fold[work->type][function_of_combiner(work->combiner) - FN_ADD];
  const term *a = operand_of(terms, last, 0), *b = operand_of(terms, last, 1);
  if (a == b && is_call(a, FN_SUB)) {
    taken[0] = operand_of(terms, a, 0), taken[1] = operand_of(terms, a, 1);
    return kernels->sum_of_squared_differences;
  }
  if (a != b && (a->kind != TERM_LOAD || b->kind != TERM_LOAD)) return kernels->fold[work->type][0];
  taken[0] = a, taken[1] = a == b ? NULL : b;
  return kernels->sum_of_products;
}

// Moves the kept axes that lie inside all the reduced ones to `inner`, if they hold a few fibres; or else all of them,
// if there are few in all. Returns how many fibres that is, or 0.
static int64_t split_off_run(const recorder *in, const expression *x, axis_set reduced, axis_list *outer,
                             axis_list *inner) {
  const axis_list order = axes_by_stride(in, x, axes_between(0, x->space.rank));
  axis_set inside = 0;
  for (int i = order.count - 1; i >= 0 && !HAS_AXIS(reduced, order.axes[i]); i--) inside |= AXIS(order.axes[i]);
  int64_t run = count_along(in, &x->space, inside);
  if (run == 1 || run >= MANY_ABREAST || run * count_along(in, &x->space, reduced) < MANY_ABREAST) {
    run = count_listed(in, &x->space, outer);
    if (run >= MANY_ABREAST) return 0;
    *inner = *outer, outer->count = 0;
    return run;
  }
  const axis_list kept = *outer;
  outer->count = 0;
  for (int i = 0; i < kept.count; i++) {
    axis_list *to = HAS_AXIS(inside, kept.axes[i]) ? inner : outer;
    to->axes[to->count++] = kept.axes[i];
  }
  return run;
}

void record_reduce(recorder *in, const kernel *chosen, stage *const *stages) {
  (void)chosen;
  const stage *reduce = stages[0];
  if (record_distances(in, reduce)) return;
  const expression *x = reduce->operands.items;
  const axis_set all = axes_between(0, x->space.rank), axes = reduce->as.reduce.axes;
  const axis_list along = axes_by_stride(in, x, axes), across = axes_by_stride(in, x, all & ~axes);
  const int64_t fibres = count_along(in, &x->space, ~axes), length = count_along(in, &x->space, axes);
  const combiner how = reduce->as.reduce.combiner;
  const bool finds = how == COMBINE_ARGMIN || how == COMBINE_ARGMAX;
  const bool folds = length >= LONG_FIBRE && HAS_AXIS(axes, axes_by_stride(in, x, all).axes[x->space.rank - 1]);
  const term *taken[2] = {&LAST(x->terms)};
  const stoker_type given = taken[0]->type;
  const stoker_type type = finds && !folds        ? lane_type(lane_of(given))
                           : given == STOKER_BOOL ? STOKER_UINT8
                                                  : held_as(given);

  reduction *work = NEW(in->arena, reduction);
  *work = (reduction){
      in->isa,         type, type_size(type), how, combiner_identity(how, given), find_combiner(in->isa, type, how),
      .length = length};
  axis_list outer = across, inner = {0};
  if (!folds && !finds) work->run = split_off_run(in, x, axes, &outer, &inner);
  if (!folds && !finds && !work->run) {
    work->operands[0] = formula_compile_accumulation(in, x, function_of_combiner(how), along, across, type);
    taken[0] = NULL;
  }
  if (folds) work->fold = choose_fold(work, x, taken);
  for (int k = 0; k < 2 && taken[k]; k++) {
    const expression part = expression_up_to(x, taken[k]);
    work->operands[k] = finds && !folds ? formula_compile_as(in, &part, along, across, type)
                                        : formula_compile_as(in, &part, outer, axes_joined(along, inner),
                                                             work->of_bytes ? taken[k]->type : type);
    work->blocks_at[k] = reserve(in, BLOCK_BYTES, 1);
  }
  work->epilogue = formula_compile_as(in, &reduce->epilogue, along, across, finds ? STOKER_INT64 : type);

  // Pieces do not depend on the threads, so neither does the rounding.
  const int64_t block = BLOCK_BYTES / work->size, widest = folds || work->run ? WIDEST : finds ? WIDEST / 4 : block;
  work->piece = folds ? block : work->run ? block / work->run : finds ? block / MIN(fibres, widest) : MANY_ABREAST;
  work->fibres = partition_for_threads(in,
                                       partition_by_length(fibres,
                                                           folds       ? 1
                                                           : work->run ? work->run
                                                                       : FIBRE_GRAIN,
                                                           widest),
                                       1, 1);
  work->totals_at = reserve(in, BLOCK_BYTES, 1);
  work->partial_at = reserve(in, BLOCK_BYTES, 1);
  work->keys_at = reserve(in, finds ? block : 0, 8);
  double cycles = (double)fibres * (double)length * (formula_cycles(work->operands[0]) + 0.1);
  const int64_t pieces = fibres * ceil_div(length, work->piece);
  if (!finds && folds && fibres < in->threads && pieces >= 2 * in->threads) {
    work->partials = NEW_ARRAY(in->arena, char, pieces * work->size);
    add_job(in, run_piece, work, pieces, cycles);
    cycles = 0;
  }
  add_job(in, finds ? run_find_extreme : run_reduce, work, work->fibres.parts, cycles);
}
