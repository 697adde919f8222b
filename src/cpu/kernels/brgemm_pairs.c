// Batch-reduce products of BF16 with AVX-512's dot product of pairs. With STAND_IN that instruction is plain C.
#include "cpu/kernels/tile.h"
#include "cpu/kernels/vector_bytes.h"

enum { ROWS = 8, VECTORS = 2, WORDS = BRGEMM_BYTES / 4 };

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

static void multiply_tile(const brgemm *work, int64_t row, int64_t column, lookahead *ahead) {
  vec sums[ROWS * VECTORS] = {0};
  const uint32_t *b = (const uint32_t *)work->b + column_offset(column);
  const char *next = ahead->next;
  for (int64_t step = 0; step < work->steps; step++, b += WORDS * BRGEMM_COLUMNS) {
    const uint32_t *a = (const uint32_t *)(work->a + work->offsets[step]) + row * WORDS;
    for (int k = 0; k < WORDS; k++) {
      __builtin_prefetch(next += ahead->step, 0, 2);
      const uvec right[VECTORS] = {load_words(b + k * WORDS), load_words(b + k * WORDS + column_offset(LANES))};
      UNROLLED
        for (int i = 0; i < ROWS * VECTORS; i++)
          sums[i] = add_bfloat_products(sums[i], a[i / VECTORS * WORDS + k] + (uvec){0}, right[i % VECTORS]);
    }
  }
  ahead->next = next;
  float *out = (float *)work->out + row * work->out_pitch + column;
  UNROLLED
    for (int i = 0; i < ROWS * VECTORS; i++) store(out + i / VECTORS * work->out_pitch + i % VECTORS * LANES, sums[i]);
}

static void multiply(const brgemm *work) {
  const int64_t prefetches = ceil_div(work->rows, ROWS) * work->steps * WORDS;
  lookahead ahead = {work->ahead, MIN(ceil_div(work->ahead_bytes, prefetches), CACHE_LINE)};
  for (int64_t row = 0; row < work->rows; row += ROWS)
    for (int64_t column = 0; column < BRGEMM_COLUMNS; column += VECTORS * LANES)
      multiply_tile(work, row, column, &ahead);
}

const brgemm_kernels FOR_THIS_ISA(brgemm) = {.multiply = multiply, .row_cycles = 20};
