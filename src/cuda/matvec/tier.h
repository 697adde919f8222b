// The sizes of a matrix-vector kernel. matvec.cuh explains the terms.
#pragma once

#include "cuda/codegen/spread.h"
#include "cuda/matvec/weights.h"

enum { SOME_ROWS = 4, MOST_ROWS = 16 };

// The stages of one kernel.
typedef struct layer {
  const stage *norm;  // or NULL
  weighted_product products[2];
  int parts;
} layer;

// How a launch for up to `rows` rows at a time is laid out.
typedef struct tier {
  enum { STAGED, HELD, STREAMED } way;
  spread spread;
  int warps, units, ring, split, batch, sum_sets, blocks_per_sm;
  int64_t tiles, teams, shared_bytes;  // a team is `split` blocks
} tier;

tier plan_matvec_tier(const plan *plan, const layer *fused, int rows);
// Whether the scales, and any zeros, of a thread's blocks lie two to a word.
bool has_paired_blocks(const layer *fused);
