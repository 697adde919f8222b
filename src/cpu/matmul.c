// Matrix products. Where the right operand is the same throughout the batch, the batch is just more rows.
#include "cpu/product.h"
#include "cpu/weights.h"

// ---- One column, which would leave all lanes but one idle ----

enum { PIECE = 4096, LONG_DEPTH = 16 };

typedef struct dot_products {
  const instruction_set *isa;
  const formula *left, *right, *epilogue;
  partition rows;  // of each sheet
  int64_t depth, left_at, right_at, sums_at;
} dot_products;

static bool has_one_column(const stage *product) {
  const shape *right = &product->operands.items[1].space;
  return product->result_type == STOKER_FLOAT32 && dim_is(right->dims[right->rank - 1], 1) &&
         right->dims[right->rank - 2]->high >= LONG_DEPTH;
}

static void run_dot_products(const void *state, worker *self, int64_t item) {
  const dot_products *work = state;
  const range sheet = {item / work->rows.parts, 1};
  range rows = part_of(&work->rows, item % work->rows.parts);
  rows.first += sheet.first * work->rows.total;
  float *sums = memset(self->memory + work->sums_at, 0, (size_t)rows.count * sizeof *sums),
        *partial = sums + rows.count;
  for (range piece = {0}; (piece.first += piece.count) < work->depth;) {
    piece.count = MIN(PIECE, work->depth - piece.first);
    const row_set left = formula_read(work->left, self, region_of(rows, piece), self->memory + work->left_at);
    const row_set right = formula_read(work->right, self, region_of(sheet, piece), self->memory + work->right_at);
    work->isa->fibres->sum_of_products(
        &(operation){{(char *)partial, 0}, {left, {right.data, 0}}, rows.count, piece.count, 0});
    for (int64_t r = 0; r < rows.count; r++) sums[r] += partial[r];
  }
  formula_run(work->epilogue, self, region_of((range){0, 1}, rows), sums, 0);
}

static void record_dot_products(recorder *in, const stage *product) {
  const expression *left = product->operands.items;
  const int last = left->space.rank - 1;
  const axis_list rows = list_axes(axes_between(0, last)), columns = list_axes(AXIS(last));
  const int64_t sheets = count_along(in, &left->space, axes_between(0, last - 1)),
                depth = size_of(in, left->space.dims[last]);
  dot_products *work = NEW(in->arena, dot_products);
  *work = (dot_products){in->isa,
                         formula_compile(in, left, rows, columns, LANE_F32),
                         formula_compile(in, left + 1, list_axes(~AXIS(last - 1) & axes_between(0, last + 1)),
                                         list_axes(AXIS(last - 1)), LANE_F32),
                         formula_compile(in, &product->epilogue, columns, rows, LANE_F32),
                         partition_by_length(size_of(in, left->space.dims[last - 1]), 16, 2 * PIECE / MAX(depth, 1)),
                         .depth = depth};
  work->left_at = reserve(in, longest_part(&work->rows) * MIN(depth, PIECE), 4);
  work->right_at = reserve(in, PIECE, 4);
  work->sums_at = reserve(in, 2 * longest_part(&work->rows), 4);
  add_job(in, run_dot_products, work, sheets * work->rows.parts, 0.2 * (double)count_along(in, &left->space, ~0u));
}

// ---- Any others ----

void pack_matmul(plan *plan, kernel *user, const stage *product) {
  view weights;
  if (!has_one_column(product) && constant_matrix(product, &weights)) pack_product(plan, user, &weights, 1, 1);
}

static bool repeats_over_batch(const recorder *in, const expression *right) {
  EACH (load, right->terms)
    for (int axis = 0; (load.kind == TERM_LOAD || load.kind == TERM_GATHER) && axis < right->space.rank - 2; axis++)
      if (size_of(in, load.view.strides[axis])) return false;
  return true;
}

void record_matmul(recorder *in, const kernel *chosen, stage *const *stages) {
  if (has_one_column(stages[0]) && !packed_weights(chosen)) {
    record_dot_products(in, stages[0]);
    return;
  }
  const expression *left = &stages[0]->operands.items[0], *right = &stages[0]->operands.items[1];
  const shape *space = &stages[0]->epilogue.space;
  const int last = space->rank - 1;
  const axis_list rows = list_axes(axes_between(0, last));
  product *state = NEW(in->arena, product);
  *state = (product){.sheets = repeats_over_batch(in, right) ? 1 : count_along(in, space, axes_between(0, last - 1)),
                     .columns = size_of(in, space->dims[last]),
                     .taps = 1,
                     .depth = size_of(in, left->space.dims[last]),
                     .finish = finish_of(in, stages[0], rows, last),
                     .packed = packed_weights(chosen)};
  state->rows = count_along(in, space, axes_between(0, last)) / state->sheets;
  if (!state->packed) state->right = formula_compile(in, right, rows, list_axes(AXIS(last)), state->finish.lane);
  product_take_matrix(in, state, left, rows, last);
  product_record(in, state, state->left);
}
