// Batch-reduce products on AMX. Tiles 0 to 3 hold 32 by 32 sums, 4 and 5 their rows of A, and 6 and 7 their columns of
// B.
#include "cpu/kernels/amx.h"
#include "cpu/kernels/brgemm_operands.h"
#include "cpu/kernels/tile.h"

#define DEFINE_PRODUCT(form)                                                                          \
  static void multiply_##form(const brgemm *work) {                                                   \
    TILE_REGISTERS;                                                                                   \
    const int64_t *const offsets = work->offsets, steps = work->steps, pitch = 4 * work->out_pitch;   \
    const int64_t lines = ceil_div(work->ahead_bytes, CACHE_LINE * steps * ceil_div(work->rows, 32)); \
    const char *ahead = work->ahead;                                                                  \
    for (int64_t row = 0; row < work->rows; row += 2 * BRGEMM_ROWS) {                                 \
      const bool tall = work->rows - row > BRGEMM_ROWS;                                               \
      const char *const a = work->a + row * BRGEMM_BYTES, *b = work->b;                               \
      TILE_ZERO(0);                                                                                   \
      TILE_ZERO(1);                                                                                   \
      TILE_ZERO(2);                                                                                   \
      TILE_ZERO(3);                                                                                   \
      for (int64_t step = 0; step < steps; step++, b += 2 * TILE_BYTES) {                             \
        TILE_LOAD(4, a + offsets[step]);                                                              \
        TILE_LOAD(6, b);                                                                              \
        TILE_DOT(form, 0, 4, 6);                                                                      \
        TILE_LOAD(7, b + TILE_BYTES);                                                                 \
        TILE_DOT(form, 1, 4, 7);                                                                      \
        if (tall) {                                                                                   \
          TILE_LOAD(5, a + offsets[step] + TILE_BYTES);                                               \
          TILE_DOT(form, 2, 5, 6);                                                                    \
          TILE_DOT(form, 3, 5, 7);                                                                    \
        }                                                                                             \
        for (int64_t i = 0; i < lines; i++, ahead += CACHE_LINE) __builtin_prefetch(ahead, 0, 2);     \
      }                                                                                               \
      char *const out = (char *)work->out + row * pitch;                                              \
      TILE_STORE(0, out, pitch);                                                                      \
      TILE_STORE(1, out + BRGEMM_BYTES, pitch);                                                       \
      if (!tall) break;                                                                               \
      TILE_STORE(2, out + BRGEMM_ROWS * pitch, pitch);                                                \
      TILE_STORE(3, out + BRGEMM_ROWS * pitch + BRGEMM_BYTES, pitch);                                 \
    }                                                                                                 \
  }

DEFINE_PRODUCT(bf16ps)
DEFINE_PRODUCT(bssd)
DEFINE_PRODUCT(bsud)
DEFINE_PRODUCT(busd)
DEFINE_PRODUCT(buud)

static void multiply(const brgemm *work) {
  if (work->a_type == STOKER_BFLOAT16)
    multiply_bf16ps(work);
  else if (work->a_type == STOKER_INT8)
    (work->b_type == STOKER_INT8 ? multiply_bssd : multiply_bsud)(work);
  else
    (work->b_type == STOKER_INT8 ? multiply_busd : multiply_buud)(work);
}

const brgemm_kernels FOR_THIS_ISA(brgemm) = {.begin = tiles_configure,
                                             .end = tiles_release,
                                             .multiply = multiply,
                                             .round_left = round_left,
                                             .round_right = round_right,
                                             .is_amx = true,
                                             .row_cycles = 2.6};
