// The general product with packed weights: an item dequantizes a few columns, and takes a few rows through them.
#include "cpu/finish.h"
#include "cpu/routine.h"
#include "graph/packed.h"

enum { ROWS = 32, COLUMNS = 16, SUMS = 8 };

typedef struct packed_job {
  code_format format;
  partition rows, columns;
  int64_t depth;
  const formula *operands[PACKED_ZEROS + 1];  // the last may be NULL
  int64_t widths[PACKED_ZEROS + 1], offsets[PACKED_ZEROS + 1];
  lane zero_lane;
  finish finish;
  int64_t weights_at, sums_at;
} packed_job;

static void *fetch(const packed_job *job, const worker *self, int operand, range rows) {
  void *to = self->memory + job->offsets[operand];
  formula_run(job->operands[operand], self, region_of(rows, (range){0, job->widths[operand]}), to,
              job->widths[operand]);
  return to;
}

static void dequantize_column(const packed_job *job, const worker *self, int64_t column, float *to) {
  const range one = {column, 1};
  const uint32_t *bytes = fetch(job, self, PACKED_CODES, one);
  const float *scales = fetch(job, self, PACKED_SCALES, one);
  const void *zeros = job->operands[PACKED_ZEROS] ? fetch(job, self, PACKED_ZEROS, one) : NULL;
  for (int64_t block = 0, k = 0; k < job->depth; block++) {
    const float zero = !zeros                       ? (float)default_zero(&job->format)
                       : job->zero_lane == LANE_F32 ? ((const float *)zeros)[block]
                                                    : (float)((const int32_t *)zeros)[block];
    for (int i = 0; i < job->format.block; i++, k++) {
      const int64_t position = code_position(&job->format, k);
      to[k] = (code_level(&job->format, bytes[position / 8], position) - zero) * scales[block];
    }
  }
}

static float dot(const float *a, const float *b, int64_t count) {
  float sums[SUMS] = {0}, total = 0;
  int64_t k = 0;
  for (; k + SUMS <= count; k += SUMS)
    for (int i = 0; i < SUMS; i++) sums[i] += a[k + i] * b[k + i];
  for (; k < count; k++) total += a[k] * b[k];
  for (int i = 0; i < SUMS; i++) total += sums[i];
  return total;
}

static void run_packed(const void *state, worker *self, int64_t item) {
  const packed_job *job = state;
  const int64_t band = item / job->columns.parts;
  const region where = region_of(part_of(&job->rows, band), part_of(&job->columns, item % job->columns.parts));
  if (self->held != band) fetch(job, self, PACKED_X, where.rows);
  self->held = band;
  const float *x = (const float *)(self->memory + job->offsets[PACKED_X]);
  float *weights = (float *)(self->memory + job->weights_at), *sums = (float *)(self->memory + job->sums_at);
  for (int64_t c = 0; c < where.columns.count; c++) {
    dequantize_column(job, self, where.columns.first + c, weights);
    for (int64_t r = 0; r < where.rows.count; r++) sums[r * COLUMNS + c] = dot(x + r * job->depth, weights, job->depth);
  }
  finish_region(&job->finish, self, where, sums, COLUMNS);
}

void record_packed_general(recorder *in, const kernel *chosen, stage *const *stages) {
  (void)chosen;
  const stage *work = stages[0];
  packed_job *job = NEW(in->arena, packed_job);
  *job = (packed_job){.format = work->as.packed,
                      .rows = partition_by_length(size_of(in, work->epilogue.space.dims[0]), 1, ROWS),
                      .columns = partition_by_length(size_of(in, work->epilogue.space.dims[1]), 1, COLUMNS),
                      .depth = size_of(in, work->operands.items->space.dims[1]),
                      .zero_lane = operand_lane(work, work->operands.count - 1),
                      .finish = finish_apart(in, work, list_axes(AXIS(0)), 1)};
  for (int i = 0; i < work->operands.count; i++) {
    const expression *operand = &work->operands.items[i];
    job->operands[i] = formula_compile(in, operand, list_axes(AXIS(0)), list_axes(AXIS(1)), operand_lane(work, i));
    job->widths[i] = size_of(in, operand->space.dims[1]);
    job->offsets[i] = reserve(in, job->widths[i] * (i == PACKED_X ? ROWS : 1), lane_size(operand_lane(work, i)));
  }
  job->weights_at = reserve(in, job->depth, sizeof(float));
  job->sums_at = reserve(in, (int64_t)ROWS * COLUMNS, sizeof(float));
  add_job(in, run_packed, job, job->rows.parts * job->columns.parts,
          (double)job->depth * (double)job->columns.total * (2 + (double)job->rows.total / 4));
}
