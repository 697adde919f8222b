// The epilogues of products and convolutions. The common ones, which are a bias, a residual and an activation, are done
// in registers. Any other is a formula, run on a block of results while that is in cache.
#pragma once

#include "cpu/formula.h"

typedef struct finish {
  lane lane;
  const formula *formula;  // NULL if the rest says it all
  matrix bias, residual, out;
  activation activation;
} finish;

finish finish_of(recorder *in, const stage *of, axis_list rows, int column_axis);

// Where a kernel puts a region. That is `block`, with `pitch` elements from row to row, if there is a formula to run.
outlet finish_outlet(const finish *of, const worker *self, region where, void *block, int64_t pitch);
// Call it once the kernel has done so.
void finish_region(const finish *of, const worker *self, region where, void *block, int64_t pitch);
