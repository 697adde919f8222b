// Folds, scans and searches along rows.
#include <math.h>

#include "cpu/kernels/vector_bytes.h"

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

enum { CHAINS = 4, READ_AHEAD = 512 };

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
      for (int line = 0; line < CHAINS * LANES; line += 16) __builtin_prefetch(a + line + READ_AHEAD);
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

enum { TILE_VECTORS = REGISTERS / 8, TILE_HEIGHT = 5 };

INLINE void distance_tile(int height, float *sums, row_set a, const float *b, int64_t depth, bool continues) {
  vec totals[TILE_HEIGHT][TILE_VECTORS] = {0};
  for (int64_t d = 0; d < depth; d++, b += DISTANCE_PANEL) {
    UNROLLED
      for (int r = 0; r < height; r++) {
        const vec x = splat(((const float *)row_of(a, r))[d]);
        UNROLLED
          for (int v = 0; v < TILE_VECTORS; v++) {
            const vec difference = x - load(b + v * LANES);
            totals[r][v] = multiply_add(totals[r][v], difference, difference);
          }
      }
  }
  UNROLLED
    for (int i = 0; i < height * TILE_VECTORS; i++) {
      float *to = sums + i / TILE_VECTORS * DISTANCE_PANEL + i % TILE_VECTORS * LANES;
      store(to, totals[i / TILE_VECTORS][i % TILE_VECTORS] + (continues ? load(to) : (vec){0}));
    }
}

static void distances(float *sums, row_set a, const float *b, int64_t rows, int64_t depth, bool continues) {
  for (int64_t r = 0, height; r < rows; r += height) {
    height = rows - r >= TILE_HEIGHT ? TILE_HEIGHT : 1;
    const row_set points = {row_of(a, r), a.row_bytes};
    for (int c = 0; c < DISTANCE_PANEL; c += TILE_VECTORS * LANES) {
      if (height == TILE_HEIGHT)
        distance_tile(TILE_HEIGHT, sums + r * DISTANCE_PANEL + c, points, b + c, depth, continues);
      else
        distance_tile(1, sums + r * DISTANCE_PANEL + c, points, b + c, depth, continues);
    }
  }
}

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

INLINE unsigned lanes_at_most(vec x, vec bound) {
#ifdef __AVX512F__
  return _mm512_cmp_ps_mask(x, bound, _CMP_LE_OQ);
#else
  return lanes_set(x <= bound);
#endif
}

static uint64_t mark_beyond(const float *x, int64_t count, float bound, bool above) {
  const int32_t flip = above ? 0 : INT32_MIN;
  const vec limit = splat(above ? bound : -bound);
  uint64_t within = 0;
  UNROLLED
    for (int i = 0; i < 64; i += LANES)
      if (i < count) within |= (uint64_t)lanes_at_most((vec)((ivec)load_up_to(x + i, count - i) ^ flip), limit) << i;
  return ~within & UINT64_MAX >> (64 - count);
}

static uint32_t mark_touching(const float *planes, int64_t pitch, int64_t count, const float *box) {
  uint32_t apart = 0;
  UNROLLED
    for (int i = 0; i < 32; i += LANES) {
      if (i >= count) break;
      const float *x = planes + i;
      apart |= lanes_set((load(x + 2 * pitch) < box[0]) | (box[2] < load(x)) | (load(x + 3 * pitch) < box[1]) |
                         (box[3] < load(x + pitch)))
               << i;
    }
  return ~apart & UINT32_MAX >> (32 - count);
}

// Adds 1 where a key is less than `own`, or perhaps equal to it.
INLINE uvec count_less(uvec counts, uint32_t key, uvec own, bool or_equal) {
#ifdef __AVX512F__
  const __m512i x = _mm512_set1_epi32((int)key), y = (__m512i)own, total = (__m512i)counts;
  const __mmask16 less = or_equal ? _mm512_cmpge_epu32_mask(y, x) : _mm512_cmpgt_epu32_mask(y, x);
  return (uvec)_mm512_mask_add_epi32(total, less, total, _mm512_set1_epi32(1));
#else
  return counts - (uvec)(or_equal ? key <= own : key < own);
#endif
}

