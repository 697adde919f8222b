// Folds, scans and searches along rows.
#include <math.h>

#include "cpu/kernels/vector.h"

// ---- FP32 ----

typedef enum folding {
  SUM,
  PRODUCT,
  SMALLEST,
  LARGEST,
  LARGEST_MAGNITUDE,
  SUM_OF_PRODUCTS,
  SUM_OF_SQUARED_DIFFERENCES
} folding;

enum { CHAINS = 4 };

INLINE bool seeks_extreme(folding how) { return how >= SMALLEST && how <= LARGEST_MAGNITUDE; }

INLINE float identity_of(folding how) {
  return how == PRODUCT ? 1 : how == SMALLEST ? INFINITY : how == LARGEST ? -INFINITY : 0;
}

// An extreme passes over NaN.
INLINE vec combine(folding how, vec total, vec x) {
  if (seeks_extreme(how)) return how == SMALLEST ? at_most(x, total) : at_least(x, total);
  return how == PRODUCT ? total * x : total + x;
}

INLINE vec take_vector(folding how, const float *a, const float *b, int64_t count) {
  const vec x = load_up_to(a, count), y = how >= SUM_OF_PRODUCTS ? load_up_to(b, count) : x;
  if (how >= SUM_OF_PRODUCTS) return how == SUM_OF_PRODUCTS ? x * y : (x - y) * (x - y);
  return how == LARGEST_MAGNITUDE ? magnitude(x) : how == SUM ? x : keep(x, count, identity_of(how));
}

INLINE float fold_row(folding how, const float *a, const float *b, int64_t count) {
  const vec none = splat(identity_of(how));
  vec totals[CHAINS] = {none, none, none, none};
  ivec unordered = {0};
  for (; count >= CHAINS * LANES; count -= CHAINS * LANES, a += CHAINS * LANES, b += CHAINS * LANES) {
    UNROLLED
      for (int i = 0; i < CHAINS; i += 2) {
        const vec low = take_vector(how, a + i * LANES, b + i * LANES, LANES);
        const vec high = take_vector(how, a + (i + 1) * LANES, b + (i + 1) * LANES, LANES);
        totals[i] = combine(how, totals[i], low), totals[i + 1] = combine(how, totals[i + 1], high);
        unordered |= either_is_nan(low, high);
      }
  }
  UNROLLED
    for (int i = 0; i < CHAINS; i++) {
      if (i * LANES >= count) break;
      const vec next = take_vector(how, a + i * LANES, b + i * LANES, count - i * LANES);
      totals[i] = combine(how, totals[i], next), unordered |= is_nan(next);
    }
  vec total = combine(how, combine(how, totals[0], totals[1]), combine(how, totals[2], totals[3]));
  UNROLLED
    for (int half = LANES / 2; half; half /= 2) total = combine(how, total, permute(total, lane_indices() ^ half));
  return seeks_extreme(how) && lanes_set(unordered) ? NAN : total[0];
}

#define X(how)                                                                                              \
  static void fold_##how(const operation *given) {                                                          \
    const operation work = *given;                                                                          \
    for (int64_t r = 0; r < work.rows; r++)                                                                 \
      ((float *)work.out.data)[r] =                                                                         \
          fold_row(how, row_of(work.in[0], r), row_of(work.in[(how) >= SUM_OF_PRODUCTS], r), work.columns); \
  }
X(SUM)
X(PRODUCT)
X(SMALLEST)
X(LARGEST)
X(LARGEST_MAGNITUDE)
X(SUM_OF_PRODUCTS)
X(SUM_OF_SQUARED_DIFFERENCES)
#undef X

