// Scatter. Different fibres never meet, so threads share them out, and each applies its updates in order.
#include <math.h>

#include "cpu/routine.h"

enum { BLOCK_ELEMENTS = 2048, WIDEST = 256, FIBRE_GRAIN = 16, FEWEST_ABREAST = 8 };

typedef struct scattering {
  const formula *indices, *updates;  // with a column for each fibre, or a row if they go one at a time
  combiner combiner;
  bool whole_rows;  // all fibres have the same indices, so one column serves
  partition fibres;
  int64_t length;
  lane lane;
  primitive *combine;  // NULL to replace

  const view *target;
  int64_t offset, step, limit;  // along the axis
  int rank;                     // of the other axes
  int64_t sizes[MAX_RANK], steps[MAX_RANK];
  int64_t indices_at, updates_at, starts_at;
} scattering;

static int64_t fibre_start(const scattering *scattering, int64_t fibre) {
  int64_t offset = scattering->offset;
  for (int i = scattering->rank - 1; i >= 0; fibre /= scattering->sizes[i--])
    offset += fibre % scattering->sizes[i] * scattering->steps[i];
  return offset;
}

// For a type that is narrower than its lane.
static void update_narrow(const scattering *scattering, void *elements, int64_t position, const void *update) {
  const stoker_type wide = lane_type(scattering->lane);
  uint64_t held;
  scalar_store(wide, &held, 0, scalar_load(scattering->target->type, elements, position));
  if (scattering->combine) call_binary(scattering->combine, &held, &held, update, 1);
  scalar_store(scattering->target->type, elements, position,
               scalar_load(wide, scattering->combine ? &held : update, 0));
}

static void update(const scattering *scattering, void *elements, int64_t position, const void *updates, int64_t count) {
  void *target = lane_at(scattering->lane, elements, position);
  if (scattering->target->type != lane_type(scattering->lane))
    for (int64_t i = 0; i < count; i++)
      update_narrow(scattering, elements, position + i, lane_at(scattering->lane, updates, i));
  else if (scattering->combine)
    call_binary(scattering->combine, target, target, updates, count);
  else
    memcpy(target, updates, (size_t)(count * lane_size(scattering->lane)));
}

static void run_scatter(const void *state, worker *self, int64_t item) {
  const scattering *scattering = state;
  const range fibres = part_of(&scattering->fibres, item);
  int64_t *indices = (int64_t *)(self->memory + scattering->indices_at),
          *starts = (int64_t *)(self->memory + scattering->starts_at);
  void *updates = self->memory + scattering->updates_at, *elements = self->addresses[scattering->target->buffer->id];
  int adjacent[WIDEST];  // how many fibres lie side by side, from each one on
  for (int64_t f = fibres.count - 1; f >= 0; f--) {
    starts[f] = fibre_start(scattering, fibres.first + f);
    adjacent[f] = f + 1 < fibres.count && starts[f + 1] == starts[f] + 1 ? adjacent[f + 1] + 1 : 1;
  }
  const range indexed = {fibres.first, scattering->whole_rows ? 1 : fibres.count};

  for (range piece = {0, 0}; (piece.first += piece.count) < scattering->length;) {
    piece.count = MIN(BLOCK_ELEMENTS / fibres.count, scattering->length - piece.first);
    formula_run(scattering->indices, self, region_of(piece, indexed), indices, indexed.count);
    formula_run(scattering->updates, self, region_of(piece, fibres), updates, fibres.count);
    for (int64_t row = 0; row < piece.count; row++)
      for (int64_t f = 0, run; f < fibres.count; f += run) {
        // Adjacent fibres with the same index go together.
        const int64_t *own = indices + row * indexed.count + (scattering->whole_rows ? 0 : f);
        int64_t index = *own;
        for (run = scattering->whole_rows ? adjacent[f] : 1; run < adjacent[f] && own[run] == index;) run++;
        if (resolve_index(self, &index, scattering->limit))
          update(scattering, elements, starts[f] + index * scattering->step,
                 lane_at(scattering->lane, updates, row * fibres.count + f), run);
      }
  }
}

// `target` and `x` name an element and its update.
#define UPDATE_EACH(type, assignment)                                                        \
  for (int64_t i = 0; i < count; i++) {                                                      \
    int64_t index = indices[i];                                                              \
    if ((uint64_t)index >= (uint64_t)limit && !resolve_index(self, &index, limit)) continue; \
    type *target = (type *)elements + start + index * step;                                  \
    const type x = ((const type *)updates)[i];                                               \
    assignment;                                                                              \
  }

