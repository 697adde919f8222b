// Makes the BF16 operands of a batch-reduce product from FP32.
#pragma once

#include "cpu/kernels/vector_bytes.h"

enum { TILE_BYTES = BRGEMM_ROWS * BRGEMM_BYTES, STEP_DEPTH = BRGEMM_BYTES / 2 };

static inline void round_left(char *to, int64_t step_bytes, grid from, int64_t rows, int64_t depth) {
  for (int64_t r = 0; r < rows; r++) {
    const float *row = (const float *)from.data + r * from.row_step;
    for (int64_t k = 0; k < round_up(depth, STEP_DEPTH); k += LANES)
      store_bfloats(to + k / STEP_DEPTH * step_bytes + r * BRGEMM_BYTES + k % STEP_DEPTH * 2,
                    k < depth ? load_up_to(row + k, depth - k) : (vec){0}, LANES);
  }
}

static inline void round_right(char *to, const float *from, int64_t depth) {
  for (int64_t k = 0; k < round_up(depth, STEP_DEPTH); k += 2, from += 2 * BRGEMM_COLUMNS)
    for (int64_t c = 0; c < BRGEMM_COLUMNS; c += LANES) {
      const uvec first = k < depth ? round_to_bfloats(load(from + c)) : (uvec){0};
      const uvec second = k + 1 < depth ? round_to_bfloats(load(from + BRGEMM_COLUMNS + c)) : (uvec){0};
      store_words(to + (k / STEP_DEPTH * 2 + c / 16) * TILE_BYTES + k % STEP_DEPTH / 2 * BRGEMM_BYTES + c % 16 * 4,
                  first | second << 16);
    }
}
