#include "dim/shape.h"

#include <inttypes.h>

#include "base/size.h"

void shape_check_rank(int64_t rank) {
  if (rank > MAX_RANK)
    fail(STOKER_UNSUPPORTED, "Merge some axes with a Reshape.", "a tensor has rank %" PRId64 ", and the limit is %d",
         rank, MAX_RANK);
}

shape shape_from_sizes(dim_table *table, const int64_t *sizes, int rank) {
  shape_check_rank(rank);
  shape result = {.rank = rank};
  for (int i = 0; i < rank; i++) result.dims[i] = dim_constant(table, sizes[i]);
  return result;
}

shape shape_insert(shape space, int axis, dim size) {
  shape_check_rank(space.rank + 1);
  for (int i = space.rank++; i > axis; i--) space.dims[i] = space.dims[i - 1];
  space.dims[axis] = size;
  return space;
}

shape shape_remove(shape space, int axis) {
  for (int i = axis + 1; i < space.rank; i++) space.dims[i - 1] = space.dims[i];
  space.dims[--space.rank] = NULL;
  return space;
}

shape shape_with(shape space, int axis, dim size) {
  space.dims[axis] = size;
  return space;
}

bool shape_equal(const shape *a, const shape *b) {
  return a->rank == b->rank && !memcmp(a->dims, b->dims, (size_t)MAX(a->rank, 0) * sizeof(dim));
}

dim shape_product(dim_table *table, const shape *shape, int first, int end) {
  dim product = dim_constant(table, 1);
  for (int i = first; i < end; i++) product = dim_mul(product, shape->dims[i]);
  return product;
}

int shape_split_before(const shape *shape, int end, dim size) {
  int first = end - 1;
  while (first >= 0 && shape_product(size->table, shape, first, end) != size) first--;
  return first;
}

int64_t shape_static_count(const shape *shape) {
  int64_t count = 1;
  for (int i = 0; i < shape->rank; i++) {
    if (!dim_is_constant(shape->dims[i])) return -1;
    count = size_mul(count, shape->dims[i]->value);
  }
  return count;
}

int64_t shape_evaluate(const shape *shape, const int64_t *symbols, int64_t *sizes) {
  for (int i = 0; i < shape->rank; i++) {
    sizes[i] = dim_evaluate(shape->dims[i], symbols);
    if (sizes[i] < 0)
      fail(STOKER_INVALID_ARGUMENT, "An input is probably too small for this model.",
           "a tensor would have size %" PRId64 " along axis %d", sizes[i], i);
  }
  return size_product(sizes, shape->rank);
}

const char *shape_format(arena *arena, const shape *shape) {
  if (shape->rank < 0) return "[...]";
  text out = {.arena = arena};
  text_add(&out, "[");
  for (int i = 0; i < shape->rank; i++) {
    if (i) text_add(&out, ",");
    if (shape->dims[i])
      dim_print(&out, shape->dims[i]);
    else
      text_add(&out, "?");
  }
  text_add(&out, "]");
  return text_get(&out);
}
