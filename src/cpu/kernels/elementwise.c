// Primitives on 32-bit lanes, conversions of narrower types, and strided copies.
#include "cpu/kernels/loop.h"
#include "cpu/kernels/vector_bytes.h"
#include "cpu/kernels/vector_trigonometry.h"

// X(function, formula), in terms of the vectors a, b and c.
#define FLOAT_CALLS(X)                                            \
  X(NEG, -a)                                                      \
  X(ABS, magnitude(a))                                            \
  X(SIGN, choose(magnitude(a) > 0, with_sign_of(splat(1), a), a)) \
  X(FLOOR, vec_floor(a))                                          \
  X(CEIL, -vec_floor(-a))                                         \
  X(ROUND, vec_round(a))                                          \
  X(SQRT, square_root(a))                                         \
  X(EXP, vec_exp(a))                                              \
  X(LOG, vec_log(a))                                              \
  X(SIN, vec_sin(a))                                              \
  X(COS, vec_cos(a))                                              \
  X(TAN, vec_tan(a))                                              \
  X(ASIN, vec_asin(a))                                            \
  X(ACOS, vec_acos(a))                                            \
  X(ATAN, vec_atan(a))                                            \
  X(SINH, vec_sinh(a))                                            \
  X(COSH, vec_cosh(a))                                            \
  X(ASINH, vec_asinh(a))                                          \
  X(ACOSH, vec_acosh(a))                                          \
  X(ATANH, vec_atanh(a))                                          \
  X(TANH, vec_tanh(a))                                            \
  X(ERF, vec_erf(a))                                              \
  X(SIGMOID, vec_sigmoid(a))                                      \
  X(SOFTPLUS, vec_softplus(a))                                    \
  X(SILU, vec_silu(a))                                            \
  X(GELU, vec_gelu(a))                                            \
  X(GELU_TANH, vec_gelu_tanh(a))                                  \
  X(ADD, a + b)                                                   \
  X(SUB, a - b)                                                   \
  X(MUL, (a * b))                                                 \
  X(DIV, a / b)                                                   \
  X(MIN, choose(a == a, at_most(a, b), a))                        \
  X(MAX, choose(a == a, at_least(a, b), a))                       \
  X(EQUAL, -(a == b))                                             \
  X(LESS, -(a < b))                                               \
  X(LESS_EQUAL, -(a <= b))                                        \
  X(SELECT, choose((ivec)a != 0, b, c))

#define INTEGER_CALLS(X)                \
  X(NOT, ~a)                            \
  X(ADD, (uvec)a + (uvec)b)             \
  X(SUB, (uvec)a - (uvec)b)             \
  X(MUL, ((uvec)a * (uvec)b))           \
  X(MIN, choose(a < b, (vec)a, (vec)b)) \
  X(MAX, choose(a > b, (vec)a, (vec)b)) \
  X(AND, (a & b))                       \
  X(OR, a | b)                          \
  X(XOR, a ^ b)                         \
  X(EQUAL, -(a == b))                   \
  X(LESS, -(a < b))                     \
  X(LESS_EQUAL, -(a <= b))

// `second` makes b of what is loaded for it, or of its first element alone.
#define VECTOR_LOOP(name, once, type, second)                                                                         \
  static void name(void *out, const void *const *in, int64_t count) {                                                 \
    const float *x = in[0], *y = in[1], *z = in[2];                                                                   \
    float *to = out;                                                                                                  \
    const vec scalar = count ? splat(load_first(y, 1)[0]) : (vec){0};                                                 \
    int64_t i = 0;                                                                                                    \
    for (; i + 2 * LANES <= count; i += 2 * LANES) {                                                                  \
      const vec low = once((type)load(x + i), (type)second(load(y + i)), (type)load(z + i));                          \
      const vec high = once((type)load(x + i + LANES), (type)second(load(y + i + LANES)), (type)load(z + i + LANES)); \
      store(to + i, low), store(to + i + LANES, high);                                                                \
    }                                                                                                                 \
    for (int64_t left; (left = count - i) > 0; i += LANES)                                                            \
      store_up_to(                                                                                                    \
          to + i,                                                                                                     \
          once((type)load_up_to(x + i, left), (type)second(load_up_to(y + i, left)), (type)load_up_to(z + i, left)),  \
          left);                                                                                                      \
  }
#define AS_LOADED(loaded) ((void)scalar, (loaded))
#define AS_SCALAR(loaded) scalar

