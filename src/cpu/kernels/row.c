// Softmax and normalisation of one row.
#include <float.h>

#include "cpu/kernels/vector_math.h"

enum { CHAINS = 4 };

// NaN is passed over.
INLINE float largest_of(const float *x, int64_t count) {
  vec peaks[CHAINS] = {splat(-INFINITY), splat(-INFINITY), splat(-INFINITY), splat(-INFINITY)};
  int64_t i = 0;
  for (; i + CHAINS * LANES <= count; i += CHAINS * LANES) {
    UNROLLED
      for (int chain = 0; chain < CHAINS; chain++) peaks[chain] = at_least(load(x + i + chain * LANES), peaks[chain]);
  }
  for (; i < count; i += LANES) peaks[0] = at_least(keep(load_up_to(x + i, count - i), count - i, -INFINITY), peaks[0]);
  return largest_lane(at_least(at_least(peaks[0], peaks[1]), at_least(peaks[2], peaks[3])));
}

// to = (x - centre) * factor + shift. Meanwhile it fetches as much from `ahead`, where the next row tends to be.
INLINE void rescale(float *to, const float *x, int64_t count, float centre, float factor, float shift,
                    const float *ahead) {
  int64_t i = 0;
  for (; i + 2 * LANES <= count; i += 2 * LANES) {
    for (int line = 0; line < 2 * LANES; line += 16) __builtin_prefetch(ahead + i + line);
    const vec low = load(x + i), high = load(x + i + LANES);
    store(to + i, (low - centre) * factor + shift), store(to + i + LANES, (high - centre) * factor + shift);
  }
  for (; i < count; i += LANES)
    store_up_to(to + i, (load_up_to(x + i, count - i) - centre) * factor + shift, count - i);
}

// Also stores them, unless `to` is NULL. Several vectors go abreast, since each takes a long chain of operations.
INLINE float sum_exponentials(float *to, const float *x, int64_t count, float peak) {
  vec sum = {0};
  int64_t i = 0;
  for (; i + CHAINS * LANES <= count; i += CHAINS * LANES) {
    vec powers[CHAINS];
    UNROLLED
      for (int chain = 0; chain < CHAINS; chain++) powers[chain] = exp_of_negative(load(x + i + chain * LANES) - peak);
    UNROLLED
      for (int chain = 0; chain < CHAINS; chain++)
        if (to) store(to + i + chain * LANES, powers[chain]);
    sum += powers[0] + powers[1] + (powers[2] + powers[3]);
  }
  for (; i < count; i += LANES) {
    const vec power = keep(exp_of_negative(load_up_to(x + i, count - i) - peak), count - i, 0);
    if (to) store_up_to(to + i, power, count - i);
    sum += power;
  }
  return sum_of_lanes(sum);
}

static float exponentiate_into(float *to, const float *x, int64_t count, float extra) {
  const float peak = fmaxf(largest_of(x, count), extra);
  if (peak != -INFINITY) return sum_exponentials(to, x, count, peak) + (extra == -INFINITY ? 0 : expf(extra - peak));
  float sum = 0;
  for (int64_t i = 0; i < count; i++) sum += to[i] = expf(x[i]);
  return sum;
}

static float exponentiate(float *x, int64_t count, float extra) { return exponentiate_into(x, x, count, extra); }

// In a short row each step waits for the one before, so several rows go abreast.
INLINE void exponentiate_abreast(row_set x, row_set addends, int rows, int64_t count, float factor, float *totals) {
  vec peaks[CHAINS], sums[CHAINS] = {0};
  UNROLLED
    for (int r = 0; r < rows; r++) peaks[r] = splat(-FLT_MAX);  // finite, so that a row of -infinity gives zeros
  for (int64_t i = 0; i < count; i += LANES) {
    UNROLLED
      for (int r = 0; r < rows; r++) {
        float *row = row_of(x, r);
        vec scaled = load_up_to(row + i, count - i) * factor;
        if (addends.data) scaled += load_up_to((const float *)row_of(addends, r) + i, count - i);
        store_up_to(row + i, scaled, count - i);
        peaks[r] = at_least(keep(scaled, count - i, -INFINITY), peaks[r]);
      }
  }
  UNROLLED
    for (int r = 0; r < rows; r++) peaks[r] = splat(largest_lane(peaks[r]));
  for (int64_t i = 0; i < count; i += LANES) {
    vec powers[CHAINS];
    UNROLLED
      for (int r = 0; r < rows; r++) powers[r] = load_up_to((const float *)row_of(x, r) + i, count - i);
    UNROLLED
      for (int r = 0; r < rows; r++) powers[r] = exp_of_negative(powers[r] - peaks[r]);
    UNROLLED
      for (int r = 0; r < rows; r++) {
        store_up_to((float *)row_of(x, r) + i, powers[r], count - i);
        sums[r] += keep(powers[r], count - i, 0);
      }
  }
  UNROLLED
    for (int r = 0; r < rows; r++) totals[r] = sum_of_lanes(sums[r]);
}

