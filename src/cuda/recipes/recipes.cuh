// One kernel for every step of every recipe. It runs once for each load, and the bus is far slower than it is, so it is
// written to be small.
#include "recipe_packers.cuh"

INLINE bool is_in_window(const Params &p, i64 index) { return (u64)index < (u64)p.window; }

INLINE double sum_products(const Params &p, i64 left, i64 right) {
  double sum = 0;
  ROLLED (i64 k = 0; k < p.settings[0]; k++)
    sum += load(p.from[0], left + k * p.settings[1]) * load(p.from[1], right + k * p.settings[2]);
  return sum;
}

// FP32's four operations round the same by way of FP64.
INLINE double compute(const Params &p, const i64 (&from)[JOB_OPERANDS]) {
  if (p.task == TASK_MATMUL) return sum_products(p, from[0], from[1]);
  const double x = load(p.from[0], from[0]);
  if (p.task == TASK_COPY) return x;
  const double y = load(p.from[1], from[1]);
  if (p.task == TASK_ADD) return x + y;
  if (p.task == TASK_SUBTRACT) return x - y;
  if (p.task == TASK_MULTIPLY) return x * y;
  const float quotient = (float)x / (float)y;
  if (p.task == TASK_DIVIDE) return quotient;
  const float zero = load(p.from[2], from[2]);
  if (p.task == TASK_DEQUANTIZE) return ((float)x - zero) * (float)y;
  const float code = rintf(quotient) + zero, least = p.to.type == AS_INT8 ? -128 : 0;
  return code != code ? 0 : fminf(fmaxf(code, least), least + 255);
}

INLINE void map_element(const Params &p, u64 index) {
  i64 to = 0, from[JOB_OPERANDS] = {p.from[0].offset};
  ROLLED (int axis = p.rank - 1; axis >= 0; axis--) {
    const u64 rest = axis ? index / p.sizes[axis] : 0;
    const i64 position = index - rest * p.sizes[axis];
    index = rest;
    to += position * p.to.strides[axis];
    UNROLLED (int k = 0; k < JOB_OPERANDS; k++) from[k] += position * p.from[k].strides[axis];
  }
  if ((p.task == TASK_MATMUL || is_in_window(p, from[0])) && !move_bits(p, to, from[0]))
    store(p.to, to, compute(p, from));
}

// As in graph/arrangement.c.
INLINE float round_to_tf32(float x) {
  const u32 bits = __float_as_uint(x);
  return fabsf(x) < 65504 ? __uint_as_float((bits + 0xfff + (bits >> 13 & 1)) >> 13 << 13) : x;
}

// The setting is the logarithm of the size of the result's elements.
INLINE void arrange_element(const Params &p, u64 index) {
  const job_offsets row = p.rows[index / p.column_count], column = p.columns[index % p.column_count];
  const i64 from = p.from[0].offset + row.from + column.from, byte = (row.to + column.to) << p.settings[0];
  const i64 to = (byte ^ (byte >> 7 & p.swizzle) << 4) >> p.settings[0];
  if (!is_in_window(p, from) || move_bits(p, to, from)) return;
  const double x = load(p.from[0], from);
  store(p.to, to, p.rounds_to_tf32 ? round_to_tf32(x) : x);
}

KERNEL(JOB_THREADS) {
  const i64 index = (i64)blockIdx.x * JOB_THREADS + threadIdx.x;
  if (index >= p.threads) return;
  if (p.task < TASK_CLEAR)
    map_element(p, index);
  else if (p.task == TASK_CLEAR)
    ((uint4 *)p.to.data)[index] = {};
  else if (p.task == TASK_ARRANGE)
    arrange_element(p, index);
  else if (p.task == TASK_FILTER_SCALES)
    find_filter_scale(p, index);
  else if (p.task == TASK_FILTER_CODES)
    encode_window(p, index);
  else if (p.task == TASK_CODE_SUMS)
    sum_codes(p, index);
  else if (p.task == TASK_ROW_PRODUCT)
    multiply_row(p, index);
  else
    norm_column(p, index);
}
