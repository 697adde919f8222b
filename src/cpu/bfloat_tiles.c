#include "cpu/bfloat_tiles.h"

enum { STEP_DEPTH = BRGEMM_BYTES / 2, STEP_BYTES = BRGEMM_COLUMNS * BRGEMM_BYTES, PIECE_DEPTH = 4 * STEP_DEPTH };

bfloat_multiplier bfloat_multiplier_for(recorder *in, int64_t rows, int64_t depth) {
  const int64_t steps = ceil_div(depth, STEP_DEPTH), chunk_bytes = (round_up(rows, BRGEMM_ROWS) + 1) * BRGEMM_BYTES;
  int64_t *offsets = NEW_ARRAY(in->arena, int64_t, steps);
  for (int64_t step = 0; step < steps; step++) offsets[step] = step * chunk_bytes;
  const int64_t left_at = reserve(in, steps, chunk_bytes);
  return (bfloat_multiplier){in->isa->brgemm, offsets, chunk_bytes, left_at,
                             reserve(in, PIECE_DEPTH * BRGEMM_COLUMNS, sizeof(float))};
}

int64_t bfloat_tiles_bytes(int64_t depth, int64_t columns) {
  return size_mul(ceil_div(depth, STEP_DEPTH) * STEP_BYTES, ceil_div(columns, BRGEMM_COLUMNS));
}

void bfloat_tiles_fill(const bfloat_multiplier *using, const worker *self, const formula *source, region where,
                       char *to) {
  float *strip = (float *)(self->memory + using->strip_at);
  for (int64_t c = 0; c < where.columns.count; c += BRGEMM_COLUMNS)
    for (int64_t k = 0; k < where.rows.count; k += PIECE_DEPTH) {
      const range depth = {where.rows.first + k, MIN(where.rows.count - k, PIECE_DEPTH)};
      const range columns = {where.columns.first + c, MIN(where.columns.count - c, BRGEMM_COLUMNS)};
      formula_run(source, self, region_of(depth, columns), strip, BRGEMM_COLUMNS);
      using->kernels->round_right(to, strip, depth.count);
      to += bfloat_tiles_bytes(depth.count, BRGEMM_COLUMNS);
    }
}

void bfloat_multiply(const bfloat_multiplier *using, const worker *self, grid a, int64_t rows, bfloat_tiles b,
                     range depth, range columns, grid out) {
  char *left = self->memory + using->left_at;
  using->kernels->round_left(left, using->chunk_bytes, a, rows, depth.count);
  brgemm work = {.a_type = STOKER_BFLOAT16,
                 .rows = rows,
                 .steps = ceil_div(depth.count, STEP_DEPTH),
                 .a = left,
                 .offsets = using->offsets,
                 .out_pitch = out.row_step};
  for (int64_t c = 0; c < columns.count; c += BRGEMM_COLUMNS) {
    work.b = b.data + bfloat_tiles_bytes(b.depth, columns.first + c) + depth.first / STEP_DEPTH * STEP_BYTES;
    work.out = (float *)out.data + c;
    using->kernels->multiply(&work);
  }
}
