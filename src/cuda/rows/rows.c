// Reduce, softmax and norm, for any shape.
#include "cuda/rows/rows.h"

enum { MOST_HELD_ELEMENTS = 64 };

typedef struct rows_settings {
  int lanes;  // threads that share a row
  int by_columns;
} rows_settings;

rows_problem describe_rows(dim_table *dims, const stage *work) {
  const expression *x = work->operands.items;
  const axis_set axes = work->op == OP_NORM      ? work->as.norm.axes
                        : work->op == OP_SOFTMAX ? AXIS(work->as.softmax.axis)
                                                 : work->as.reduce.axes;
  const view *leader = leading_view(x);
  rows_problem found = {axes_in_order(all_axes(&x->space) & ~axes, leader), axes_in_order(axes, leader), 0, 0, false};
  found.rows = coordinate_size(dims, &x->space, &found.kept);
  found.length = coordinate_size(dims, &x->space, &found.along);
  found.kept_is_contiguous =
      leader && found.kept.count && dim_is(leader->strides[found.kept.axes[found.kept.count - 1]], 1);
  return found;
}

int rows_width(dim_table *dims, const stage *work, const coordinate *along, bool epilogue_too) {
  const expression *x = work->operands.items;
  const int width = widest_vector(dims, x, along, MAX(natural_width(x), natural_width(&work->epilogue)));
  return epilogue_too ? widest_vector(dims, &work->epilogue, along, width) : width;
}

// ---- Scaling each row by its peak, as tokens are quantized: a maximum and a map, perhaps after a norm ----

// Whether `reader` loads what `writer` stores only through the same view, repeated along the rows if it is one column.
static bool reads_own_rows(const expression *reader, const expression *writer) {
  const int last = reader->space.rank - 1;
  EACH (load, reader->terms)
    EACH (stored, writer->stores) {
      if (!has_view(&load) || load.view.buffer != stored.view.buffer) continue;
      const bool whole = view_is_dense(&load.view) && view_is_dense(&stored.view) &&
                         load.view.shape.dims[last] == stored.view.shape.dims[stored.view.shape.rank - 1];
      const bool column = stored.view.shape.rank == 2 && dim_is(stored.view.shape.dims[1], 1) &&
                          load.view.strides[0] == stored.view.strides[0] && dim_is(load.view.strides[1], 0);
      if (load.kind != TERM_LOAD || load.view.offset != stored.view.offset || load.view.type != stored.view.type ||
          !(whole || column))
        return false;
    }
  return true;
}

static bool scales_by_peak(const stage *peak, const stage *map) {
  return map && peak->op == OP_REDUCE && peak->as.reduce.combiner == COMBINE_MAX && peak->as.reduce.axes == AXIS(1) &&
         peak->result_type == STOKER_FLOAT32 && peak->epilogue.space.rank == 2 && map->op == OP_MAP &&
         shape_equal(&map->epilogue.space, &peak->operands.items->space) &&
         reads_own_rows(&map->epilogue, &peak->epilogue);
}

// How many stages one kernel can cover. The threads of a row then read only what they wrote themselves.
static int stages_to_cover(const site *site, const rows_problem *problem) {
  const stage *work = site_stage(site), *next = stage_ahead(site, 1), *last = stage_ahead(site, 2);
  if (scales_by_peak(work, next)) return 2;
  if (work->op != OP_NORM || work->as.norm.axes != AXIS(work->epilogue.space.rank - 1) || !next ||
      !scales_by_peak(next, last))
    return 1;
  for (int i = 1; i < problem->kept.count; i++)
    if (problem->kept.axes[i] < problem->kept.axes[i - 1]) return 1;
  const dim *sizes = last->epilogue.space.dims;
  return sizes[0] == problem->rows && sizes[1] == problem->length &&
                 reads_own_rows(next->operands.items, &work->epilogue) &&
                 reads_own_rows(&next->epilogue, &work->epilogue) && reads_own_rows(&last->epilogue, &work->epilogue)
             ? 3
             : 1;
}

static int width_with_scaling(const writer *w, int width) {
  const int count = w->kernel->stage_count;
  const coordinate columns = one_axis(1);
  if (count > 2) width = widest_vector(w->plan->program->dims, w->stages[1]->operands.items, &columns, width);
  return count > 1 ? widest_vector(w->plan->program->dims, &w->stages[count - 1]->epilogue, &columns, width) : width;
}

static void define_scaling(writer *w, int width) {
  const int count = w->kernel->stage_count;
  const walk elements = {WALK(one_axis(0), one_axis(1)), .width = width};
  define_number(w, "STAGES", count);
  if (count > 2) {
    define_expression(w, "Magnitudes", w->stages[1]->operands.items, elements);
    define_expression(w, "Peak", &w->stages[1]->epilogue, (walk){WALK(one_axis(0))});
  }
  if (count > 1) define_expression(w, "Scaled", &w->stages[count - 1]->epilogue, elements);
}

// ---- Proposing and writing ----

static kernel *add(const site *site, kernel_list *proposals, int lanes, bool by_columns) {
  const char *name = format(site->plan->arena, "%s %s, %d threads each", op_name(site_stage(site)->op),
                            by_columns ? "columns" : "rows", lanes);
  kernel *fresh = propose_kernel(site, proposals, ROUTINE_ROWS, name);
  SETTINGS(rows_settings, fresh) = (rows_settings){lanes, by_columns};
  return fresh;
}