static int64_t find_float32(const void *elements, int64_t count, const void *value) {
  const float *x = elements, sought = *(const float *)value;
  for (int64_t i = 0;; i += LANES) {
    const vec next = load_up_to(x + i, count - i);
    const unsigned found = lanes_set((next == sought) | is_nan(next));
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

static uint64_t mark_beyond(const float *x, int64_t count, float bound, bool above) {
  uint64_t marks = 0;
  for (int64_t i = 0; i < count; i += LANES) {
    const vec next = load_up_to(x + i, count - i);
    marks |= (uint64_t)lanes_set(~(above ? next <= bound : next >= bound)) << i;
  }
  return marks & UINT64_MAX >> (64 - count);
}

// ---- The other types, as plain loops for the compiler to vectorise ----

#define UNALIGNED_TYPE(name, type) typedef type name __attribute__((aligned(1), may_alias))

// The compiler may not reorder a sum of floats, so `ways` totals are kept apart. `formula` is in terms of a and b.
#define FOLD(name, type, ways, start, formula)                                                     \
  static void name(const operation *work) {                                                        \
    UNALIGNED_TYPE(element, type);                                                                 \
    for (int64_t r = 0, count = work->columns; r < work->rows; r++) {                              \
      const element *x = row_of(work->in[0], r);                                                   \
      type totals[ways], a, b;                                                                     \
      for (int k = 0; k < (ways); k++) totals[k] = (start);                                        \
      int64_t i = 0;                                                                               \
      for (; i + (ways) <= count; i += (ways))                                                     \
        for (int k = 0; k < (ways); k++) a = totals[k], b = x[i + k], totals[k] = (type)(formula); \
      a = totals[0];                                                                               \
      for (int k = 1; k < (ways); k++) b = totals[k], a = (type)(formula);                         \
      for (; i < count; i++) b = x[i], a = (type)(formula);                                        \
      ((type *)work->out.data)[r] = a;                                                             \
    }                                                                                              \
  }

#define SCAN(name, type, formula)                                                                         \
  static void name(void *to, const void *x, int64_t count, void *total) {                                 \
    UNALIGNED_TYPE(element, type);                                                                        \
    type a = *(type *)total, b;                                                                           \
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; i++) b = ((const element *)x)[i],              \
                                                                ((element *)to)[i] = a = (type)(formula); \
    *(type *)total = a;                                                                                   \
  }

#define FIND(name, type, test)                                                  \
  static int64_t name(const void *elements, int64_t count, const void *value) { \
    enum { CHUNK = 32 };                                                        \
    UNALIGNED_TYPE(element, type);                                              \
    const element *x = elements;                                                \
    type a, b = *(const type *)value;                                           \
    int64_t i = 0;                                                              \
    for (int found = 0; i + CHUNK < count; i += CHUNK) {                        \
      for (int k = 0; k < CHUNK; k++) a = x[i + k], found |= (test);            \
      if (found) break;                                                         \
    }                                                                           \
    while (a = x[i], !(test)) i++;                                              \
    return i;                                                                   \
  }

#define X(bits)                                                  \
  FOLD(word##bits##_sum, uint##bits##_t, 1, 0, a + b)            \
  FOLD(word##bits##_product, uint##bits##_t, 1, 1, (1u * a * b)) \
  FOLD(int##bits##_min, int##bits##_t, 1, *x, MIN(a, b))         \
  FOLD(int##bits##_max, int##bits##_t, 1, *x, MAX(a, b))         \
  FOLD(uint##bits##_min, uint##bits##_t, 1, *x, MIN(a, b))       \
  FOLD(uint##bits##_max, uint##bits##_t, 1, *x, MAX(a, b))       \
  SCAN(word##bits##_sums, uint##bits##_t, a + b)                 \
  SCAN(word##bits##_products, uint##bits##_t, (1u * a * b))      \
  FIND(find_word##bits, uint##bits##_t, a == b)
X(8)
X(16)
X(32)
X(64)
#undef X

FOLD(float64_sum, double, 16, 0, a + b)
FOLD(float64_product, double, 16, 1, (a * b))
FOLD(float64_min, double, 32, *x, (a < b) | isnan(a) ? a : b)
FOLD(float64_max, double, 32, *x, (a > b) | isnan(a) ? a : b)
FIND(find_float64, double, (a == b) | isnan(a))
SCAN(float32_sums, float, a + b)
SCAN(float32_products, float, (a * b))
SCAN(float64_sums, double, a + b)
SCAN(float64_products, double, (a * b))

#define BY_FUNCTION(sum, product) [0] = (sum), [FN_MUL - FN_ADD] = (product)
#define FOLDS(sum, product, min, max) \
  { BY_FUNCTION(sum, product), [FN_MIN - FN_ADD] = (min), [FN_MAX - FN_ADD] = (max) }
#define SCANS(name) \
  { BY_FUNCTION(name##_sums, name##_products) }
#define INTEGER_ENTRIES(bits)                                                                                   \
  .fold[STOKER_INT##bits] = FOLDS(word##bits##_sum, word##bits##_product, int##bits##_min, int##bits##_max),    \
  .fold[STOKER_UINT##bits] = FOLDS(word##bits##_sum, word##bits##_product, uint##bits##_min, uint##bits##_max), \
  .scan[STOKER_INT##bits] = SCANS(word##bits), .scan[STOKER_UINT##bits] = SCANS(word##bits),                    \
  .find[STOKER_INT##bits] = find_word##bits, .find[STOKER_UINT##bits] = find_word##bits

const fibres_kernels FOR_THIS_ISA(fibres) = {
    INTEGER_ENTRIES(8),
    INTEGER_ENTRIES(16),
    INTEGER_ENTRIES(32),
    INTEGER_ENTRIES(64),
    .fold[STOKER_FLOAT32] = FOLDS(fold_SUM, fold_PRODUCT, fold_SMALLEST, fold_LARGEST),
    .fold[STOKER_FLOAT64] = FOLDS(float64_sum, float64_product, float64_min, float64_max),
    .scan[STOKER_FLOAT32] = SCANS(float32),
    .scan[STOKER_FLOAT64] = SCANS(float64),
    .find[STOKER_FLOAT32] = find_float32,
    .find[STOKER_FLOAT64] = find_float64,
    .largest_magnitude = fold_LARGEST_MAGNITUDE,
    .sum_of_products = fold_SUM_OF_PRODUCTS,
    .sum_of_squared_differences = fold_SUM_OF_SQUARED_DIFFERENCES,
    .take_better = take_better,
    .mark_beyond = mark_beyond,
};
