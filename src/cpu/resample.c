#include "cpu/resample.h"

enum {
  MOST_ROWS = 64,
  MOST_COLUMNS = WIDEST_GRID,
  PADDED_COLUMNS = MOST_COLUMNS + 16,
  BLOCK_ELEMENTS = 16384,
  FEW_CHANNELS = 8
};

typedef struct resampling {
  const instruction_set *isa;
  const buffer *table;
  const formula *parts[LINES_INSIDE], *epilogue;
  int64_t steps[INDICES], limits[INDICES];
  partition rows, columns;
  int64_t tables_at, results_at;
} resampling;

// One worker's.
typedef struct tables {
  float pixel_weights[2][PADDED_COLUMNS], spare[2][PADDED_COLUMNS], line_weights[2][MOST_ROWS];
  int32_t pixels[2][PADDED_COLUMNS], lines[2][MOST_ROWS], starts[MOST_COLUMNS];
  int64_t indices[MOST_COLUMNS];
} tables;

void find_sample_offsets(const instruction_set *isa, const formula *index, int64_t step, int64_t limit,
                         const worker *self, region where, int64_t *indices, int32_t *offsets) {
  const int64_t count = where.rows.count * where.columns.count;
  const int64_t *found = indices;
  if (where.rows.count == 1)
    found = row_of(formula_read(index, self, where, indices), 0);
  else
    formula_run(index, self, where, indices, where.columns.count);
  if (isa->indexing->scale_indices(offsets, found, count, limit, step)) return;
  for (int64_t i = 0, next; i < count; i++)
    next = found[i], offsets[i] = resolve_index(self, &next, limit) ? (int32_t)(next * step) : 0;
}

static void find_part(const resampling *work, const worker *self, int part, region where, int32_t *offsets) {
  tables *own = (tables *)(self->memory + work->tables_at);
  find_sample_offsets(work->isa, work->parts[part], work->steps[part], work->limits[part], self, where, own->indices,
                      offsets);
}

// They count from the first column's start, which the lines' offsets include.
static void locate_columns(const resampling *work, const worker *self, range columns, tables *to) {
  const region where = region_of((range){0, 1}, columns);
  find_part(work, self, START, where, to->starts);
  for (int i = 0; i < 2; i++) {
    find_part(work, self, PIXEL_0 + i, where, to->pixels[i]);
    formula_run(work->parts[PIXEL_WEIGHTS + i], self, where, to->pixel_weights[i], 0);
    for (int64_t c = 0; c < columns.count; c++) to->pixels[i][c] += to->starts[c] - to->starts[0];
    for (int64_t c = columns.count; c < PADDED_COLUMNS; c++) to->pixels[i][c] = 0, to->pixel_weights[i][c] = 0;
  }
}

static void run_resample(const void *state, worker *self, int64_t item) {
  const resampling *work = state;
  const region where =
      region_of(part_of(&work->rows, item % work->rows.parts), part_of(&work->columns, item / work->rows.parts));
  const region margin = region_of(where.rows, (range){where.columns.first, 1});
  tables *own = (tables *)(self->memory + work->tables_at);
  if (self->held != where.columns.first) locate_columns(work, self, where.columns, own);
  self->held = where.columns.first;
  find_part(work, self, START, margin, own->starts);
  for (int i = 0; i < 2; i++) {
    find_part(work, self, LINE_0 + i, margin, own->lines[i]);
    formula_run(work->parts[LINE_WEIGHTS + i], self, margin, own->line_weights[i], 1);
    for (int64_t r = 0; r < where.rows.count; r++) own->lines[i][r] += own->starts[r];
  }
  char *block = self->memory + work->results_at;
  const bilinear_grid grid = {self->addresses[work->table->id],
                              {own->lines[0], own->lines[1]},
                              {own->pixels[0], own->pixels[1]},
                              {own->line_weights[0], own->line_weights[1]},
                              {own->pixel_weights[0], own->pixel_weights[1]},
                              where.rows.count,
                              where.columns.count,
                              {own->spare[0], own->spare[1]},
                              formula_destination(work->epilogue, self, where, block)};
  work->isa->planes->resample(&grid);
  formula_write(work->epilogue, self, where, grid.out, block);
}

static axis_set varying_axes(const recorder *in, const sampling *map, int indices, int weights) {
  axis_set found = 0;
  for (int i = 0; i < 4; i++)
    EACH (read, map->parts[(i < 2 ? indices : weights) + i % 2].terms)
      for (int axis = 0; has_view(&read) && axis < read.view.shape.rank; axis++)
        found |= step_along(in, &read.view, axis) ? AXIS(axis) : 0;
  return found;
}

bool record_resample(recorder *in, const sampling *map) {
  const shape *space = &map->rest.space;
  const axis_set down = varying_axes(in, map, LINE_0, LINE_WEIGHTS),
                 across = varying_axes(in, map, PIXEL_0, PIXEL_WEIGHTS);
  if (map->is_masked || map->has_images || !across) return false;
  axis_list rows = axes_by_stride(in, &map->rest, axes_between(0, space->rank)), columns = {0};
  axis_set inner = 0;
  while (across & ~inner) {
    inner |= AXIS(rows.axes[--rows.count]);
    columns = axes_joined(list_axes(AXIS(rows.axes[rows.count])), columns);
  }
  // Pixels that lie far apart are worth it only if their channels fill whole vectors.
  const int last = columns.axes[columns.count - 1];
  const bool whole_vectors =
      step_along(in, &map->parts[START].terms.items->view, last) == 1 && size_of(in, space->dims[last]) % 16 == 0;
  const int64_t width = count_along(in, space, inner);
  if (down & inner || width < FEW_CHANNELS || (map->steps[PIXEL_0] >= FEW_CHANNELS && !whole_vectors)) return false;

  resampling *work = NEW(in->arena, resampling);
  *work = (resampling){in->isa, map->table, .epilogue = formula_compile(in, &map->rest, rows, columns, LANE_F32)};
  memcpy(work->steps, map->steps, sizeof work->steps), memcpy(work->limits, map->limits, sizeof work->limits);
  for (int i = 0; i < LINES_INSIDE; i++)
    work->parts[i] = formula_compile(in, &map->parts[i], rows, columns, i < INDICES ? LANE_I64 : LANE_F32);
  work->columns = partition_by_length(width, 16, MOST_COLUMNS);
  work->rows = partition_by_length(count_along(in, space, ~inner), 1,
                                   MIN(MOST_ROWS, BLOCK_ELEMENTS / longest_part(&work->columns)));
  work->tables_at = reserve(in, 1, sizeof(tables));
  work->results_at = reserve(in, BLOCK_ELEMENTS, sizeof(float));
  add_job(in, run_resample, work, work->rows.parts * work->columns.parts, (double)work->rows.total * (double)width);
  return true;
}
