// Formulas: expressions at known sizes, ready to be interpreted over blocks that fit in the first-level cache.
#pragma once

#include "cpu/axes.h"

typedef struct formula formula;

// `data` is the lane of the elements that the caller will exchange with it: see formula_run.
formula *formula_compile(recorder *in, const expression *expression, axis_list rows, axis_list columns, lane data);
// Roughly, for one element.
double formula_cycles(const formula *formula);
// Whether it goes down the columns of some memory, and so needs regions of many rows.
bool formula_is_tall(const formula *formula);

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
