// Formulas: expressions at known sizes, ready to be interpreted over blocks that fit in the first-level cache.
//
// A formula sees its space as a matrix. Some axes, flattened, are its rows, and the others its columns.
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

typedef struct formula formula;

// `data` is the lane of the elements that the caller will exchange with it: see formula_run.
formula *formula_compile(recorder *in, const expression *expression, axis_list rows, axis_list columns, lane data);
// For an expression that exchanges nothing. It chooses its own rows and columns, and says how many there are.
formula *formula_compile_map(recorder *in, const expression *expression, int64_t *rows, int64_t *columns);
// Roughly, for one element.
double formula_cycles(const formula *formula);

// Rows first, first + row_step, and so on.
typedef struct region {
  range rows, columns;
  int64_t row_step;
} region;

static inline region region_of(range rows, range columns) { return (region){rows, columns, 1}; }

// Runs a formula over a region. `data` holds that region, with `pitch` elements from row to row: an operand writes its
// values there, and an epilogue reads the skeleton's results from there.
void formula_run(const formula *formula, const worker *self, region where, void *data, int64_t pitch);

// Whether a formula only copies rows whose columns are adjacent in memory, to the caller's data or from it. The caller
// may then use such a row where it lies.
bool formula_only_copies(const formula *formula);
void *formula_row_at(const formula *formula, const worker *self, int64_t row, int64_t column);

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
