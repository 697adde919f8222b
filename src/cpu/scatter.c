// Scatter. Different fibres never meet, so threads share them out, and each applies its updates in order.
#include "cpu/routine.h"
#include "cpu/updaters.h"

enum { BLOCK_ELEMENTS = 2048, WIDEST = 256, FIBRE_GRAIN = 16, FEWEST_ABREAST = 8, LONG_RUN = 8 };

typedef struct scattering {
  const instruction_set *isa;
  const formula *indices, *updates;  // with a column for each fibre, or a row if they go one at a time
  bool whole_rows;                   // all fibres have the same indices, so one column serves
  partition fibres;
  int64_t length;
  update_rule rule;
  updater *update;
  primitive *combine;  // for adjacent elements, if there is one

  const buffer *target;
  int64_t offset;
  int rank;  // of the other axes
  int64_t sizes[MAX_RANK], steps[MAX_RANK];
  int64_t indices_at, updates_at, spare_at;
} scattering;

static int64_t fibre_start(const scattering *work, int64_t fibre) {
  int64_t offset = work->offset;
  for (int i = work->rank - 1; i >= 0; fibre /= work->sizes[i--]) offset += fibre % work->sizes[i] * work->steps[i];
  return offset;
}

static bool all_equal(const int64_t *indices, int64_t count) {
  return !memcmp(indices, indices + 1, (size_t)(count - 1) * sizeof *indices);
}

// Fibres that lie side by side, and have one index.
static void update_row(const scattering *work, const worker *self, int64_t start, int64_t index, const void *updates,
                       int64_t count) {
  if (!resolve_index(self, &index, work->rule.limit)) return;
  const int64_t size = type_size(work->rule.stored);
  char *target = (char *)self->addresses[work->target->id] + (start + index * work->rule.step) * size;
  if (work->combine)
    call_binary(work->combine, target, target, updates, count);
  else
    memcpy(target, updates, (size_t)(count * size));
}

static void run_abreast(const void *state, worker *self, int64_t item) {
  const scattering *work = state;
  const range fibres = part_of(&work->fibres, item);
  int64_t starts[WIDEST];
  bool adjacent = work->combine || work->rule.combiner == COMBINE_REPLACE;
  for (int64_t f = 0; f < fibres.count; f++) {
    starts[f] = fibre_start(work, fibres.first + f);
    adjacent &= starts[f] == starts[0] + f;
  }
  const range indexed = {fibres.first, work->whole_rows && adjacent ? 1 : fibres.count};
  for (range piece = {0, 0}; (piece.first += piece.count) < work->length;) {
    piece.count = MIN(BLOCK_ELEMENTS / fibres.count, work->length - piece.first);
    const row_set indices =
        formula_read(work->indices, self, region_of(piece, indexed), self->memory + work->indices_at);
    const row_set updates =
        formula_read(work->updates, self, region_of(piece, fibres), self->memory + work->updates_at);
    for (int64_t r = 0; r < piece.count; r++) {
      const int64_t *row = row_of(indices, r);
      if (adjacent && (indexed.count == 1 || (row[0] == row[1] && all_equal(row, fibres.count))))
        update_row(work, self, starts[0], *row, row_of(updates, r), fibres.count);
      else
        work->update(
            &work->rule, self,
            &(update_run){self->addresses[work->target->id], starts, 1, row, row_of(updates, r), fibres.count});
    }
  }
}

// How many of some indices, from the first on, are in range and rise by even steps.
static int64_t run_length(const int64_t *indices, int64_t count, int64_t limit) {
  if (count < 2 || indices[0] < 0 || indices[1] <= indices[0] || indices[1] >= limit) return 1;
  const int64_t step = indices[1] - indices[0];
  int64_t length = 2;
  while (length < count && indices[length] == indices[length - 1] + step && indices[length] < limit) length++;
  return length;
}

// Elements that are not adjacent are brought together in `spare`.
static void combine_run(const scattering *work, grid target, row_set updates, int64_t rows, int64_t count,
                        char *spare) {
  const int64_t size = type_size(work->rule.stored);
  const bool apart = target.column_step != 1;
  const row_set own = apart ? (row_set){spare, count * size} : (row_set){target.data, target.row_step * size};
  if (apart) copy_grid(work->isa, size, (grid){spare, count, 1}, target, rows, count);
  work->combine(&(operation){own, {own, updates}, rows, count, 0});
  if (apart) copy_grid(work->isa, size, target, (grid){spare, count, 1}, rows, count);
}

// Fibres are evenly spaced rows that share their indices, so a run of those is followed once for all of them.
static void run_by_runs(const void *state, worker *self, int64_t item) {
  const scattering *work = state;
  const range fibres = part_of(&work->fibres, item);
  const int64_t size = type_size(work->rule.stored), start = fibre_start(work, fibres.first),
                pitch = fibre_start(work, 1) - work->offset;
  char *elements = self->addresses[work->target->id];
  for (range piece = {0, 0}; (piece.first += piece.count) < work->length;) {
    piece.count = MIN(BLOCK_ELEMENTS * 32 / size / fibres.count, MIN(BLOCK_ELEMENTS, work->length - piece.first));
    const region first_fibre = region_of((range){fibres.first, 1}, piece);
    const int64_t *indices = row_of(formula_read(work->indices, self, first_fibre, self->memory + work->indices_at), 0);
    const row_set updates =
        formula_read(work->updates, self, region_of(fibres, piece), self->memory + work->updates_at);
    for (int64_t i = 0, count; i < piece.count; i += count) {
      count = run_length(indices + i, piece.count - i, work->rule.limit);
      if (count >= LONG_RUN) {
        for (int64_t f = 0; f < fibres.count; f++)  // too many streams for the processor to follow
          for (int64_t k = i * size; k < (i + count) * size; k += 64)
            __builtin_prefetch((char *)row_of(updates, f) + k + 512);
        combine_run(work, (grid){elements + (start + indices[i]) * size, pitch, indices[i + 1] - indices[i]},
                    (row_set){updates.data + i * size, updates.row_bytes}, fibres.count, count,
                    self->memory + work->spare_at);
        continue;
      }
      for (count = 1; i + count < piece.count && run_length(indices + i + count, MIN(piece.count - i - count, LONG_RUN),
                                                            work->rule.limit) < LONG_RUN;)
        count++;
      for (int64_t f = 0; f < fibres.count; f++)
        work->update(&work->rule, self,
                     &(update_run){elements, &(int64_t){start + f * pitch}, 0, indices + i,
                                   (char *)row_of(updates, f) + i * size, count});
    }
  }
}

