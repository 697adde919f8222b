// Sorts of long rows, by the whole GPU; and scatters along a long axis, which sort their indices to find the updates
// that meet.
#include "cuda/sort/scatter_axes.h"

// A thread takes an odd number of entries, so that those of a warp start in different banks.
enum { THREADS = 256, ITEMS = 9, TILE = THREADS * ITEMS, SHORTEST_ROW = 128 };
// The general sort may take quadratic time, even to be timed.
enum { LONGEST_CONTESTED_ROW = 1 << 16 };

typedef struct sorting {
  const expression *keys;
  scatter_axes axes;  // a sort has one column, and no limit
  dim taken;
  int key_bytes, levels;
} sorting;

static int64_t span_at(int level) { return (int64_t)TILE << level; }

static scatter_axes find_sort_axes(dim_table *dims, const stage *sort) {
  const shape *space = &sort->operands.items->space;
  const int axis = sort->as.sort.axis;
  const coordinate rows = axes_in_order(all_axes(space) & ~AXIS(axis), leading_view(&sort->epilogue));
  return (scatter_axes){.row_axes = rows,
                        .axis = one_axis(axis),
                        .rows = coordinate_size(dims, space, &rows),
                        .length = space->dims[axis],
                        .columns = dim_constant(dims, 1)};
}

static sorting describe(dim_table *dims, const stage *work) {
  const bool scatters = work->op == OP_SCATTER;
  const expression *keys = work->operands.items;
  sorting found = {keys, scatters ? find_scatter_axes(dims, work) : find_sort_axes(dims, work), .levels = 1};
  found.taken = scatters ? found.axes.length : work->epilogue.space.dims[work->as.sort.axis];
  found.key_bytes = (scatters ? found.axes.limit->high > INT32_MAX : type_bits(LAST(keys->terms).type) > 32) ? 8 : 4;
  while (span_at(found.levels - 1) < MIN(found.axes.length->high, INT32_MAX)) found.levels++;
  return found;
}

// The levels write to two parts of the scratch in turn. A scatter's sorted entries go to one more.
static int merging_parts(const sorting *sorting) { return MIN(sorting->levels - 1, 2); }

void propose_merge_sort(const site *site, kernel_list *proposals) {
  const stage *work = site_stage(site);
  const bool scatters = work->op == OP_SCATTER && !work->as.scatter.distinct;
  if (proposals->count || (!scatters && work->op != OP_SORT)) return;
  const sorting found = describe(site->plan->program->dims, work);
  const int64_t rows = size_at(site, found.axes.rows), processors = site->plan->target.processors;
  // A row takes a block at the least.
  if (found.axes.length->high < SHORTEST_ROW ||
      (size_at(site, found.axes.length) < SHORTEST_ROW && rows > 8 * processors))
    return;
  // The general kernels do less work, where they can fill the GPU.
  if (scatters ? (double)rows * (double)size_at(site, found.axes.columns) > 256.0 * (double)processors
               : rows >= processors && suits_radix_select(work) &&
                     size_at(site, found.axes.length) > MAX(TILE, 4 * size_at(site, found.taken)))
    return;
  kernel *fresh = propose_kernel(site, proposals, ROUTINE_MERGE_SORT, scatters ? "sorted scatter" : "merge sort");
  const int parts = merging_parts(&found) + scatters;
  if (parts)
    fresh->scratch_bytes = dim_times(dim_mul(found.axes.rows, found.axes.length), (int64_t)parts * 2 * found.key_bytes);
  fresh->unrivalled =
      scatters || !dim_is_constant(found.axes.length) || found.axes.length->value > LONGEST_CONTESTED_ROW;
}

static void define_entries(writer *w, const sorting *sorting) {
  define_text(w, "Key", "u%d", 8 * sorting->key_bytes);
  define_dim(w, "ROWS", sorting->axes.rows);
  define_int(w, "LENGTH", sorting->axes.length);
  define_number(w, "SORTED_PART", merging_parts(sorting));
  define_text(w, "ENTRIES", "%s", w->kernel->scratch ? pointer_code(w, w->kernel->scratch, "Entry") : "((Entry *)0)");
}

static void write_level(writer *w, const sorting *sorting, int level) {
  const walk along = {WALK(sorting->axes.row_axes, sorting->axes.axis)};
  define_entries(w, sorting);
  define_int(w, "TAKEN", sorting->taken);
  define_number(w, "ITEMS", ITEMS);
  define_number(w, "FIRST_LEVEL", !level);
  define_variable(w, "SPAN", writer_dim(w, span_at(level)));
  define_variable(w, "PART", writer_dim(w, level % 2));
  if (sorting->axes.limit) {
    define_dim(w, "LIMIT", sorting->axes.limit);
    define_text(w, "FAULT", "%s", fault_code(w));
  } else {
    define_number(w, "DESCENDING", w->stages[0]->as.sort.descending);
    define_expression(w, "Epilogue", &w->stages[0]->epilogue, along);
  }
  if (!level) {
    define_expression(w, "X", sorting->keys, along);
    const int threads = (int)round_up(ceil_div(MIN(sorting->axes.length->high, TILE), ITEMS), 32);
    finish_launch(w, "merge_sort.cuh", dim_mul(sorting->axes.rows, dim_ceil_over(sorting->axes.length, TILE)), threads,
                  0);
    return;
  }
  const dim needed = dim_less(writer_dim(w, span_at(level - 1)), sorting->axes.length);
  const dim runs = dim_mul(sorting->axes.rows, dim_ceil_over(sorting->axes.length, span_at(level)));
  const dim tiles = dim_ceil_over(dim_min(sorting->taken, writer_dim(w, span_at(level))), TILE);
  finish_launch(w, "merge_sort.cuh", dim_mul(needed, dim_mul(runs, tiles)), THREADS, 0);
}

static void write_updates(writer *w, const sorting *sorting) {
  define_entries(w, sorting);
  const int width = define_updates(w, &sorting->axes, 4);
  const dim updates = shape_count(w->plan->program->dims, &sorting->keys->space);
  finish_launch(w, "scatter_sorted.cuh", dim_ceil_over(updates, (int64_t)THREADS * width), THREADS, 0);
}

void write_merge_sort(writer *w) {
  sorting found = describe(w->plan->program->dims, w->stages[0]);
  // With no columns there are no updates, and no indices to check.
  found.axes.rows = dim_mul(found.axes.rows, dim_less(writer_dim(w, 0), found.axes.columns));
  for (int level = 0; level < found.levels; level++) write_level(w, &found, level);
  if (found.axes.limit) write_updates(w, &found);
}
