// Formulas: expressions at known sizes, ready to be interpreted over blocks that fit in the first-level cache.
#pragma once

#include "cpu/axes.h"

typedef struct formula formula;

// `data` is the type of the elements that the caller will exchange with it: see formula_run.
formula *formula_compile_as(recorder *in, const expression *expression, axis_list rows, axis_list columns,
                            stoker_type data);

static inline formula *formula_compile(recorder *in, const expression *expression, axis_list rows, axis_list columns,
                                       lane data) {
  return formula_compile_as(in, expression, rows, columns, lane_type(data));
}

// For an operand that is to be combined with the caller's data, a row after another, when that is run with no pitch.
formula *formula_compile_accumulation(recorder *in, const expression *operand, function fn, axis_list rows,
                                      axis_list columns, stoker_type data);
// Roughly, for one element.
double formula_cycles(const formula *formula);
// Whether it goes down the columns of some memory, and so needs regions of many rows.
bool formula_is_tall(const formula *formula);
// Whether it goes from memory to memory in one step.
bool formula_is_one_pass(const formula *formula);

// Rows first, first + row_step, and so on.
typedef struct region {
  range rows, columns;
  int64_t row_step;
} region;

static inline region region_of(range rows, range columns) { return (region){rows, columns, 1}; }

// Runs a formula over a region. `data` holds that region, with `pitch` elements from row to row: an operand writes its
// values there, and an epilogue reads the skeleton's results from there.
void formula_run(const formula *formula, const worker *self, region where, void *data, int64_t pitch);

// If the formula only copies, and the region lies in memory as rows of adjacent elements, returns those; else no data.
// The caller may then read or write them where they lie.
row_set formula_rows_in_place(const formula *formula, const worker *self, region where);
// An operand's values: where they lie, or else in `spare`, with no gaps.
row_set formula_read(const formula *formula, const worker *self, region where, void *spare);
// Where to put an epilogue's results: in place, or else in `spare`. Then call formula_write with that.
row_set formula_destination(const formula *formula, const worker *self, region where, void *spare);
void formula_write(const formula *formula, const worker *self, region where, row_set results, const void *spare);