static void exponentiate_rows(row_set x, row_set addends, int64_t rows, int64_t count, float factor, float *sums) {
  for (int64_t r = 0; r < rows; r += rows - r < CHAINS ? 1 : CHAINS) {
    const row_set own = {row_of(x, r), x.row_bytes},
                  added = {addends.data ? row_of(addends, r) : NULL, addends.row_bytes};
    if (rows - r < CHAINS)
      exponentiate_abreast(own, added, 1, count, factor, sums + r);
    else
      exponentiate_abreast(own, added, CHAINS, count, factor, sums + r);
  }
}

static void softmax(float *to, const float *x, int64_t count, bool logarithm) {
  if (logarithm) {
    const float peak = largest_of(x, count);
    rescale(to, x, count, peak, 1, -logf(sum_exponentials(NULL, x, count, peak)), x + count);
  } else {
    rescale(to, to, count, 0, 1 / exponentiate_into(to, x, count, -INFINITY), 0, x + count);
  }
}

static void softmax_columns(float *x, int64_t pitch, int64_t rows, int64_t columns, bool logarithm) {
  for (float *top = x; top < x + columns; top += LANES) {
    vec peak = splat(-INFINITY), sum = {0};
    for (int64_t r = 0; r < rows; r++) peak = at_least(load(top + r * pitch), peak);
    for (int64_t r = 0; r < rows; r++) {
      const vec shifted = load(top + r * pitch) - peak, power = exp_of_negative(shifted);
      store(top + r * pitch, logarithm ? shifted : power);
      sum += power;
    }
    const vec factor = logarithm ? splat(1) : 1 / sum, shift = logarithm ? -vec_log(sum) : (vec){0};
    for (int64_t r = 0; r < rows; r++) store(top + r * pitch, load(top + r * pitch) * factor + shift);
  }
}

// The sum of x - centre, or of its square. Pieces are added in double, so that long rows lose nothing.
INLINE double sum_about(const float *x, int64_t count, float centre, bool squares) {
  enum { PIECE = 2048 };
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
  return total;
}

static void norm(float *to, const float *x, int64_t count, bool centred, float epsilon) {
  const float mean = centred ? (float)(sum_about(x, count, 0, false) / (double)count) : 0;
  rescale(to, x, count, mean, 1 / sqrtf((float)(sum_about(x, count, mean, true) / (double)count) + epsilon), 0,
          x + count);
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

static void multiply_small(row_set out, row_set a, row_set b, int64_t count, int64_t rows, int64_t depth,
                           int64_t columns) {
  for (int64_t c = 0; c < columns; c += LANES)
    for (int64_t i = 0, width = MIN(columns - c, LANES); i < count; i++) {
      const float *x = row_of(a, i), *y = (const float *)row_of(b, i) + c;
      for (int64_t r = 0; r < rows; r++, x += depth) {
        vec sum = {0};
        for (int64_t d = 0; d < depth; d++) sum += x[d] * load_up_to(y + d * columns, width);
        store_up_to((float *)row_of(out, i) + r * columns + c, sum, width);
      }
    }
}

const row_kernels FOR_THIS_ISA(row) = {.exponentiate = exponentiate,
                                       .exponentiate_rows = exponentiate_rows,
                                       .scale_and_add = scale_and_add,
                                       .softmax = softmax,
                                       .norm = norm,
                                       .softmax_columns = softmax_columns,
                                       .dot_products = dot_products,
                                       .multiply_small = multiply_small};