#define VECTOR_PRIMITIVE(name, type, formula)                                                 \
  INLINE vec name##_once(type a, type b, type c) { return (void)b, (void)c, (vec)(formula); } \
  VECTOR_LOOP(name, name##_once, type, AS_LOADED)

#define SCALAR_CALLS(X) X(ADD) X(SUB) X(MUL) X(DIV) X(MIN) X(MAX) X(EQUAL) X(LESS) X(LESS_EQUAL)

#define X(id, formula) VECTOR_PRIMITIVE(float_##id, vec, formula)
FLOAT_CALLS(X)
#undef X
#define X(id, formula) VECTOR_PRIMITIVE(integer_##id, ivec, formula)
INTEGER_CALLS(X)
#undef X

#define X(id) VECTOR_LOOP(by_scalar_##id, float_##id##_once, vec, AS_SCALAR)
SCALAR_CALLS(X)
#undef X

// Indices are INT64.
#define X(lane, id, from, to, formula) LOOP_PRIMITIVE(long_##id, from, to, formula)
ARITHMETIC(X, I64, int64_t, uint64_t)
#undef X

static void select_long(void *out, const void *const *in, int64_t count) {
  const int32_t *tests = in[0];
  const char *x = in[1], *y = in[2];
  for (int64_t i = 0; i < count; i++) {
    int64_t a, b;
    memcpy(&a, x + 8 * i, sizeof a);
    memcpy(&b, y + 8 * i, sizeof b);
    ((int64_t *)out)[i] = tests[i] ? a : b;
  }
}

// ---- Conversions ----

VECTOR_PRIMITIVE(integer_to_float, ivec, __builtin_convertvector(a, vec))
VECTOR_PRIMITIVE(small_float_to_integer, vec, __builtin_convertvector(a, ivec))
LOOP_PRIMITIVE(any_float_to_integer, float, int32_t, truncate_to_int64(a))

LOOP_PRIMITIVE(small_float_to_long, float, int64_t, (int32_t)a)
LOOP_PRIMITIVE(any_float_to_long, float, int64_t, truncate_to_int64(a))
LOOP_PRIMITIVE(integer_to_long, int32_t, int64_t, a)

INLINE bool fit_int32(const float *x, int64_t count) {
  ivec small = ~(ivec){0};
  for (int64_t i = 0; i < count; i += LANES) small &= magnitude(load_up_to(x + i, count - i)) < 0x1p31f;
  return !lanes_set(~small);
}

static void float_to_integer(void *out, const void *const *in, int64_t count) {
  (fit_int32(in[0], count) ? small_float_to_integer : any_float_to_integer)(out, in, count);
}

static void float_to_long(void *out, const void *const *in, int64_t count) {
  (fit_int32(in[0], count) ? small_float_to_long : any_float_to_long)(out, in, count);
}

INLINE uint32_t bits_of(float x) {
  return ((union {
           float f;
           uint32_t u;
         }){.f = x})
      .u;
}
INLINE float float_of(uint32_t x) {
  return ((union {
           float f;
           uint32_t u;
         }){.u = x})
      .f;
}

INLINE uint32_t from_half(uint32_t half) {
  const uint32_t size = half & 0x7fff, normal = (size << 13) + (size >= 0x7c00 ? 0x70000000 : 0x38000000);
  return (half & 0x8000) << 16 | (size < 0x400 ? bits_of((float)(int32_t)size * 0x1p-24f) : normal);
}

INLINE uint32_t to_half(uint32_t bits) {
  const uint32_t size = bits & 0x7fffffff, normal = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
  const uint32_t subnormal = bits_of(float_of(size) + 0.5f) - bits_of(0.5f);  // the addition does the rounding
  return (bits >> 16 & 0x8000) | (size > 0x7f800000 ? 0x7fff : size < 0x38800000 ? subnormal : MIN(normal, 0x7c00));
}

INLINE uint32_t to_bfloat(uint32_t bits) {
  return (bits & 0x7fffffff) > 0x7f800000 ? bits >> 16 | 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

LOOP_PRIMITIVE(widen_bool, uint8_t, int32_t, a != 0)
LOOP_PRIMITIVE(widen_uint8, uint8_t, int32_t, a)
LOOP_PRIMITIVE(widen_int8, int8_t, int32_t, a)
LOOP_PRIMITIVE(widen_uint16, uint16_t, int32_t, a)
LOOP_PRIMITIVE(widen_int16, int16_t, int32_t, a)
LOOP_PRIMITIVE(widen_half_plainly, uint16_t, uint32_t, from_half(a))
LOOP_PRIMITIVE(widen_bfloat, uint16_t, uint32_t, (uint32_t)a << 16)
LOOP_PRIMITIVE(narrow_to_8, uint32_t, uint8_t, a)
LOOP_PRIMITIVE(narrow_to_16, uint32_t, uint16_t, a)
LOOP_PRIMITIVE(narrow_to_half_plainly, uint32_t, uint16_t, to_half(a))
LOOP_PRIMITIVE(narrow_to_bfloat, uint32_t, uint16_t, to_bfloat(a))

// The processor converts whole vectors of FP16 where it can.
static void widen_half(void *out, const void *const *in, int64_t count) {
  const char *from = in[0];
  float *to = out;
#ifdef __AVX2__
  typedef long long halves __attribute__((vector_size(2 * LANES), aligned(1), may_alias));
  for (; count >= LANES; count -= LANES, from += sizeof(halves), to += LANES)
    store(to, X86(cvtph_ps)(*(const halves *)from));
#endif
  widen_half_plainly(to, (const void *[]){from, from}, count);
}

static void narrow_to_half(void *out, const void *const *in, int64_t count) {
  const float *from = in[0];
  char *to = out;
#ifdef __AVX2__
  typedef long long halves __attribute__((vector_size(2 * LANES), aligned(1), may_alias));
  for (; count >= LANES; count -= LANES, from += LANES, to += sizeof(halves))
    *(halves *)to = X86(cvtps_ph)(load(from), _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#endif
  narrow_to_half_plainly(to, (const void *[]){from, from}, count);
}

// ---- Copies ----

INLINE grid transposed(grid subject) { return (grid){subject.data, subject.column_step, subject.row_step}; }

INLINE void copy_singly(int64_t size, grid to, grid from, int64_t rows, int64_t columns) {
  for (int64_t r = 0; r < rows; r++) {
    char *out = (char *)to.data + r * to.row_step * size;
    const char *in = (const char *)from.data + r * from.row_step * size;
    for (int64_t c = 0; c < columns; c++)
      memcpy(out + c * to.column_step * size, in + c * from.column_step * size, (size_t)size);
  }
}

// `to` has unit steps along rows, and `from` has unit steps or none. The last vector overlaps the one before.
static void copy_rows(grid to, grid from, int64_t rows, int64_t columns) {
  const int64_t last = columns - LANES;
  for (int64_t r = 0; r < rows; r++) {
    float *out = (float *)to.data + r * to.row_step;
    const float *in = (const float *)from.data + r * from.row_step;
    if (from.column_step) {
      for (int64_t c = 0; c < last; c += LANES) store(out + c, load(in + c));
      store(out + last, load(in + last));
    } else {
      int32_t bits;
      memcpy(&bits, in, sizeof bits);
      for (int64_t c = 0; c < columns; c += LANES) store(out + MIN(c, last), (vec)(bits + (ivec){0}));
    }
  }
}

typedef float quad __attribute__((vector_size(16), aligned(1), may_alias));
#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (int32_t __attribute__((vector_size(16)))){__VA_ARGS__})
#endif

// `to` has unit steps along rows, and `from` down columns. The last squares overlap those before.
static void copy_transposing(grid to, grid from, int64_t rows, int64_t columns) {
  const int64_t down = to.row_step, across = from.column_step;
  for (int64_t r = 0; r < rows; r += 4)
    for (int64_t c = 0; c < columns; c += 4) {
      const float *in = (const float *)from.data + MIN(r, rows - 4) + MIN(c, columns - 4) * across;
      float *out = (float *)to.data + MIN(r, rows - 4) * down + MIN(c, columns - 4);
      const quad w = *(const quad *)in, x = *(const quad *)(in + across);
      const quad y = *(const quad *)(in + 2 * across), z = *(const quad *)(in + 3 * across);
      const quad low_wx = SHUFFLE(w, x, 0, 4, 1, 5), high_wx = SHUFFLE(w, x, 2, 6, 3, 7);
      const quad low_yz = SHUFFLE(y, z, 0, 4, 1, 5), high_yz = SHUFFLE(y, z, 2, 6, 3, 7);
      *(quad *)out = SHUFFLE(low_wx, low_yz, 0, 1, 4, 5);
      *(quad *)(out + down) = SHUFFLE(low_wx, low_yz, 2, 3, 6, 7);
      *(quad *)(out + 2 * down) = SHUFFLE(high_wx, high_yz, 0, 1, 4, 5);
      *(quad *)(out + 3 * down) = SHUFFLE(high_wx, high_yz, 2, 3, 6, 7);
    }
}

// Three planes become pixels. Each store spills into the next pixel, so the last is left to the caller. Returns how
// many are done.
static int64_t interleave_three(float *to, const float *from, int64_t plane, int64_t pixels) {
  int64_t p = 0;
  for (; p + 4 < pixels; p += 4, to += 12) {
    const quad x = *(const quad *)(from + p), y = *(const quad *)(from + plane + p),
               z = *(const quad *)(from + 2 * plane + p);
    const quad low = SHUFFLE(x, y, 0, 4, 1, 5), high = SHUFFLE(x, y, 2, 6, 3, 7);
    *(quad *)to = SHUFFLE(low, z, 0, 1, 4, 4);
    *(quad *)(to + 3) = SHUFFLE(low, z, 2, 3, 5, 5);
    *(quad *)(to + 6) = SHUFFLE(high, z, 0, 1, 6, 6);
    *(quad *)(to + 9) = SHUFFLE(high, z, 2, 3, 7, 7);
  }
  return p;
}

static void copy(int64_t size, grid to, grid from, int64_t rows, int64_t columns) {
  if (size == 4 && columns == 3 && to.row_step == 3 && to.column_step == 1 && from.row_step == 1) {
    const int64_t done = interleave_three(to.data, from.data, from.column_step, rows);
    to.data = (float *)to.data + 3 * done, from.data = (float *)from.data + done, rows -= done;
  }
  if (columns == 1) to.column_step = to.row_step, from.column_step = from.row_step;
  if (to.row_step == columns * to.column_step && from.row_step == columns * from.column_step) columns *= rows, rows = 1;
  if (rows > 1 && (columns < 4 ? rows > columns : to.column_step != 1 && to.row_step == 1)) {
    const int64_t old_rows = rows;
    to = transposed(to), from = transposed(from), rows = columns, columns = old_rows;
  }

  const bool words = size == 4 && to.column_step == 1;
  if (words && columns >= LANES && (from.column_step == 0 || from.column_step == 1))
    copy_rows(to, from, rows, columns);
  else if (words && from.row_step == 1 && rows >= 4 && columns >= 4)
    copy_transposing(to, from, rows, columns);
  else if (to.column_step == 1 && from.column_step == 1)
    for (int64_t r = 0; r < rows; r++)
      memcpy((char *)to.data + r * to.row_step * size, (char *)from.data + r * from.row_step * size,
             (size_t)(columns * size));
  else if (size == 1)
    copy_singly(1, to, from, rows, columns);
  else if (size == 2)
    copy_singly(2, to, from, rows, columns);
  else if (size == 4)
    copy_singly(4, to, from, rows, columns);
  else
    copy_singly(8, to, from, rows, columns);
}

static void split_rows(char *to, int64_t chunk_step, const char *from, int64_t row_step, int64_t rows, int64_t bytes) {
  for (int64_t r = 0; r < rows; r++, from += row_step, to += BRGEMM_BYTES) {
    char *chunk = to;
    for (int64_t k = 0; k < bytes; k += BRGEMM_BYTES, chunk += chunk_step) {
      UNROLLED
        for (int64_t i = 0; i < BRGEMM_BYTES; i += VECTOR_BYTES)
          store_words(chunk + i, (uvec)load_bytes((const uint8_t *)from + k + i, MAX(bytes - k - i, 0)));
    }
  }
}

#define FLOAT_ENTRY(id, formula) [FN_##id] = float_##id,
#define INTEGER_ENTRY(id, formula) [FN_##id] = integer_##id,
#define SCALAR_ENTRY(id) [FN_##id] = by_scalar_##id,
#define LONG_ENTRY(lane, id, ...) [FN_##id] = long_##id,

const elementwise_kernels FOR_THIS_ISA(elementwise) = {
    .primitives.calls = {[LANE_F32] = {FLOAT_CALLS(FLOAT_ENTRY)},
                         [LANE_I32] = {INTEGER_CALLS(INTEGER_ENTRY)[FN_SELECT] = float_SELECT},
                         [LANE_I64] = {ARITHMETIC(LONG_ENTRY, I64, int64_t, uint64_t)[FN_SELECT] = select_long}},
    .primitives.by_scalar = {SCALAR_CALLS(SCALAR_ENTRY)},
    .primitives.casts = {[LANE_F32][LANE_I64] = float_to_long,
                         [LANE_I32][LANE_I64] = integer_to_long,
                         [LANE_F32][LANE_I32] = float_to_integer,
                         [LANE_I32][LANE_F32] = integer_to_float},
    .primitives.widen = {[STOKER_BOOL] = widen_bool,
                         [STOKER_UINT8] = widen_uint8,
                         [STOKER_INT8] = widen_int8,
                         [STOKER_UINT16] = widen_uint16,
                         [STOKER_INT16] = widen_int16,
                         [STOKER_FLOAT16] = widen_half,
                         [STOKER_BFLOAT16] = widen_bfloat},
    .primitives.narrow = {[STOKER_BOOL] = narrow_to_8,
                          [STOKER_UINT8] = narrow_to_8,
                          [STOKER_INT8] = narrow_to_8,
                          [STOKER_UINT16] = narrow_to_16,
                          [STOKER_INT16] = narrow_to_16,
                          [STOKER_FLOAT16] = narrow_to_half,
                          [STOKER_BFLOAT16] = narrow_to_bfloat},
    .copy = copy,
    .split_rows = split_rows,
};