void propose_rows(const site *site, kernel_list *proposals) {
  const stage *work = site_stage(site);
  if (work->op != OP_REDUCE && work->op != OP_SOFTMAX && work->op != OP_NORM) return;
  dim_table *dims = site->plan->program->dims;
  const rows_problem problem = describe_rows(dims, work);
  const bool by_columns = work->op == OP_REDUCE && problem.kept_is_contiguous;
  const int width =
      rows_width(dims, work, by_columns ? &problem.kept : &problem.along, by_columns || work->op != OP_REDUCE);
  const int64_t rows = size_at(site, problem.rows) / (by_columns ? width : 1);
  const int64_t vectors = size_at(site, problem.length) / (by_columns ? 1 : width);

  // Enough lanes to read whole lines and to hold a row in registers; more while the GPU has threads to spare.
  const int most = by_columns ? 64 : 1024;
  int lanes = 1;
  while (lanes < most && lanes < vectors &&
         (rows * lanes < site->plan->target.processors * 512 || (!by_columns && (lanes < 8 || vectors > lanes * 4))))
    lanes *= 2;
  const bool is_last_resort = proposals->count && proposals->items[0]->routine == ROUTINE_IMAGE_NORM;
  const int covered = by_columns ? 1 : stages_to_cover(site, &problem);
  if (covered > 1) {
    kernel *fused = add(site, proposals, lanes, false);
    fused->stage_count = covered;
    fused->name = format(site->plan->arena, "%s, scaled by their peaks", fused->name);
  }
  add(site, proposals, lanes, by_columns);
  if (is_last_resort) return;
  if (site->effort && lanes > 1) add(site, proposals, lanes / 2, by_columns);
  if (site->effort && lanes > 64) add(site, proposals, lanes / 4, by_columns);
  if (site->effort && lanes < most && lanes < vectors) add(site, proposals, lanes * 2, by_columns);
}

void define_combiner(writer *w, combiner how, stoker_type type) {
  define_number(w, "COMBINER", how);
  define_text(w, "IDENTITY", "%s", scalar_code(w, type, combiner_identity(how, type)));
}

void define_row_operation(writer *w, const stage *work) {
  const bool reduces = work->op == OP_REDUCE || work->op == OP_PREFIX;
  if (reduces) define_combiner(w, work->as.reduce.combiner, LAST(work->operands.items->terms).type);
  define_number(w, "REDUCE", reduces);
  define_number(w, "SOFTMAX", work->op == OP_SOFTMAX);
  if (work->op == OP_SOFTMAX) define_number(w, "LOGARITHM", work->as.softmax.logarithm);
  if (work->op == OP_NORM) {
    define_number(w, "CENTRED", work->as.norm.centred);
    define_text(w, "EPSILON", "%s", scalar_code(w, work->result_type, (scalar){.f = work->as.norm.epsilon}));
  }
}

static void write_columns(writer *w, const stage *work, const rows_problem *problem, int lanes) {
  const int width = rows_width(w->plan->program->dims, work, &problem->kept, true), threads = 256;
  define_dim(w, "COUNT", problem->rows);
  define_expression(w, "X", work->operands.items, (walk){WALK(problem->along, problem->kept), .width = width});
  define_expression(w, "Epilogue", &work->epilogue, (walk){WALK(problem->kept), .width = width});
  finish_launch(w, "columns.cuh", dim_ceil_over(problem->rows, threads / lanes * width), threads, 0);
}

void write_rows(writer *w) {
  const stage *work = w->stages[0];
  const rows_settings settings = SETTINGS(rows_settings, w->kernel);
  const rows_problem problem = describe_rows(w->plan->program->dims, work);
  const bool reduces = work->op == OP_REDUCE;
  define_direction(w);
  define_number(w, "LANES", settings.lanes);
  define_dim(w, "LENGTH", problem.length);
  define_row_operation(w, work);
  if (settings.by_columns) {
    write_columns(w, work, &problem, settings.lanes);
    return;
  }

  const int width = width_with_scaling(w, rows_width(w->plan->program->dims, work, &problem.along, !reduces));
  const int threads = MAX(settings.lanes, 128);
  const int64_t share = dim_is_constant(problem.length) ? ceil_div(problem.length->value, settings.lanes * width) : 0;
  const int64_t held = share * width <= MOST_HELD_ELEMENTS / (threads > 512 ? 2 : 1) && share <= 16 ? share : 0;
  define_number(w, "HELD", held);
  define_dim(w, "ROWS", problem.rows);
  const walk elements = {WALK(problem.kept, problem.along), .width = width,
                         .reads_once = reduces ? w->kernel->stage_count == 1 : held};
  define_expression(w, "X", work->operands.items, elements);
  define_expression(w, "Epilogue", &work->epilogue, reduces ? (walk){WALK(problem.kept)} : elements);
  define_scaling(w, width);
  finish_launch(w, "rows.cuh", dim_ceil_over(problem.rows, threads / settings.lanes), threads, 0);
}
