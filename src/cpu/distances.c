#include "cpu/distances.h"

#include "cpu/formula.h"
#include "cpu/terms.h"

enum { DEEPEST = 128, TALLEST = 256, FEWEST_ROWS = 4, FEWEST_COLUMNS = 16 };

// The sets are A, with a point in each row, and B, with one in each column. There is a pair for each plane.
typedef struct distances {
  const fibres_kernels *kernels;
  const formula *a, *b, *epilogue;
  partition rows, columns, depths;
  int64_t a_at, b_at, sums_at;
} distances;

static range within_plane(const partition *whole, int64_t plane, int64_t part) {
  const range own = part_of(whole, part);
  return (range){plane * whole->total + own.first, own.count};
}

static void run_distances(const void *state, worker *self, int64_t item) {
  const distances *work = state;
  const int64_t plane = item / work->columns.parts / work->rows.parts, column_part = item % work->columns.parts;
  const range rows = within_plane(&work->rows, plane, item / work->columns.parts % work->rows.parts);
  const range columns = within_plane(&work->columns, plane, column_part);
  float *panel = (float *)(self->memory + work->b_at), *sums = (float *)(self->memory + work->sums_at);
  if (columns.count < DISTANCE_PANEL) memset(panel, 0, (size_t)longest_part(&work->depths) * DISTANCE_PANEL * 4);
  for (int64_t part = 0; part < work->depths.parts; part++) {
    const range depths = part_of(&work->depths, part);
    formula_run(work->b, self, region_of(depths, columns), panel, DISTANCE_PANEL);
    work->kernels->distances(sums, formula_read(work->a, self, region_of(rows, depths), self->memory + work->a_at),
                             panel, rows.count, depths.count, part > 0);
  }
  formula_run(work->epilogue, self, region_of(rows, part_of(&work->columns, column_part)), sums, DISTANCE_PANEL);
}

// By term: the axes along which it may change.
static const axis_set *find_movement(const recorder *in, const expression *x) {
  axis_set *moves = NEW_ARRAY(in->arena, axis_set, x->terms.count);
  for (int i = 0; i < x->terms.count; i++) {
    const term *current = &x->terms.items[i];
    for (int axis = 0; has_view(current) && axis < x->space.rank; axis++)
      moves[i] |= step_along(in, &current->view, axis) ? AXIS(axis) : 0;
    for (int k = 0; k < current->operand_count; k++) moves[i] |= moves[current->operands[k]];
  }
  return moves;
}

bool record_distances(recorder *in, const stage *reduce) {
  const expression *x = reduce->operands.items;
  const term *terms = x->terms.items, *difference = squared(terms, &LAST(x->terms));
  if (reduce->as.reduce.combiner != COMBINE_SUM || !difference || !is_call(difference, FN_SUB) ||
      difference->type != STOKER_FLOAT32)
    return false;
  const axis_set *moves = find_movement(in, x), summed = reduce->as.reduce.axes;
  const axis_set kept = axes_between(0, x->space.rank) & ~summed;
  // The columns are the axes that only B moves along, and it is the side with the last of such axes.
  int a = difference->operands[0], b = difference->operands[1];
  if ((kept & moves[a] & ~moves[b]) > (kept & moves[b] & ~moves[a])) a = b, b = difference->operands[0];
  const axis_set across = kept & moves[b] & ~moves[a], down = kept & ~moves[b], planes = kept & ~across & ~down;
  const int64_t rows = count_along(in, &x->space, down), columns = count_along(in, &x->space, across);
  const int64_t depth = count_along(in, &x->space, summed), plane_count = count_along(in, &x->space, planes);
  if (rows < FEWEST_ROWS || columns < FEWEST_COLUMNS || !depth) return false;

  const expression left = expression_up_to(x, &terms[a]), right = expression_up_to(x, &terms[b]);
  const axis_list all_rows = axes_joined(list_axes(planes), list_axes(down));
  distances *work = NEW(in->arena, distances);
  *work = (distances){
      in->isa->fibres,
      formula_compile(in, &left, all_rows, list_axes(summed), LANE_F32),
      formula_compile(in, &right, list_axes(summed), axes_joined(list_axes(planes), list_axes(across)), LANE_F32),
      formula_compile(in, &reduce->epilogue, all_rows, list_axes(across), LANE_F32),
      .columns = partition_by_length(columns, DISTANCE_PANEL, DISTANCE_PANEL),
      .depths = partition_by_length(depth, 1, DEEPEST)};
  work->rows = partition_for_threads(in, partition_by_length(rows, 1, TALLEST), plane_count * work->columns.parts, 1);
  work->a_at = reserve(in, longest_part(&work->rows) * longest_part(&work->depths), 4);
  work->b_at = reserve(in, longest_part(&work->depths) * DISTANCE_PANEL, 4);
  work->sums_at = reserve(in, longest_part(&work->rows) * DISTANCE_PANEL, 4);
  add_job(in, run_distances, work, plane_count * work->rows.parts * work->columns.parts,
          (double)count_along(in, &x->space, ~0u) / 16);
  return true;
}
