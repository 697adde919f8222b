// Softmax, normalisation and reduction of one row.
#include "cpu/kernels/vector_math.h"

// Lanes past the end of the row hold `filler`.
INLINE vec keep(vec x, int64_t count, float filler) {
  return __builtin_expect(count >= LANES, 1) ? x : choose(first_lanes(count), x, splat(filler));
}

enum { CHAINS = 4 };

// Of (x ^ flip) & mask. NaN is passed over, and noted in `unordered` if that is not NULL.
INLINE float find_peak(const float *x, int64_t count, int32_t flip, int32_t mask, ivec *unordered) {
  vec peaks[CHAINS] = {splat(-INFINITY), splat(-INFINITY), splat(-INFINITY), splat(-INFINITY)};
  int64_t i = 0;
  for (; i + CHAINS * LANES <= count; i += CHAINS * LANES) {
    UNROLLED
      for (int chain = 0; chain < CHAINS; chain++) {
        const vec next = (vec)(((ivec)load(x + i + chain * LANES) ^ flip) & mask);
        peaks[chain] = at_least(next, peaks[chain]);
        if (unordered) *unordered |= is_nan(next);
      }
  }
  for (; i < count; i += LANES) {
    const vec next = keep((vec)(((ivec)load_up_to(x + i, count - i) ^ flip) & mask), count - i, -INFINITY);
    peaks[0] = at_least(next, peaks[0]);
    if (unordered) *unordered |= is_nan(next);
  }
  return largest_lane(at_least(at_least(peaks[0], peaks[1]), at_least(peaks[2], peaks[3])));
}

INLINE float largest_of(const float *x, int64_t count) { return find_peak(x, count, 0, -1, NULL); }

static float extreme(const float *x, int64_t count, extremum which) {
  ivec unordered = {0};
  const float peak = which == OF_VALUES      ? find_peak(x, count, 0, -1, &unordered)
                     : which == OF_NEGATIONS ? find_peak(x, count, INT32_MIN, -1, &unordered)
                                             : find_peak(x, count, 0, INT32_MAX, &unordered);
  return lanes_set(unordered) ? NAN : peak;
}

static int64_t find(const float *x, int64_t count, float value) {
  for (int64_t i = 0;; i += LANES) {
    const vec next = load_up_to(x + i, count - i);
    const unsigned found = lanes_set((next == value) | is_nan(next));
    if (found) return i + __builtin_ctz(found);
  }
}

static void take_better(float *best, int32_t *positions, const float *x, int64_t count, int32_t index, bool largest) {
  for (int64_t i = 0; i < count; i += LANES) {
    const vec held = load_up_to(best + i, count - i), next = load_up_to(x + i, count - i);
    const ivec better = ~((largest ? next <= held : next >= held) | is_nan(held));
    store_up_to(best + i, choose(better, next, held), count - i);
    store_up_to((float *)positions + i,
                choose(better, (vec)(index + (ivec){0}), load_up_to((float *)positions + i, count - i)), count - i);
  }
}

// to = (x - centre) * factor + shift
INLINE void rescale(float *to, const float *x, int64_t count, float centre, float factor, float shift) {
  int64_t i = 0;
  for (; i + LANES <= count; i += LANES) store(to + i, (load(x + i) - centre) * factor + shift);
  if (i < count) store_first(to + i, (load_first(x + i, count - i) - centre) * factor + shift, count - i);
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

static void softmax(float *to, const float *x, int64_t count, bool logarithm) {
  if (logarithm) {
    const float peak = largest_of(x, count);
    rescale(to, x, count, peak, 1, -logf(sum_exponentials(NULL, x, count, peak)));
  } else {
    rescale(to, to, count, 0, 1 / exponentiate_into(to, x, count, -INFINITY), 0);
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

static float sum_of(const float *x, int64_t count) { return (float)sum_about(x, count, 0, false); }

static void norm(float *to, const float *x, int64_t count, bool centred, float epsilon) {
  const float mean = centred ? (float)(sum_about(x, count, 0, false) / (double)count) : 0;
  rescale(to, x, count, mean, 1 / sqrtf((float)(sum_about(x, count, mean, true) / (double)count) + epsilon), 0);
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

const row_kernels FOR_THIS_ISA(row) = {.exponentiate = exponentiate,
                                       .scale_and_add = scale_and_add,
                                       .softmax = softmax,
                                       .norm = norm,
                                       .sum = sum_of,
                                       .extreme = extreme,
                                       .find = find,
                                       .take_better = take_better,
                                       .dot_products = dot_products};
