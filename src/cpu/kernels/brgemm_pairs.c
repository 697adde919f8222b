// Batch-reduce products of BF16 with AVX-512's dot product of pairs. With STAND_IN that instruction is plain C.
#include "cpu/kernels/brgemm_operands.h"
#include "cpu/kernels/tile.h"

enum { MOST_ROWS = 14, VECTORS = 2, WORDS = BRGEMM_BYTES / 4 };

INLINE vec add_bfloat_products(vec sum, uvec a, uvec b) {
#ifdef STAND_IN
  return sum + (vec)(a & 0xffff0000) * (vec)(b & 0xffff0000) + (vec)(a << 16) * (vec)(b << 16);
#else
  __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
#endif
}

// Where a column starts among the words of a step.
INLINE int64_t column_offset(int64_t column) { return column / WORDS * WORDS * WORDS + column % WORDS; }

INLINE void multiply_tile(const brgemm *work, int64_t row, int64_t column, lookahead *ahead, int rows) {
  vec sums[MOST_ROWS * VECTORS];
  UNROLLED
    for (int i = 0; i < rows * VECTORS; i++) sums[i] = splat(0);
  const uint32_t *b = (const uint32_t *)work->b + column_offset(column);
  const char *const first = work->a + row * BRGEMM_BYTES, *next = ahead->next;
  const int64_t steps = work->steps, stride = ahead->step;
  for (int64_t step = 0; step < steps; step++, b += WORDS * BRGEMM_COLUMNS) {
    const uint32_t *a = (const uint32_t *)(first + work->offsets[step]);
    // Each step fetches the next one's operands: its rows are too short a run for the processor to see them coming.
    const char *coming = first + (step + 1 < steps ? work->offsets[step + 1] : work->offsets[0] + rows * BRGEMM_BYTES);
#pragma GCC unroll 1
    for (int k = 0; k < WORDS; k++) {
      __builtin_prefetch(next += stride, 0, 2);
      __builtin_prefetch(coming + k * BRGEMM_BYTES);
      __builtin_prefetch(b + (BRGEMM_COLUMNS + 2 * k) * WORDS);
      __builtin_prefetch(b + (BRGEMM_COLUMNS + 2 * k + 1) * WORDS);
      const uvec right[VECTORS] = {load_words(b + k * WORDS), load_words(b + k * WORDS + column_offset(LANES))};
      UNROLLED
        for (int i = 0; i < rows * VECTORS; i++)
          sums[i] = add_bfloat_products(sums[i], a[i / VECTORS * WORDS + k] + (uvec){0}, right[i % VECTORS]);
    }
  }
  ahead->next = next;
  const int64_t pitch = work->out_pitch;
  float *out = (float *)work->out + row * pitch + column;
  UNROLLED
    for (int i = 0; i < rows * VECTORS; i++) store(out + i / VECTORS * pitch + i % VECTORS * LANES, sums[i]);
}

#define HEIGHTS(X) X(2) X(4) X(6) X(8) X(10) X(12) X(14)
#define X(rows)                                                                                \
  static void tile_##rows(const brgemm *work, int64_t row, int64_t column, lookahead *ahead) { \
    multiply_tile(work, row, column, ahead, rows);                                             \
  }
HEIGHTS(X)
#undef X
#define X(rows) tile_##rows,
static void (*const tiles[])(const brgemm *, int64_t, int64_t, lookahead *) = {HEIGHTS(X)};
#undef X

// The tiles share the rows evenly, in pairs, since a short one cannot hide the latency of its sums.
static void multiply(const brgemm *work) {
  int64_t left = ceil_div(work->rows, MOST_ROWS);
  lookahead ahead = {work->ahead ? work->ahead : (const char *)work->b,
                     MIN(ceil_div(work->ahead_bytes, left * work->steps * WORDS), CACHE_LINE)};
  for (int64_t row = 0, pairs; left; row += 2 * pairs, left--) {
    pairs = ceil_div(work->rows - row, 2 * left);
    for (int64_t column = 0; column < BRGEMM_COLUMNS; column += VECTORS * LANES)
      tiles[pairs - 1](work, row, column, &ahead);
  }
}

const brgemm_kernels FOR_THIS_ISA(brgemm) = {
    .multiply = multiply, .round_left = round_left, .round_right = round_right, .row_cycles = 17};
