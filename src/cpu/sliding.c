#include "cpu/sliding.h"

sliding sliding_of(const recorder *in, const stage *stage) {
  const window *source = stage->op == OP_CONV ? &stage->as.conv.window : &stage->as.pool.window;
  sliding result = {.rank = source->rank,
                    .transposed = stage->op == OP_CONV && stage->as.conv.transposed,
                    .images = size_of(in, stage->epilogue.space.dims[0]),
                    .taps = size_product(source->size, source->rank)};
  for (int i = 0; i < source->rank; i++) {
    result.input[i] = size_of(in, stage->operands.items->space.dims[2 + i]);
    result.output[i] = size_of(in, stage->epilogue.space.dims[2 + i]);
    result.size[i] = source->size[i];
    result.stride[i] = source->stride[i];
    result.dilation[i] = source->dilation[i];
    result.before[i] = size_of(in, source->before[i]);
  }
  if (!result.rank) {
    result.rank = 1;
    result.input[0] = result.output[0] = result.size[0] = result.stride[0] = result.dilation[0] = 1;
  }
  result.lines = result.images * size_product(result.output, result.rank - 1);
  result.width = result.output[result.rank - 1];
  return result;
}

// The input position under a tap, which may be outside the input; false if it falls between two.
static bool under_tap(const sliding *sliding, int axis, int64_t position, int64_t tap, int64_t *found) {
  const int64_t shift = tap * sliding->dilation[axis] - sliding->before[axis];
  *found = sliding->transposed ? (position - shift) / sliding->stride[axis] : position * sliding->stride[axis] + shift;
  return !sliding->transposed || *found * sliding->stride[axis] == position - shift;
}

reach sliding_reach(const sliding *sliding, int64_t line, int64_t x, int64_t count, int64_t tap) {
  const int last = sliding->rank - 1;
  const int64_t step = sliding->transposed ? 1 : sliding->stride[last];
  const reach nothing = {.row_step = step};
  int64_t start, row = 0, rows_within = sliding->input[last];
  if (!under_tap(sliding, last, x, tap % sliding->size[last], &start)) return nothing;
  tap /= sliding->size[last];
  for (int axis = last - 1; axis >= 0; axis--) {
    int64_t found;
    if (!under_tap(sliding, axis, line % sliding->output[axis], tap % sliding->size[axis], &found)) return nothing;
    if (found < 0 || found >= sliding->input[axis]) return nothing;
    row += found * rows_within;
    rows_within *= sliding->input[axis];
    line /= sliding->output[axis], tap /= sliding->size[axis];
  }
  const int64_t first = start < 0 ? ceil_div(-start, step) : 0;
  const int64_t end =
      start + (count - 1) * step < sliding->input[last] ? count : ceil_div(sliding->input[last] - start, step);
  return first < end ? (reach){{first, end - first}, line * rows_within + row + start + first * step, step} : nothing;
}

bool is_dense_image(const expression *operand) {
  const view *loaded = plain_load(operand);
  return loaded && loaded->type == STOKER_FLOAT32 && view_is_matrix(loaded, 1);
}

bool is_byte_image(const expression *operand) {
  const view *loaded = plain_load(operand);
  return loaded && is_byte(loaded->type) && view_is_matrix(loaded, 1);
}
