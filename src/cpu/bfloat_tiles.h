// Small products in BF16 of two FP32 operands that are both made at run time, as attention's are.
#pragma once

#include "cpu/formula.h"

// The right operand, rounded to BF16 and laid out as a brgemm takes it.
typedef struct bfloat_tiles {
  const char *data;
  int64_t depth;
} bfloat_tiles;

typedef struct bfloat_multiplier {
  const brgemm_kernels *kernels;
  const int64_t *offsets;
  int64_t chunk_bytes, left_at, strip_at;
} bfloat_multiplier;

// For at most that many rows and that depth.
bfloat_multiplier bfloat_multiplier_for(recorder *in, int64_t rows, int64_t depth);
int64_t bfloat_tiles_bytes(int64_t depth, int64_t columns);
// The region's rows are the depth.
void bfloat_tiles_fill(const bfloat_multiplier *using, const worker *self, const formula *source, region where,
                       char *to);

// out = a times a part of b, which starts at multiples of BRGEMM_COLUMNS both ways. It writes whole tiles: see brgemm.
void bfloat_multiply(const bfloat_multiplier *using, const worker *self, grid a, int64_t rows, bfloat_tiles b,
                     range depth, range columns, grid out);
