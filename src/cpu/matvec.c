#include "cpu/matvec.h"

#include "cpu/formula.h"

enum { BLOCK_ELEMENTS = 32768, LONGEST_PIECE = 4096, LONG_SIDE = 16 };

// Each sheet has a vector, and a matrix whose outputs are its rows or its columns.
typedef struct matvec {
  const instruction_set *isa;
  const formula *matrix, *vector, *epilogue;
  bool by_dots;       // the matrix has a row for each output, rather than a column
  partition outputs;  // of each sheet
  int64_t depth, piece;
  int64_t matrix_at, vector_at, sums_at;
} matvec;

bool is_always_matvec(const stage *product) {
  const shape *right = &product->operands.items[1].space;
  return product->result_type == STOKER_FLOAT32 && dim_is(right->dims[right->rank - 1], 1) &&
         right->dims[right->rank - 2]->low >= LONG_SIDE;
}

static void run_matvec(const void *state, worker *self, int64_t item) {
  const matvec *work = state;
  const range sheet = {item / work->outputs.parts, 1}, outputs = part_of(&work->outputs, item % work->outputs.parts);
  const range placed = {sheet.first * work->outputs.total + outputs.first, outputs.count};
  const row_set sums = {memset(self->memory + work->sums_at, 0, (size_t)outputs.count * 4), 0};
  const row_set partial = {sums.data + outputs.count * 4, 0};
  for (range piece = {0}; (piece.first += piece.count) < work->depth;) {
    piece.count = MIN(work->piece, work->depth - piece.first);
    const region where = work->by_dots
                             ? region_of(placed, piece)
                             : region_of((range){sheet.first * work->depth + piece.first, piece.count}, outputs);
    const row_set matrix = formula_read(work->matrix, self, where, self->memory + work->matrix_at);
    char *vector = formula_read(work->vector, self, region_of(sheet, piece), self->memory + work->vector_at).data;
    if (work->by_dots) {
      work->isa->fibres->sum_of_products(&(operation){partial, {matrix, {vector, 0}}, outputs.count, piece.count, 0});
      call_binary(work->isa->elementwise->calls[FN_ADD], sums.data, sums.data, partial.data, outputs.count);
    } else {
      find_pair(work->isa, FN_MUL,
                FN_ADD)(&(operation){sums, {matrix, {vector, 4}, sums}, piece.count, outputs.count, 1 << 1});
    }
  }
  formula_run(work->epilogue, self, region_of(sheet, outputs), sums.data, 0);
}

static bool differs_by_sheet(const recorder *in, const expression *operand) {
  EACH (load, operand->terms)
    for (int axis = 0; has_view(&load) && axis < operand->space.rank - 2; axis++)
      if (step_along(in, &load.view, axis)) return true;
  return false;
}

bool record_matvec(recorder *in, const stage *product) {
  const shape *space = &product->epilogue.space;
  const int down = space->rank - 2, across = space->rank - 1;
  const bool one_column = size_of(in, space->dims[across]) == 1;
  const expression *matrix = &product->operands.items[!one_column], *vector = &product->operands.items[one_column];
  const int output_axis = one_column ? down : across, depth_axis = one_column ? across : down;
  const int64_t sheets = count_along(in, space, axes_between(0, down)), outputs = size_of(in, space->dims[output_axis]);
  const int64_t depth = size_of(in, matrix->space.dims[depth_axis]);
  const bool one_row = size_of(in, space->dims[down]) == 1 && (sheets == 1 || differs_by_sheet(in, matrix));
  if (product->result_type != STOKER_FLOAT32 || !(one_row || one_column) || depth < LONG_SIDE) return false;

  const axis_list batch = list_axes(axes_between(0, down)), each_output = list_axes(AXIS(output_axis)),
                  each_depth = list_axes(AXIS(depth_axis));
  matvec *work = NEW(in->arena, matvec);
  *work = (matvec){in->isa, .depth = depth};
  work->by_dots = outputs < LONG_SIDE || axes_by_stride(in, matrix, AXIS(down) | AXIS(across)).axes[1] == depth_axis;
  work->matrix = formula_compile(in, matrix, axes_joined(batch, work->by_dots ? each_output : each_depth),
                                 work->by_dots ? each_depth : each_output, LANE_F32);
  work->vector = formula_compile(in, vector, batch, list_axes(AXIS(output_axis)), LANE_F32);
  work->epilogue = formula_compile(in, &product->epilogue, batch, each_output, LANE_F32);
  work->piece = MIN(depth, LONGEST_PIECE);
  work->outputs = partition_by_length(outputs, work->by_dots ? 1 : LONG_SIDE,
                                      work->by_dots ? BLOCK_ELEMENTS / work->piece : LONGEST_PIECE / 2);
  work->outputs = partition_for_threads(in, work->outputs, sheets, 1);
  if (!work->by_dots) work->piece = MIN(BLOCK_ELEMENTS / longest_part(&work->outputs), LONGEST_PIECE);
  work->matrix_at = reserve(in, BLOCK_ELEMENTS, 4);
  work->vector_at = reserve(in, LONGEST_PIECE, 4);
  work->sums_at = reserve(in, 2 * longest_part(&work->outputs), 4);
  add_job(in, run_matvec, work, sheets * work->outputs.parts, 0.2 * (double)sheets * (double)outputs * (double)depth);
  return true;
}
