#include "stage/view.h"

#include <string.h>

static dim constant(const view *view, int64_t value) { return dim_constant(view->offset->table, value); }

static void zero_unit_strides(view *view) {
  for (int axis = 0; axis < view->shape.rank; axis++)
    if (dim_is(view->shape.dims[axis], 1)) view->strides[axis] = constant(view, 0);
}

axis_order order_row_major(int rank) { return order_innermost(rank, rank - 1); }

axis_order order_innermost(int rank, int axis) {
  axis_order order = {0};
  for (int i = 0; i < rank; i++) order.axes[i] = i == rank - 1 ? axis : i + (i >= axis);
  return order;
}

view view_laid_out(dim_table *dims, stoker_type type, shape shape, axis_order order, int64_t multiple, dim *count) {
  view result = {.type = type, .shape = shape, .offset = dim_constant(dims, 0)};
  *count = dim_constant(dims, 1);
  for (int i = shape.rank - 1; i >= 0; i--) {
    result.strides[order.axes[i]] = *count;
    *count = dim_mul(*count, shape.dims[order.axes[i]]);
    if (i == shape.rank - 1) *count = dim_times(dim_ceil_over(*count, multiple), multiple);
  }
  zero_unit_strides(&result);
  return result;
}

view view_dense(dim_table *dims, buffer *buffer, stoker_type type, shape shape) {
  dim count;
  view result = view_laid_out(dims, type, shape, order_row_major(shape.rank), 1, &count);
  result.buffer = buffer;
  return result;
}

bool view_equal(const view *a, const view *b) {
  return a->buffer == b->buffer && a->type == b->type && a->offset == b->offset && shape_equal(&a->shape, &b->shape) &&
         !memcmp(a->strides, b->strides, (size_t)a->shape.rank * sizeof(dim));
}

bool view_merges(const view *view, int first, int end, dim *stride) {
  dim expected = NULL;
  *stride = constant(view, 0);
  for (int axis = end - 1; axis >= first; axis--) {
    if (dim_is(view->shape.dims[axis], 1)) continue;
    if (!expected) *stride = view->strides[axis];
    if (expected && view->strides[axis] != expected) return false;
    expected = dim_mul(view->strides[axis], view->shape.dims[axis]);
  }
  return true;
}

bool view_is_dense(const view *view) {
  dim stride;
  return view_merges(view, 0, view->shape.rank, &stride) &&
         (dim_is(stride, 1) || shape_static_count(&view->shape) == 1);
}

bool view_is_aligned(const view *view, int axis, int64_t alignment) {
  const int64_t size = type_size(view->type);
  bool aligned = dim_is_multiple(dim_times(view->offset, size), alignment);
  for (int i = 0; i < view->shape.rank; i++)
    aligned &= i == axis ? dim_is(view->strides[i], 1) || dim_is(view->shape.dims[i], 1)
                         : dim_is_multiple(dim_times(view->strides[i], size), alignment);
  return aligned;
}

// Gives the axes first..end of `to` row-major strides that start from `stride`.
static void spread(view *to, int first, int end, dim stride) {
  for (int axis = end - 1; axis >= first; axis--) {
    to->strides[axis] = stride;
    stride = dim_mul(stride, to->shape.dims[axis]);
  }
}

// From the inside out, each longest run of axes that merge must be matched by new axes with the same product.
bool view_reshape(view *viewed, shape to) {
  dim_table *dims = viewed->offset->table;
  view result = *viewed;
  result.shape = to;
  spread(&result, 0, to.rank, constant(viewed, 0));
  for (int end = viewed->shape.rank, new_end = to.rank; end > 0 && shape_static_count(&to) != 0;) {
    int first = end - 1, new_first = new_end;
    dim stride;
    while (first > 0 && view_merges(viewed, first - 1, end, &stride)) first--;
    view_merges(viewed, first, end, &stride);

    const dim count = shape_product(dims, &viewed->shape, first, end);
    while (new_first > 0 && (!first || shape_product(dims, &to, new_first, new_end) != count)) new_first--;
    if (first && shape_product(dims, &to, new_first, new_end) != count) return false;
    spread(&result, new_first, new_end, stride);
    end = first;
    new_end = new_first;
  }
  zero_unit_strides(&result);
  *viewed = result;
  return true;
}

void view_transpose(view *viewed, const int *permutation) {
  const view old = *viewed;
  for (int axis = 0; axis < old.shape.rank; axis++) {
    viewed->shape.dims[axis] = old.shape.dims[permutation[axis]];
    viewed->strides[axis] = old.strides[permutation[axis]];
  }
}

void view_slice_axis(view *view, int axis, dim start, dim size) {
  view->offset = dim_add(view->offset, dim_mul(start, view->strides[axis]));
  view->shape.dims[axis] = size;
  zero_unit_strides(view);
}

bool view_move(view *view, const node *movement) {
  const shape to = shape_of(result_of(movement));
  if (movement->op == OP_RESHAPE) return view_reshape(view, to);
  if (movement->op == OP_TRANSPOSE) view_transpose(view, movement->as.transpose.permutation);
  for (int axis = 0; axis < to.rank; axis++) {
    if (movement->op == OP_SLICE) {
      view_slice_axis(view, axis, movement->as.slice.start[axis], to.dims[axis]);
      view->strides[axis] = dim_mul(view->strides[axis], movement->as.slice.step[axis]);
    } else if (movement->op == OP_BROADCAST && view->shape.dims[axis] != to.dims[axis]) {
      view->strides[axis] = dim_mul(view->strides[axis], dim_less(constant(view, 1), view->shape.dims[axis]));
    }
  }
  view->shape = to;
  return true;
}

bool view_undo(view *view, const node *movement) {
  if (!is_rearrangement(movement)) return false;
  if (movement->op == OP_RESHAPE) return view_reshape(view, shape_of(input_of(movement, 0)));
  int inverse[MAX_RANK];
  invert_permutation(movement->as.transpose.permutation, view->shape.rank, inverse);
  view_transpose(view, inverse);
  return true;
}

// Bounds the walk along a chain of movements, so that it stays linear.
enum { LONGEST_CHAIN = 16 };

value *movement_root(value *x) {
  for (int length = 0; length < LONGEST_CHAIN && is_restriding(x->producer); length++) x = input_of(x->producer, 0);
  return x;
}

bool view_follow(view *view, const value *root, const value *x) {
  return x == root || (view_follow(view, root, input_of(x->producer, 0)) && view_move(view, x->producer));
}
