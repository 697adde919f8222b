#include "cpu/small_matrices.h"

#include "cpu/formula.h"

enum { LONGEST_SIDE = 12, BLOCK_ELEMENTS = 2048 };

// Each formula has a row for each matrix.
typedef struct small_products {
  const row_kernels *kernels;
  const formula *formulas[3];  // of the two operands, and the epilogue
  int64_t elements[3], blocks_at[3];
  int64_t rows, depth, columns;
  partition batch;
} small_products;

static void run_small_products(const void *state, worker *self, int64_t item) {
  const small_products *work = state;
  const range batch = part_of(&work->batch, item);
  row_set matrices[3];
  for (int i = 0; i < 3; i++)
    matrices[i] = (i < 2 ? formula_read : formula_destination)(
        work->formulas[i], self, region_of(batch, (range){0, work->elements[i]}), self->memory + work->blocks_at[i]);
  work->kernels->multiply_small(matrices[2], matrices[0], matrices[1], batch.count, work->rows, work->depth,
                                work->columns);
  formula_write(work->formulas[2], self, region_of(batch, (range){0, work->elements[2]}), matrices[2],
                self->memory + work->blocks_at[2]);
}

bool record_small_matrices(recorder *in, const stage *product) {
  const expression *parts[] = {&product->operands.items[0], &product->operands.items[1], &product->epilogue};
  const int down = parts[2]->space.rank - 2, across = down + 1;
  const int64_t rows = size_of(in, parts[2]->space.dims[down]), columns = size_of(in, parts[2]->space.dims[across]);
  const int64_t depth = size_of(in, parts[0]->space.dims[across]), longest = MAX(MAX(rows, columns), depth);
  if (product->result_type != STOKER_FLOAT32 || !depth || longest > LONGEST_SIDE) return false;

  const axis_set batch = axes_between(0, down), matrix = AXIS(down) | AXIS(across);
  small_products *work = NEW(in->arena, small_products);
  *work = (small_products){
      in->isa->row, .rows = rows, .depth = depth, .columns = columns,
      .batch = partition_by_length(count_along(in, &parts[2]->space, batch), 1, BLOCK_ELEMENTS / (longest * longest))};
  for (int i = 0; i < 3; i++) {
    work->formulas[i] = formula_compile(in, parts[i], list_axes(batch), list_axes(matrix), LANE_F32);
    work->elements[i] = count_along(in, &parts[i]->space, matrix);
    work->blocks_at[i] = reserve(in, BLOCK_ELEMENTS, sizeof(float));
  }
  add_job(in, run_small_products, work, work->batch.parts, (double)work->batch.total * (double)(rows * (depth + 4)));
  return true;
}
