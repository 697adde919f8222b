// Shapes: short lists of dimensions, passed by value.
#pragma once

#include "dim/dim.h"

enum { MAX_RANK = 12 };

typedef struct shape {
  int rank;
  dim dims[MAX_RANK];
} shape;

// A set of axes, one bit each.
typedef uint32_t axis_set;
#define AXIS(axis) ((axis_set)1 << (axis))
#define HAS_AXIS(set, axis) (((set) >> (axis)) & 1)

#define SHAPE(...) ((shape){sizeof((dim[]){__VA_ARGS__}) / sizeof(dim), {__VA_ARGS__}})
#define SCALAR_SHAPE ((shape){0})

// These fail where the rank would pass MAX_RANK.
void shape_check_rank(int64_t rank);
shape shape_from_sizes(dim_table *table, const int64_t *sizes, int rank);
shape shape_insert(shape space, int axis, dim size);
static inline shape shape_append(shape space, dim size) { return shape_insert(space, space.rank, size); }

shape shape_remove(shape space, int axis);
// `space` with one dimension replaced.
shape shape_with(shape space, int axis, dim size);

bool shape_equal(const shape *a, const shape *b);
// The product of the dimensions from `first` up to but not including `end`.
dim shape_product(dim_table *table, const shape *shape, int first, int end);
static inline dim shape_count(dim_table *table, const shape *shape) {
  return shape_product(table, shape, 0, shape->rank);
}
// The last `first` before `end` whose product up to there is `size`, or -1.
int shape_split_before(const shape *shape, int end, dim size);
// The number of elements, or -1 where a dimension is dynamic. Fails on overflow.
int64_t shape_static_count(const shape *shape);

// Fills `sizes` and returns their product. Fails on overflow and on a negative size.
int64_t shape_evaluate(const shape *shape, const int64_t *symbols, int64_t *sizes);
const char *shape_format(arena *arena, const shape *shape);
