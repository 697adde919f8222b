// Sorts of long rows, by the whole GPU; and scatters along a long axis, which sort their indices to find the updates
// that meet.
#include "cuda/codegen/routine.h"

// A thread takes an odd number of entries, so that those of a warp start in different banks.
enum { THREADS = 256, ITEMS = 9, TILE = THREADS * ITEMS, SHORTEST_ROW = 128 };
// The general sort may take quadratic time, even to be timed.
enum { LONGEST_CONTESTED_ROW = 1 << 16 };

typedef struct sorting {
  const expression *keys;
  coordinate row_axes, axis, column_axes;  // a scatter's indices do not vary along its columns
  dim rows, length, taken, columns;
  dim limit;  // of a scatter's indices; NULL for a sort
  int key_bytes, levels;
} sorting;

static axis_set varying_axes(const expression *expression) {
  axis_set found = 0;
  EACH (next, expression->terms)
    for (int axis = 0; has_view(&next) && axis < expression->space.rank; axis++)
      if (!dim_is(next.view.strides[axis], 0)) found |= AXIS(axis);
  return found;
}

static int64_t span_at(int level) { return (int64_t)TILE << level; }

static sorting describe(dim_table *dims, const stage *work) {
  const bool scatters = work->op == OP_SCATTER;
  const int axis = scatters ? work->as.scatter.axis : work->as.sort.axis;
  const expression *keys = work->operands.items;
  const view *result = leading_view(&work->epilogue);
  const axis_set others = all_axes(&keys->space) & ~AXIS(axis), shared = scatters ? others & ~varying_axes(keys) : 0;
  sorting found = {keys, axes_in_order(others & ~shared, result), one_axis(axis), axes_in_order(shared, result),
                   .levels = 1};
  found.rows = coordinate_size(dims, &keys->space, &found.row_axes);
  found.columns = coordinate_size(dims, &keys->space, &found.column_axes);
  found.length = keys->space.dims[axis];
  found.taken = scatters ? found.length : work->epilogue.space.dims[axis];
  found.limit = scatters ? work->epilogue.space.dims[axis] : NULL;
  found.key_bytes = (scatters ? found.limit->high > INT32_MAX : type_bits(LAST(keys->terms).type) > 32) ? 8 : 4;
  while (span_at(found.levels - 1) < MIN(found.length->high, INT32_MAX)) found.levels++;
  return found;
}

// The levels write to two parts of the scratch in turn. A scatter's sorted entries go to one more.
static int merging_parts(const sorting *sorting) { return MIN(sorting->levels - 1, 2); }

void propose_merge_sort(const site *site, kernel_list *proposals) {
  const stage *work = site_stage(site);
  const bool scatters = work->op == OP_SCATTER && !work->as.scatter.distinct;
  if (!scatters && work->op != OP_SORT) return;
  const sorting found = describe(site->plan->program->dims, work);
  const int64_t rows = size_at(site, found.rows), processors = site->plan->target.processors;
  // A row takes a block at the least.
  if (found.length->high < SHORTEST_ROW || (size_at(site, found.length) < SHORTEST_ROW && rows > 8 * processors))
    return;
  // The general kernels do less work, where they can fill the GPU.
  if (scatters ? (double)rows * (double)size_at(site, found.columns) > 256.0 * (double)processors
               : rows >= processors && suits_radix_select(work))
    return;
  kernel *fresh = propose_kernel(site, proposals, ROUTINE_MERGE_SORT, scatters ? "sorted scatter" : "merge sort");
  const int parts = merging_parts(&found) + scatters;
  if (parts) fresh->scratch_bytes = dim_times(dim_mul(found.rows, found.length), (int64_t)parts * 2 * found.key_bytes);
  fresh->unrivalled = scatters || !dim_is_constant(found.length) || found.length->value > LONGEST_CONTESTED_ROW;
}

static void define_entries(writer *w, const sorting *sorting) {
  define_text(w, "Key", "u%d", 8 * sorting->key_bytes);
  define_dim(w, "ROWS", sorting->rows);
  define_int(w, "LENGTH", sorting->length);
  define_number(w, "SORTED_PART", merging_parts(sorting));
  define_text(w, "ENTRIES", "%s", w->kernel->scratch ? pointer_code(w, w->kernel->scratch, "Entry") : "((Entry *)0)");
}

static void write_level(writer *w, const sorting *sorting, int level) {
  const walk along = {WALK(sorting->row_axes, sorting->axis)};
  define_entries(w, sorting);
  define_int(w, "TAKEN", sorting->taken);
  define_number(w, "ITEMS", ITEMS);
  define_number(w, "FIRST_LEVEL", !level);
  define_variable(w, "SPAN", writer_dim(w, span_at(level)));
  define_variable(w, "PART", writer_dim(w, level % 2));
  if (sorting->limit) {
    define_dim(w, "LIMIT", sorting->limit);
    define_text(w, "FAULT", "%s", fault_code(w));
  } else {
    define_number(w, "DESCENDING", w->stages[0]->as.sort.descending);
    define_expression(w, "Epilogue", &w->stages[0]->epilogue, along);
  }
  if (!level) {
    define_expression(w, "X", sorting->keys, along);
    const int threads = (int)round_up(ceil_div(MIN(sorting->length->high, TILE), ITEMS), 32);
    finish_launch(w, "merge_sort.cuh", dim_mul(sorting->rows, dim_ceil_over(sorting->length, TILE)), threads, 0);
    return;
  }
  const dim needed = dim_less(writer_dim(w, span_at(level - 1)), sorting->length);
  const dim runs = dim_mul(sorting->rows, dim_ceil_over(sorting->length, span_at(level)));
  const dim tiles = dim_ceil_over(dim_min(sorting->taken, writer_dim(w, span_at(level))), TILE);
  finish_launch(w, "merge_sort.cuh", dim_mul(needed, dim_mul(runs, tiles)), THREADS, 0);
}

static void write_updates(writer *w, const sorting *sorting) {
  const stage *work = w->stages[0];
  const walk along = {WALK(sorting->row_axes, sorting->column_axes, sorting->axis)};
  define_entries(w, sorting);
  define_dim(w, "COLUMNS", sorting->columns);
  define_number(w, "COMBINER", work->as.scatter.combiner);
  define_expression(w, "Updates", &work->operands.items[1], along);
  define_target(w, work, shape_with(sorting->keys->space, work->as.scatter.axis, sorting->limit), along);
  const dim updates = shape_count(w->plan->program->dims, &sorting->keys->space);
  finish_launch(w, "scatter_sorted.cuh", dim_ceil_over(updates, THREADS), THREADS, 0);
}

void write_merge_sort(writer *w) {
  sorting found = describe(w->plan->program->dims, w->stages[0]);
  // With no columns there are no updates, and no indices to check.
  found.rows = dim_mul(found.rows, dim_less(writer_dim(w, 0), found.columns));
  for (int level = 0; level < found.levels; level++) write_level(w, &found, level);
  if (found.limit) write_updates(w, &found);
}
