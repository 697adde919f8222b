// How the scatter kernels see a scatter: as rows of indices, each of which serves several columns of updates.
#pragma once

#include "cuda/codegen/routine.h"

typedef struct scatter_axes {
  coordinate row_axes, axis, column_axes;  // the indices do not vary along the columns
  dim rows, length, columns;
  dim limit;  // of the indices
} scatter_axes;

scatter_axes find_scatter_axes(dim_table *dims, const stage *scatter);
// Defines COLUMNS, COMBINER, Updates, Target and the Epilogue, each walked by row, position and column. Returns their
// width, which is at most `widest`.
int define_updates(writer *w, const scatter_axes *axes, int widest);