// A key's place is the number of keys that are less, or that are equal and earlier.
static void rank(uint32_t *places, const uint32_t *keys, int64_t count) {
  for (int64_t first = 0; first < count; first += LANES) {
    const uvec own = load_words(keys + first);
    uvec ahead[2] = {0};
    int64_t k = 0;
    for (; k < first; k += 2)
      ahead[0] = count_less(ahead[0], keys[k], own, true), ahead[1] = count_less(ahead[1], keys[k + 1], own, true);
    for (; k < MIN(first + LANES, count); k++)
      ahead[0] -= (uvec)((keys[k] < own) | ((keys[k] == own) & ((int32_t)(k - first) < lane_indices())));
    for (; k + 1 < count; k += 2)
      ahead[0] = count_less(ahead[0], keys[k], own, false), ahead[1] = count_less(ahead[1], keys[k + 1], own, false);
    if (k < count) ahead[0] = count_less(ahead[0], keys[k], own, false);
    store_words(places + first, ahead[0] + ahead[1]);
  }
}

static void widen_range(float *bounds, const float *x, int64_t count) {
  vec lows[2] = {splat(INFINITY), splat(INFINITY)}, highs[2] = {-lows[0], -lows[0]};
  ivec unordered = {0};
  int64_t i = 0;
  // From the second turn on, the loads are aligned.
  for (; i + 2 * LANES <= count; i += 2 * LANES - (i ? 0 : (int64_t)((uintptr_t)x / 4 % LANES))) {
    const vec next[] = {load(x + i), load(x + i + LANES)};
    UNROLLED
      for (int k = 0; k < 2; k++) lows[k] = at_most(next[k], lows[k]), highs[k] = at_least(next[k], highs[k]);
    unordered |= either_is_nan(next[0], next[1]);
  }
  float low = -largest_lane(-at_most(lows[0], lows[1])), high = largest_lane(at_least(highs[0], highs[1]));
  bool has_nan = lanes_set(unordered) || isnan(bounds[0]);
  for (; i < count; i++) low = MIN(low, x[i]), high = MAX(high, x[i]), has_nan |= isnan(x[i]);
  bounds[0] = has_nan ? NAN : MIN(bounds[0], low), bounds[1] = has_nan ? NAN : MAX(bounds[1], high);
}

// ---- Bytes ----

// INT8 is summed as UINT8, 128 higher, and so are the zeros that fill its last vector.
INLINE void sum_bytes(const operation *given, bool is_signed) {
  const operation work = *given;
  const uint8_t flip = is_signed ? 128 : 0;
  for (int64_t r = 0; r < work.rows; r++) {
    const uint8_t *x = row_of(work.in[0], r);
    uvec sums = {0};
    int64_t i = 0;
#pragma GCC unroll 2
    for (; i + VECTOR_BYTES <= work.columns; i += VECTOR_BYTES) sums += byte_totals((byte_vec)load_words(x + i) ^ flip);
    if (i < work.columns) sums += byte_totals(load_bytes(x + i, work.columns - i) ^ flip), i += VECTOR_BYTES;
    ((uint32_t *)work.out.data)[r] = sum_of_words(sums) - flip * (uint32_t)i;
  }
}

static void sum_of_uint8(const operation *work) { sum_bytes(work, false); }
static void sum_of_int8(const operation *work) { sum_bytes(work, true); }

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
    .sum_of_bytes = {sum_of_uint8, sum_of_int8},
    .distances = distances,
    .mark_touching = mark_touching,
    .rank = rank,
    .widen_range = widen_range,
    .take_better = take_better,
    .mark_beyond = mark_beyond,
};