// For single elements, whose fibres are few or do not lie side by side.
static void run_by_fibre(const void *state, worker *self, int64_t item) {
  const scattering *work = state;
  const range fibres = part_of(&work->fibres, item);
  for (int64_t f = fibres.first; f < fibres.first + fibres.count; f++)
    for (range piece = {0, 0}; (piece.first += piece.count) < work->length;) {
      piece.count = MIN(BLOCK_ELEMENTS, work->length - piece.first);
      const region where = region_of((range){f, 1}, piece);
      const row_set indices = formula_read(work->indices, self, where, self->memory + work->indices_at);
      const row_set updates = formula_read(work->updates, self, where, self->memory + work->updates_at);
      work->update(&work->rule, self,
                   &(update_run){self->addresses[work->target->id], &(int64_t){fibre_start(work, f)}, 0,
                                 row_of(indices, 0), updates.data, piece.count});
    }
}

static bool varies_only_along(const recorder *in, const expression *expression, int axis) {
  EACH (read, expression->terms)
    for (int other = 0; (read.kind == TERM_LOAD || read.kind == TERM_GATHER) && other < expression->space.rank; other++)
      if (other != axis && size_of(in, read.view.strides[other])) return false;
  return true;
}

static bool are_evenly_spaced(const scattering *work) {
  for (int64_t i = work->rank - 1, expected = fibre_start(work, 1) - work->offset; i >= 0; expected *= work->sizes[i--])
    if (work->sizes[i] > 1 && work->steps[i] != expected) return false;
  return true;
}

void record_scatter(recorder *in, const kernel *chosen, stage *const *stages) {
  (void)chosen;
  const stage *work = stages[0];
  const expression *updates = &work->operands.items[1];
  const view *target = &work->epilogue.stores.items->view;
  const int axis = work->as.scatter.axis;
  const axis_list along = list_axes(AXIS(axis));
  const axis_list across = axes_by_stride(in, &work->epilogue, axes_between(0, target->shape.rank) & ~AXIS(axis));
  const int64_t fibres = count_along(in, &updates->space, ~AXIS(axis));
  if (!fibres) return;

  const combiner how = work->as.scatter.combiner;
  scattering *state = NEW(in->arena, scattering);
  *state = (scattering){.isa = in->isa,
                        .whole_rows = varies_only_along(in, work->operands.items, axis),
                        .fibres = partition_by_length(fibres, FIBRE_GRAIN, WIDEST),
                        .length = size_of(in, updates->space.dims[axis]),
                        .rule = {target->type, how == COMBINE_REPLACE ? target->type : held_as(target->type), how,
                                 size_of(in, target->strides[axis]), size_of(in, target->shape.dims[axis])},
                        .target = target->buffer,
                        .offset = size_of(in, target->offset),
                        .rank = across.count};
  state->update = find_updater(&state->rule);
  for (int i = 0; i < across.count; i++) {
    state->sizes[i] = size_of(in, updates->space.dims[across.axes[i]]);
    state->steps[i] = size_of(in, target->strides[across.axes[i]]);
    if (state->sizes[i] > size_of(in, target->shape.dims[across.axes[i]]))
      fail(STOKER_INVALID_ARGUMENT, "Check the shapes of the indices and the updates.",
           "a scatter's updates are longer than its data along axis %d", across.axes[i]);
  }
  if (how != COMBINE_REPLACE && state->rule.given == target->type)
    state->combine = find_combiner(in->isa, target->type, how);
  const bool by_fibre = state->length >= FIBRE_GRAIN && (fibres < FEWEST_ABREAST || state->rule.step == 1);
  if (by_fibre) state->fibres = partition_by_length(fibres, 1, 4 * BLOCK_ELEMENTS / state->length);
  const bool by_runs = by_fibre && state->whole_rows && state->rule.step == 1 && state->combine && fibres > 1 &&
                       are_evenly_spaced(state);
  if (by_runs) state->fibres = partition_for_threads(in, partition_by_length(fibres, 1, FIBRE_GRAIN), 1, 1);
  const axis_list rows = by_fibre ? across : along, columns = by_fibre ? along : across;
  state->indices = formula_compile(in, work->operands.items, rows, columns, LANE_I64);
  state->updates = formula_compile_as(in, updates, rows, columns, state->rule.given);
  state->indices_at = reserve(in, BLOCK_ELEMENTS, 8);
  state->updates_at = reserve(in, by_runs ? 4 * BLOCK_ELEMENTS : BLOCK_ELEMENTS, 8);
  state->spare_at = reserve(in, by_runs ? 4 * BLOCK_ELEMENTS : 0, 8);
  add_job(in,
          by_runs    ? run_by_runs
          : by_fibre ? run_by_fibre
                     : run_abreast,
          state, state->fibres.parts, 5 * (double)fibres * (double)state->length);
}
