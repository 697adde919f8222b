// Softmax and normalisation of one row that is in cache.
#include "cpu/kernels/vector_math.h"

// Lanes past the end of the row hold `filler`.
INLINE vec keep(vec x, int64_t count, float filler) {
  return __builtin_expect(count >= LANES, 1) ? x : choose(first_lanes(count), x, splat(filler));
}

INLINE float find_peak(const float *x, int64_t count) {
  vec peak = splat(-INFINITY);
  for (int64_t i = 0; i < count; i += LANES)
    peak = at_least(keep(load_up_to(x + i, count - i), count - i, -INFINITY), peak);
  return largest_lane(peak);
}

// x = (x - centre) * factor + shift
INLINE void rescale(float *x, int64_t count, float centre, float factor, float shift) {
  for (int64_t i = 0; i < count; i += LANES)
    store_up_to(x + i, (load_up_to(x + i, count - i) - centre) * factor + shift, count - i);
}

INLINE float sum_exponentials(float *x, int64_t count, float peak, bool stores) {
  vec sum = {0};
  for (int64_t i = 0; i < count; i += LANES) {
    const vec power = keep(exp_of_negative(load_up_to(x + i, count - i) - peak), count - i, 0);
    if (stores) store_up_to(x + i, power, count - i);
    sum += power;
  }
  return sum_of_lanes(sum);
}

static float exponentiate(float *x, int64_t count, float extra) {
  const float peak = fmaxf(find_peak(x, count), extra);
  if (peak != -INFINITY) return sum_exponentials(x, count, peak, true) + (extra == -INFINITY ? 0 : expf(extra - peak));
  float sum = 0;
  for (int64_t i = 0; i < count; i++) sum += x[i] = expf(x[i]);
  return sum;
}

static void softmax(float *x, int64_t count, bool logarithm) {
  if (logarithm) {
    const float peak = find_peak(x, count);
    rescale(x, count, peak, 1, -logf(sum_exponentials(x, count, peak, false)));
  } else {
    rescale(x, count, 0, 1 / exponentiate(x, count, -INFINITY), 0);
  }
}

// The mean of x - centre, or of its square. Pieces are added in double, so that long rows lose nothing.
INLINE float mean_about(const float *x, int64_t count, float centre, bool squares) {
  enum { PIECE = 2048, CHAINS = 4 };
  double total = 0;
  for (int64_t i = 0; i < count;) {
    const int64_t end = MIN(i + PIECE, count);
    vec sums[CHAINS] = {0};
    for (; i + CHAINS * LANES <= end; i += CHAINS * LANES) {
      UNROLLED
        for (int chain = 0; chain < CHAINS; chain++) {
          const vec offset = load(x + i + chain * LANES) - centre;
          sums[chain] += squares ? offset * offset : offset;
        }
    }
    for (; i < end; i += LANES) {
      const vec offset = keep(load_up_to(x + i, end - i) - centre, end - i, 0);
      sums[0] += squares ? offset * offset : offset;
    }
    total += sum_of_lanes(sums[0] + sums[1] + (sums[2] + sums[3]));
  }
  return (float)(total / (double)count);
}

static void norm(float *x, int64_t count, bool centred, float epsilon) {
  const float mean = centred ? mean_about(x, count, 0, false) : 0;
  rescale(x, count, mean, 1 / sqrtf(mean_about(x, count, mean, true) + epsilon), 0);
}

static void scale_and_add(float *x, const float *addend, int64_t count, float factor) {
  for (int64_t i = 0; i < count; i += LANES) {
    const vec scaled = load_up_to(x + i, count - i) * factor;
    store_up_to(x + i, addend ? scaled + load_up_to(addend + i, count - i) : scaled, count - i);
  }
}

static void dot_products(grid out, grid a, grid b, int64_t rows, int64_t columns, int64_t depth) {
  enum { AHEAD = 16, LINE = 16 };
  for (int64_t c = 0; c < columns; c++) {
    const float *y = (const float *)b.data + c * b.row_step;
    for (int64_t d = 0; d < depth; d += LINE) __builtin_prefetch(y + MIN(AHEAD, columns - 1 - c) * b.row_step + d);
    for (int64_t r = 0; r < rows; r++) {
      const float *x = (const float *)a.data + r * a.row_step;
      vec sum = {0};
      int64_t d = 0;
      for (; d + LANES <= depth; d += LANES) sum += load(x + d) * load(y + d);
      if (d < depth) sum += load_first(x + d, depth - d) * load_first(y + d, depth - d);
      ((float *)out.data)[r * out.row_step + c] = sum_of_lanes(sum);
    }
  }
}

const row_kernels FOR_THIS_ISA(row) = {exponentiate, scale_and_add, softmax, norm, dot_products};
