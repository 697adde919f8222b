// Reduce, softmax and norm, for any shape.
#include "cuda/rows/rows.h"

#include "cuda/rows/scaling.h"

enum { MOST_HELD_ELEMENTS = 64 };

typedef struct rows_settings {
  int lanes;  // threads that share a row
  int by_columns;
  int width;  // of a kernel that scales: the most elements in a vector
  int rounds;
} rows_settings;

// A gather's strides leave out the axes that it indexes, so they do not tell which results are neighbours. They still
// serve a reduction of whole rows, whose results are few.
const view *view_to_follow(const stage *work, const coordinate *along) {
  bool gathers_rows = false, gathers = false;
  EACH (next, work->operands.items->terms) {
    if (next.kind != TERM_GATHER || !along->count) continue;
    gathers = true;
    gathers_rows |= work->op == OP_REDUCE && dim_is(next.view.strides[along->axes[along->count - 1]], 1);
  }
  return leading_view(gathers && !gathers_rows ? &work->epilogue : work->operands.items);
}

rows_problem describe_rows(dim_table *dims, const stage *work) {
  const expression *x = work->operands.items;
  const axis_set axes = work->op == OP_NORM      ? work->as.norm.axes
                        : work->op == OP_SOFTMAX ? AXIS(work->as.softmax.axis)
                                                 : work->as.reduce.axes;
  const coordinate along = axes_in_order(axes, leading_view(x));
  const view *leader = view_to_follow(work, &along);
  rows_problem found = {axes_in_order(all_axes(&x->space) & ~axes, leader), along, 0, 0, false};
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

// How many vectors of a row each thread keeps in registers; 0 where they would be too many.
static int64_t held_vectors(const rows_problem *problem, int lanes, int width) {
  const int64_t share = dim_is_constant(problem->length) ? ceil_div(problem->length->value, (int64_t)lanes * width) : 0;
  return share * width <= MOST_HELD_ELEMENTS / (lanes > 512 ? 2 : 1) && share <= 16 ? share : 0;
}

// ---- Scaling each row by its peak, perhaps after a norm ----

// Which of the norm's stores makes the rows that are scaled; or -1.
static int scaled_store(const stage *norm, const rows_problem *problem, const scaling *next) {
  if (norm->op != OP_NORM || norm->as.norm.axes != AXIS(norm->epilogue.space.rank - 1) ||
      next->rows->shape.dims[1] != problem->length)
    return -1;
  for (int i = 1; i < problem->kept.count; i++)
    if (problem->kept.axes[i] < problem->kept.axes[i - 1]) return -1;
  for (int i = 0; i < norm->epilogue.stores.count; i++)
    if (stores_rows(&norm->epilogue.stores.items[i], next)) return i;
  return -1;
}

// How many stages one kernel can cover, with so many threads for a row.
static int stages_to_cover(const site *site, const rows_problem *problem, int lanes, int width) {
  scaling next;
  if (describe_scaling(site_stage(site), stage_ahead(site, 1), &next)) return 2;
  return describe_scaling(stage_ahead(site, 1), stage_ahead(site, 2), &next) &&
                 scaled_store(site_stage(site), problem, &next) >= 0 && is_private_to(site, 3, next.rows->buffer) &&
                 held_vectors(problem, lanes, scaling_width(&next, width))
             ? 3
             : 1;
}

// With the store of the rows first, so that it can be left out.
static expression epilogue_before_scaling(const writer *w, const rows_problem *problem, const scaling *next) {
  expression epilogue = w->stages[0]->epilogue;
  const store *given = epilogue.stores.items;
  const int index = scaled_store(w->stages[0], problem, next);
  epilogue.stores.items = arena_copy(w->arena, given, (size_t)epilogue.stores.count * sizeof *given);
  epilogue.stores.items[index] = given[0], epilogue.stores.items[0] = given[index];
  return epilogue;
}

// ---- Proposing and writing ----

static kernel *add(const site *site, kernel_list *proposals, int lanes, bool by_columns) {
  const char *name = format(site->plan->arena, "%s %s, %d threads each", op_name(site_stage(site)->op),
                            by_columns ? "columns" : "rows", lanes);
  kernel *fresh = propose_kernel(site, proposals, ROUTINE_ROWS, name);
  SETTINGS(rows_settings, fresh) = (rows_settings){.lanes = lanes, .by_columns = by_columns, .rounds = 1};
  return fresh;
}

static kernel *add_scaling(const site *site, kernel_list *proposals, const rows_problem *problem, int lanes,
                           int width) {
  const int covered = stages_to_cover(site, problem, lanes, width);
  if (covered == 1) return NULL;
  kernel *fused = add(site, proposals, lanes, false);
  fused->stage_count = covered;
  SETTINGS(rows_settings, fused).width = width;
  fused->name = format(site->plan->arena, "%s, in vectors of %d, scaled by their peaks", fused->name, width);
  return fused;
}

// A norm's constants are several times as many bytes as a row, so of many rows, each thread may take a few.
static int rounds_for(const site *site, const rows_problem *problem, int lanes, int width) {
  enum { MOST_REGISTERS = 168, MOST_ROUNDS = 8 };
  const stage *norm = site_stage(site);
  const int64_t elements = held_vectors(problem, lanes, width) * width;
  int64_t registers = 30 + elements * 3 / 2;
  EACH (next, norm->epilogue.terms) registers += next.kind == TERM_LOAD ? elements : 0;
  if (norm->op != OP_NORM || !elements || registers > MOST_REGISTERS) return 1;
  const int64_t threads_at_once = 512 / registers * 128 * site->plan->target.processors;
  return (int)MIN(ceil_div(size_at(site, problem->rows) * lanes, threads_at_once), MOST_ROUNDS);
}

static void take_in_rounds(const site *site, kernel *proposal, int rounds) {
  if (!proposal) return;
  SETTINGS(rows_settings, proposal).rounds = rounds;
  proposal->name = format(site->plan->arena, "%s, %d rounds", proposal->name, rounds);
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
  // Such a norm reads four lists of floats for each row, which L1 serves twice as fast where a thread reads 16 bytes.
  if (!by_columns) add_scaling(site, proposals, &problem, lanes, MIN(width, 4));
  if (!by_columns && site->effort) {
    for (int more = lanes; more <= MIN(2 * lanes, 128); more *= 2) {
      const int rounds = rounds_for(site, &problem, more, MIN(width, 4));
      if (rounds > 1) take_in_rounds(site, add_scaling(site, proposals, &problem, more, MIN(width, 4)), rounds);
    }
    if (width > 4) add_scaling(site, proposals, &problem, lanes, width);
    if (lanes < most) add_scaling(site, proposals, &problem, lanes * 2, MIN(width, 4));
    if (lanes > 1) add_scaling(site, proposals, &problem, lanes / 2, width);
  }
  add(site, proposals, lanes, by_columns);
  if (is_last_resort) return;
  const int rounds = site->effort ? rounds_for(site, &problem, lanes, width) : 1;
  if (rounds > 1) take_in_rounds(site, add(site, proposals, lanes, false), rounds);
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

  const int count = w->kernel->stage_count, threads = MAX(settings.lanes, 128);
  scaling next = {0};
  if (count > 1) ASSERT(describe_scaling(w->stages[count - 2], w->stages[count - 1], &next));
  const int widest = rows_width(w->plan->program->dims, work, &problem.along, !reduces);
  const int width = count > 1 ? scaling_width(&next, settings.width) : widest;
  const int64_t held = held_vectors(&problem, settings.lanes, width);
  define_number(w, "HELD", held);
  define_number(w, "ROUNDS", settings.rounds);
  define_number(w, "SCALES", count > 1);
  define_dim(w, "ROWS", problem.rows);
  walk elements = {WALK(problem.kept, problem.along), .width = width, .reads_once = held || (reduces && count == 1)};
  const expression x = count == 2 ? load_expression(w->arena, next.rows, STOKER_FLOAT32) : *work->operands.items;
  define_expression(w, "X", &x, elements);
  const expression epilogue = count == 3 ? epilogue_before_scaling(w, &problem, &next) : work->epilogue;
  elements.keep = count == 3;
  if (count != 2) define_expression(w, "Epilogue", &epilogue, reduces ? (walk){WALK(problem.kept)} : elements);
  if (count > 1) define_scaling(w, &next, width);
  finish_launch(w, "rows.cuh", dim_ceil_over(problem.rows, threads / settings.lanes * settings.rounds), threads, 0);
}
