// Seeing a tensor as a matrix: some of its axes, flattened, are the rows, and the others the columns.
#pragma once

#include "cpu/job.h"

// Axes from the outermost to the innermost.
typedef struct axis_list {
  int count, axes[MAX_RANK];
} axis_list;

static inline axis_set axes_between(int first, int end) { return AXIS(end) - AXIS(first); }
axis_list list_axes(axis_set axes);
axis_list axes_joined(axis_list outer, axis_list inner);
// As they lie in memory, for the expression's first store or else its largest load.
axis_list axes_by_stride(const recorder *in, const expression *expression, axis_set axes);

int64_t count_listed(const recorder *in, const shape *space, const axis_list *axes);
// 0 along an axis of size 1.
int64_t step_along(const recorder *in, const view *view, int axis);
// Whether `outer` goes on where `inner` ends, in every view.
bool axis_continues(const recorder *in, const expression *expression, int outer, int inner);
// The rows and columns with which a formula runs a map fastest.
void choose_map_axes(const recorder *in, const expression *expression, axis_list *rows, axis_list *columns);

// Memory that a kernel reads or writes by itself. It is named by its buffer, because slots move between launches.
typedef struct matrix {
  const buffer *buffer;  // NULL for no matrix
  int64_t offset, pitch;
} matrix;

// No matrix unless the view holds `element` lanes, its columns are adjacent, and its rows are evenly spaced.
matrix view_as_matrix(const recorder *in, const view *view, lane element, axis_list rows, int column_axis);

// Likewise for elements of any type, which its offset and pitch then count.
matrix view_as_own_matrix(const recorder *in, const view *view, axis_list rows, int column_axis);
// Likewise for its first column alone.
matrix view_as_column(const recorder *in, const view *view, axis_list rows);

// Whether its layout makes it one at any sizes, with the other axes in order as its rows.
bool view_is_matrix(const view *view, int column_axis);

// These two give NULL for no matrix.
static inline void *element_at(const matrix *matrix, const worker *self, int64_t size, int64_t row, int64_t column) {
  return matrix->buffer
             ? (char *)self->addresses[matrix->buffer->id] + (matrix->offset + row * matrix->pitch + column) * size
             : NULL;
}

static inline void *matrix_at(const matrix *matrix, const worker *self, lane element, int64_t row, int64_t column) {
  return element_at(matrix, self, lane_size(element), row, column);
}
