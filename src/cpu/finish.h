// The epilogues of products and convolutions. The common ones, which are a bias, a residual and an activation, are done
// in registers. Any other is run apart, on a block of results while that is in cache: as a chain, or else as a formula.
#pragma once

#include "cpu/chain.h"

typedef struct finish {
  lane lane;
  matrix bias, residual, out;
  activation activation;
  bool apart;  // those say nothing, and one of these is set:
  const chain *chain;
  const formula *formula;
} finish;

finish finish_of(recorder *in, const stage *stage, axis_list rows, int column_axis);
// For a kernel that has no outlet.
finish finish_apart(recorder *in, const stage *stage, axis_list rows, int column_axis);

// Where a kernel puts a region. That is `block`, with `pitch` elements from row to row, if the epilogue runs apart.
outlet finish_outlet(const finish *finish, const worker *self, region where, void *block, int64_t pitch);
// Call it once the kernel has done so.
void finish_region(const finish *finish, const worker *self, region where, void *block, int64_t pitch);
