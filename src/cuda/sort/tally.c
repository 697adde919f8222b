// Scatters along a long axis, whose updates meet in integer atomics. Those commute, so every run gives the same bits.
#include "cuda/sort/scatter_axes.h"

enum { THREADS = 256 };

// As in tally.cuh.
typedef enum phase { CLEAR, ENTER, FINISH } phase;

static bool replaces(const stage *work) { return work->as.scatter.combiner == COMBINE_REPLACE; }
static bool sums(const stage *work) { return work->as.scatter.combiner == COMBINE_SUM; }

// The last index wins for all its columns, so a replacement needs one tally for them all.
static dim tally_columns(const stage *work, const scatter_axes *axes) {
  return replaces(work) ? dim_min(axes->columns, dim_constant(axes->columns->table, 1)) : axes->columns;
}

void propose_tally(const site *site, kernel_list *proposals) {
  // Within these, one launch sorts a row; a sort serves many columns at once; and the tallies would be mostly unused.
  enum { SHORT_ROW = 2304, MANY_COLUMNS = 16, MOST_TALLIES_PER_UPDATE = 16, FEW_TALLIES = 1 << 20 };
  const stage *work = site_stage(site);
  if (work->op != OP_SCATTER || work->as.scatter.distinct) return;
  const stoker_type type = work->result_type;
  if (!replaces(work) &&
      (work->as.scatter.combiner == COMBINE_PRODUCT || type == STOKER_FLOAT64 || type == STOKER_BOOL))
    return;
  const scatter_axes axes = find_scatter_axes(site->plan->program->dims, work);
  const dim columns = tally_columns(work, &axes), lines = dim_mul(axes.rows, columns);
  const dim tallies = dim_mul(lines, axes.limit);
  const int64_t updates = size_at(site, dim_mul(lines, axes.length));
  if (axes.length->high <= SHORT_ROW || columns->high >= MANY_COLUMNS ||
      (size_at(site, tallies) - FEW_TALLIES) / MOST_TALLIES_PER_UPDATE > updates)
    return;
  kernel *fresh = propose_kernel(site, proposals, ROUTINE_TALLY, "tallied scatter");
  fresh->scratch_bytes = dim_times(tallies, (int64_t)(sizeof(uint64_t) + sums(work) * sizeof(uint32_t)));
  fresh->unrivalled = true;
}

// A thread for each of `length` positions in `columns` columns of every row.
static void write_phase(writer *w, const scatter_axes *axes, phase step, dim length, dim columns) {
  const stage *work = w->stages[0];
  const dim count = dim_mul(dim_mul(axes->rows, length), columns);
  if (step == ENTER) define_turn(w, writer_dim(w, sums(work) && !type_is_float(work->result_type) ? 1 : 2));
  define_number(w, "PHASE", step);
  define_number(w, "ROWS_ARE_ADJACENT", !dim_is(work->epilogue.stores.items->view.strides[work->as.scatter.axis], 1));
  define_dim(w, "COUNT", count);
  define_dim(w, "ROWS", axes->rows);
  define_int(w, "LENGTH", axes->length);
  define_dim(w, "LIMIT", axes->limit);
  define_text(w, "FAULT", "%s", fault_code(w));
  define_pointer(w, "TALLIES", w->kernel->scratch, "u64");
  define_expression(w, "Indices", work->operands.items, (walk){WALK(axes->row_axes, axes->axis)});
  define_updates(w, axes, 1);
  finish_launch(w, sums(work) ? "tally_sums.cuh" : "tally_claims.cuh", dim_ceil_over(count, THREADS), THREADS, 0);
}

void write_tally(writer *w) {
  const stage *work = w->stages[0];
  const scatter_axes axes = find_scatter_axes(w->plan->program->dims, work);
  if (sums(work)) write_phase(w, &axes, CLEAR, axes.limit, axes.columns);
  write_phase(w, &axes, ENTER, axes.length, tally_columns(work, &axes));
  write_phase(w, &axes, FINISH, sums(work) ? axes.limit : axes.length, axes.columns);
}