// The usual types and combiners have loops of their own.
static void update_fibre(const scattering *scattering, const worker *self, int64_t start, const int64_t *indices,
                         const void *updates, int64_t count) {
  void *elements = self->addresses[scattering->target->buffer->id];
  const int64_t limit = scattering->limit, step = scattering->step;
  const stoker_type type = scattering->target->type;
  const bool replaces = scattering->combiner == COMBINE_REPLACE && type == lane_type(scattering->lane);
  if (replaces && type_size(type) == 4) {
    UPDATE_EACH(uint32_t, *target = x)
  } else if (replaces) {
    UPDATE_EACH(uint64_t, *target = x)
  } else if (type == STOKER_FLOAT32 && scattering->combiner == COMBINE_SUM) {
    UPDATE_EACH(float, *target += x)
  } else if (type == STOKER_FLOAT32 && scattering->combiner == COMBINE_MAX) {
    UPDATE_EACH(float, *target = *target > x || isnan(*target) ? *target : x)
  } else {
    for (int64_t i = 0; i < count; i++) {
      int64_t index = indices[i];
      if (resolve_index(self, &index, limit))
        update(scattering, elements, start + index * step, lane_at(scattering->lane, updates, i), 1);
    }
  }
}

static const void *fibre_piece(const formula *source, const worker *self, int64_t fibre, range piece,
                               int64_t block_at) {
  return formula_read(source, self, region_of((range){fibre, 1}, piece), self->memory + block_at).data;
}

// For single elements, whose fibres are few or do not lie side by side.
static void run_by_fibre(const void *state, worker *self, int64_t item) {
  const scattering *scattering = state;
  const range fibres = part_of(&scattering->fibres, item);
  for (int64_t f = fibres.first; f < fibres.first + fibres.count; f++)
    for (range piece = {0, 0}; (piece.first += piece.count) < scattering->length;) {
      piece.count = MIN(BLOCK_ELEMENTS, scattering->length - piece.first);
      update_fibre(scattering, self, fibre_start(scattering, f),
                   fibre_piece(scattering->indices, self, f, piece, scattering->indices_at),
                   fibre_piece(scattering->updates, self, f, piece, scattering->updates_at), piece.count);
    }
}

static bool varies_only_along(const recorder *in, const expression *expression, int axis) {
  EACH (read, expression->terms)
    for (int other = 0; (read.kind == TERM_LOAD || read.kind == TERM_GATHER) && other < expression->space.rank; other++)
      if (other != axis && size_of(in, read.view.strides[other])) return false;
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

  scattering *state = NEW(in->arena, scattering);
  *state = (scattering){.whole_rows = varies_only_along(in, work->operands.items, axis),
                        .fibres = partition_by_length(fibres, FIBRE_GRAIN, WIDEST),
                        .length = size_of(in, updates->space.dims[axis]),
                        .lane = lane_of(work->result_type),
                        .combiner = work->as.scatter.combiner,
                        .target = target,
                        .offset = size_of(in, target->offset),
                        .step = size_of(in, target->strides[axis]),
                        .limit = size_of(in, target->shape.dims[axis]),
                        .rank = across.count};
  for (int i = 0; i < across.count; i++) {
    state->sizes[i] = size_of(in, updates->space.dims[across.axes[i]]);
    state->steps[i] = size_of(in, target->strides[across.axes[i]]);
    if (state->sizes[i] > size_of(in, target->shape.dims[across.axes[i]]))
      fail(STOKER_INVALID_ARGUMENT, "Check the shapes of the indices and the updates.",
           "a scatter's updates are longer than its data along axis %d", across.axes[i]);
  }
  if (work->as.scatter.combiner != COMBINE_REPLACE)
    state->combine = find_combiner(in->isa, lane_type(state->lane), work->as.scatter.combiner);
  const bool by_fibre = state->length >= FIBRE_GRAIN && (fibres < FEWEST_ABREAST || state->step == 1);
  if (by_fibre) state->fibres = partition_by_length(fibres, 1, 4 * BLOCK_ELEMENTS / state->length);
  state->indices =
      formula_compile(in, work->operands.items, by_fibre ? across : along, by_fibre ? along : across, LANE_I64);
  state->updates = formula_compile(in, updates, by_fibre ? across : along, by_fibre ? along : across, state->lane);
  state->indices_at = reserve(in, BLOCK_ELEMENTS, 8);
  state->updates_at = reserve(in, BLOCK_ELEMENTS, 8);
  state->starts_at = reserve(in, WIDEST, 8);
  add_job(in, by_fibre ? run_by_fibre : run_scatter, state, state->fibres.parts,
          5 * (double)fibres * (double)state->length);
}
