// Reduce, prefix, softmax and norm, where the rows are too few to fill the GPU. Each is cut into pieces, which are
// summarised apart.
#include "cuda/rows/rows.h"

typedef enum pass { SUMMARISE, MERGE, APPLY } pass;

enum { THREADS = 256, SUMMARY_BYTES = 24, BLOCKS_PER_PROCESSOR = 4, LOADS_PER_THREAD = 8, PREFIX_RUN = 8 };

typedef struct cut {
  rows_problem whole;
  bool by_columns;    // vectors run across the rows
  int width, across;  // of a vector; how many threads of a block are side by side across the rows
  dim bands;          // how many blocks it takes to meet every row
  dim pieces, span;
} cut;

static cut cut_rows(const plan *in, const stage *work) {
  dim_table *dims = in->program->dims;
  cut found = {describe_rows(dims, work), .across = 1};
  const rows_problem *whole = &found.whole;
  found.by_columns = whole->kept_is_contiguous && work->op != OP_PREFIX;
  found.width = rows_width(dims, work, found.by_columns ? &whole->kept : &whole->along,
                           work->op == OP_NORM || work->op == OP_SOFTMAX);
  const int held = found.by_columns ? found.width : 1;
  while (found.by_columns && found.across * held < MIN(whole->rows->high, 32)) found.across *= 2;
  found.bands = dim_ceil_over(whole->rows, (int64_t)found.across * held);

  const int64_t step = (int64_t)THREADS / found.across * (found.width / held);
  const dim room = dim_div(dim_constant(dims, (int64_t)BLOCKS_PER_PROCESSOR * in->target.processors), found.bands);
  found.pieces =
      dim_max(dim_min(dim_over(whole->length, MIN(step * LOADS_PER_THREAD, 4096)), room), dim_constant(dims, 1));
  found.span = dim_times(dim_plus(dim_div(dim_over(dim_plus(whole->length, -1), step), found.pieces), 1), step);
  return found;
}

void propose_long_rows(const site *site, kernel_list *proposals) {
  enum { LONG_ROW = 1 << 14, LONG_STRIDED_ROW = 256, FEW_ROWS = 16 };
  const stage *work = site_stage(site);
  const bool combines = work->op == OP_REDUCE || work->op == OP_PREFIX;
  if (proposals->count || (!combines && work->op != OP_SOFTMAX && work->op != OP_NORM)) return;
  const cut plan = cut_rows(site->plan, work);
  const dim length = plan.whole.length;
  // Two more reasons hold whatever a dynamic length turns out to be. A lone piece needs no second launch to combine
  // it; and `rows` would read a strided row one element at a time.
  const bool pays = size_at(site, plan.pieces) >= 4;
  const bool may_pay = combines ? plan.whole.rows->high <= FEW_ROWS && length->high >= LONG_ROW
                                : plan.by_columns && length->high >= LONG_STRIDED_ROW;
  if (!pays && !may_pay) return;
  kernel *fresh =
      propose_kernel(site, proposals, ROUTINE_LONG_ROWS, format(site->plan->arena, "%s in pieces", op_name(work->op)));
  fresh->scratch_bytes = dim_times(dim_mul(plan.whole.rows, plan.pieces), SUMMARY_BYTES);
  fresh->unrivalled = may_pay && !dim_is_constant(length);
}

static void define_cut(writer *w, const cut *cut) {
  define_row_operation(w, w->stages[0]);
  define_dim(w, "ROWS", cut->whole.rows);
  define_dim(w, "LENGTH", cut->whole.length);
  define_dim(w, "SPAN", cut->span);
  define_pointer(w, "SUMMARIES", w->kernel->scratch, "Summary");
}

static void write_pass(writer *w, const cut *cut, pass which, dim blocks_per_band) {
  const stage *work = w->stages[0];
  if (dim_is(blocks_per_band, 0)) return;
  const coordinate kept = cut->whole.kept, along = cut->whole.along;
  const walk elements = {WALK(cut->by_columns ? along : kept, cut->by_columns ? kept : along), .width = cut->width};
  define_cut(w, cut);
  define_direction(w);
  define_number(w, "PASS", which);
  define_dim(w, "PIECES", cut->pieces);
  define_number(w, "BY_COLUMNS", cut->by_columns);
  define_number(w, "ACROSS", cut->across);
  define_number(w, "SUMMARY_BYTES", SUMMARY_BYTES);
  define_number(w, "FINISHES", work->op == OP_REDUCE);
  define_expression(w, "X", work->operands.items, elements);
  if (work->op == OP_REDUCE) define_expression(w, "Epilogue", &work->epilogue, (walk){WALK(kept)});
  if (which == APPLY) define_expression(w, "Epilogue", &work->epilogue, elements);
  finish_launch(w, "long_rows.cuh", dim_mul(cut->bands, blocks_per_band), THREADS, 0);
}

static void write_scan(writer *w, const cut *cut) {
  const walk elements = {WALK(cut->whole.kept, cut->whole.along)};
  define_cut(w, cut);
  define_number(w, "RUN", PREFIX_RUN);
  define_expression(w, "X", w->stages[0]->operands.items, elements);
  define_expression(w, "Epilogue", &w->stages[0]->epilogue, elements);
  finish_launch(w, "prefix.cuh", dim_mul(cut->whole.rows, cut->pieces), THREADS, 0);
}

void write_long_rows(writer *w) {
  const op operation = w->stages[0]->op;
  const cut plan = cut_rows(w->plan, w->stages[0]);
  if (operation == OP_PREFIX) {
    write_pass(w, &plan, SUMMARISE, dim_plus(plan.pieces, -1));
    write_scan(w, &plan);
    return;
  }
  write_pass(w, &plan, SUMMARISE, plan.pieces);
  write_pass(w, &plan, MERGE, dim_less(writer_dim(w, 1), plan.pieces));
  if (operation != OP_REDUCE) write_pass(w, &plan, APPLY, plan.pieces);
}
