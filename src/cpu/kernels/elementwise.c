// Primitives on FP32, alone and in compounds, and conversions of 16-bit floats.
#include "cpu/kernels/loop.h"
#include "cpu/kernels/vector_bytes.h"
#include "cpu/kernels/vector_trigonometry.h"

// An operand's way along a row. If it is repeated, it stays at a vector of copies.
typedef struct cursor {
  const float *next;
  int64_t step;
} cursor;

typedef vec vector_function(const vec *operands);

INLINE vec first_of_row(const operation *work, int k, int64_t row) {
  int32_t bits;
  memcpy(&bits, row_of(work->in[k], row), sizeof bits);
  return (vec)(bits + (ivec){0});
}

INLINE cursor open_row(const operation *work, int k, int64_t row, vec *copies) {
  if (!(work->repeated >> k & 1)) return (cursor){row_of(work->in[k], row), 1};
  *copies = first_of_row(work, k, row);
  return (cursor){(const float *)copies, 0};
}

// The operands in `fixed` are known to be repeated, and stay in registers.
typedef struct walk {
  int arity;
  unsigned fixed;
  cursor in[MOST_OPERANDS];
  vec held[MOST_OPERANDS];
} walk;

INLINE vec apply_at(vector_function *fn, const walk *along, int64_t ahead, int64_t count) {
  vec x[MOST_OPERANDS];
  UNROLLED
    for (int k = 0; k < along->arity; k++)
      x[k] = along->fixed >> k & 1 ? along->held[k] : load_up_to(along->in[k].next + ahead * along->in[k].step, count);
  return fn(x);
}

INLINE void advance(cursor *in, int arity, int64_t count) {
  UNROLLED
    for (int k = 0; k < arity; k++) in[k].next += count * in[k].step;
}

// The last vector of a row overlaps the one before. It is computed first, since the result may replace an operand.
INLINE void walk_rows(const operation *given, int arity, unsigned fixed, bool may_repeat, vector_function *fn) {
  // A copy that no store can touch.
  operation own, *work = &own;
  own.out = given->out, own.rows = given->rows, own.columns = given->columns,
  own.repeated = may_repeat ? given->repeated : 0;
  UNROLLED
    for (int k = 0; k < arity; k++) own.in[k].data = given->in[k].data, own.in[k].row_bytes = given->in[k].row_bytes;
  const int64_t rows = work->rows, columns = work->columns, last = MAX(columns - LANES, 0);
  for (int64_t r = 0; r < rows && columns; r++) {
    vec copies[MOST_OPERANDS];
    walk along;
    along.arity = arity, along.fixed = fixed;
    UNROLLED
      for (int k = 0; k < arity; k++) {
        along.in[k] = open_row(work, k, r, &copies[k]);
        if (fixed >> k & 1) along.held[k] = first_of_row(work, k, r);
      }
    float *out = row_of(work->out, r), *const end = out + last;
    const vec ending = apply_at(fn, &along, last, columns);
    for (; end - out > LANES; out += 2 * LANES, advance(along.in, arity, 2 * LANES)) {
      const vec low = apply_at(fn, &along, 0, LANES), high = apply_at(fn, &along, LANES, LANES);
      store(out, low), store(out + LANES, high);
    }
    if (out < end) store(out, apply_at(fn, &along, 0, LANES));
    store_up_to(end, ending, columns);
  }
}

// It pays to have a loop for the usual set of repeated operands.
INLINE void run_rows(const operation *work, int arity, unsigned usual, vector_function *fn) {
  if (arity > 1 && work->repeated == usual)
    walk_rows(work, arity, usual, false, fn);
  else
    walk_rows(work, arity, 0, true, fn);
}

// `formula` is in terms of the vectors x[0], x[1] and so on. Unless it is said, all but the first are usually repeated.
#define PRIMITIVE_REPEATING(name, arity, usual, formula)   \
  INLINE vec name##_once(const vec *x) { return formula; } \
  static void name(const operation *work) { run_rows(work, arity, usual, name##_once); }
#define VECTOR_PRIMITIVE(name, arity, formula) PRIMITIVE_REPEATING(name, arity, (1u << (arity)) - 2, formula)

// ---- Functions ----

INLINE vec vec_sign(vec x) { return choose(magnitude(x) > 0, with_sign_of(splat(1), x), x); }

// clang-format off
#define UNARY_CALLS(X) \
  X(NEG, -) X(ABS, magnitude) X(SIGN, vec_sign) X(FLOOR, vec_floor) X(CEIL, vec_ceil) X(ROUND, vec_round) \
  X(SQRT, square_root) X(EXP, vec_exp) X(LOG, vec_log) X(SIN, vec_sin) X(COS, vec_cos) X(TAN, vec_tan) \
  X(ASIN, vec_asin) X(ACOS, vec_acos) X(ATAN, vec_atan) X(SINH, vec_sinh) X(COSH, vec_cosh) X(ASINH, vec_asinh) \
  X(ACOSH, vec_acosh) X(ATANH, vec_atanh) X(TANH, vec_tanh) X(ERF, vec_erf) X(SIGMOID, vec_sigmoid) \
  X(SOFTPLUS, vec_softplus) X(SILU, vec_silu) X(GELU, vec_gelu) X(GELU_TANH, vec_gelu_tanh)
// clang-format on

#define X(id, fn) VECTOR_PRIMITIVE(float_##id, 1, fn(x[0]))
UNARY_CALLS(X)
#undef X

// A product is rounded even where a sum follows, so that a compound gives what its parts would.
INLINE vec apply_MUL(vec a, vec b) { return rounded_apart(a * b); }
INLINE vec apply_ADD(vec a, vec b) { return a + b; }
INLINE vec apply_SUB(vec a, vec b) { return a - b; }
INLINE vec apply_DIV(vec a, vec b) { return a / b; }
INLINE vec apply_MIN(vec a, vec b) { return (vec)((ivec)at_most(a, b) | is_nan(a)); }
INLINE vec apply_MAX(vec a, vec b) { return (vec)((ivec)at_least(a, b) | is_nan(a)); }

#define BINARY_CALLS(X) X(ADD) X(SUB) X(MUL) X(DIV) X(MIN) X(MAX)
#define X(id) PRIMITIVE_REPEATING(float_##id, 2, 0, apply_##id(x[0], x[1]))
BINARY_CALLS(X)
#undef X

// Masks often have long runs, as a triangle does. There the operand that is not chosen is never read.
static void float_SELECT(const operation *given) {
  const operation work = *given;
  for (int64_t r = 0; r < work.rows; r++) {
    vec copies[2];
    cursor in[2] = {open_row(&work, 1, r, &copies[0]), open_row(&work, 2, r, &copies[1])};
    const uint8_t *flags = row_of(work.in[0], r);
    float *out = row_of(work.out, r);
    for (int64_t c = 0, left; (left = work.columns - c) > 0; c += LANES, advance(in, 2, LANES)) {
      const ivec chosen = (work.repeated & 1 ? splat(*flags) : load_as_floats(flags + c, left, false)) != 0;
      const unsigned lanes = lanes_set(chosen);
      const float *then = lanes ? in[0].next : in[1].next, *otherwise = lanes == (1u << LANES) - 1 ? then : in[1].next;
      store_up_to(out + c, choose(chosen, load_up_to(then, left), load_up_to(otherwise, left)), left);
    }
  }
}

// ---- Compounds ----

// X(inner, outer)
// clang-format off
#define PAIRS(X) \
  X(ADD, ADD) X(ADD, MUL) X(ADD, DIV) X(ADD, MAX) X(SUB, MUL) X(SUB, DIV) X(MUL, ADD) X(MUL, SUB) X(MUL, MUL) \
  X(MUL, MAX) X(DIV, ADD) X(DIV, MUL) X(MAX, MIN) X(MIN, MAX) X(MIN, MUL)
// clang-format on
#define X(inner, outer) VECTOR_PRIMITIVE(inner##_then_##outer, 3, apply_##outer(apply_##inner(x[0], x[1]), x[2]))
PAIRS(X)
#undef X

VECTOR_PRIMITIVE(over_magnitude, 3, x[0] / (magnitude(x[1]) + x[2]))
PRIMITIVE_REPEATING(two_products, 5, 1 << 4, apply_MUL(x[0], x[1]) + apply_MUL(x[2] * x[4], x[3]))
VECTOR_PRIMITIVE(ramp, 5, at_most(x[4], at_least(x[3], apply_MUL(x[0], x[1]) + x[2])))
PRIMITIVE_REPEATING(select_less, 4, 1 << 0 | 1 << 3, choose(x[0] < x[1], x[2], x[3]))

INLINE void dequantize(const operation *given, bool is_signed) {
  const operation work = *given;
  for (int64_t r = 0; r < work.rows; r++) {
    vec copies[2];
    cursor in[2] = {open_row(&work, 1, r, &copies[0]), open_row(&work, 2, r, &copies[1])};
    const uint8_t *codes = row_of(work.in[0], r);
    float *out = row_of(work.out, r);
    int64_t left = work.columns;
#pragma GCC unroll 4
    for (; left >= LANES; left -= LANES, codes += LANES, out += LANES, advance(in, 2, LANES))
      store(out, (load_as_floats(codes, LANES, is_signed) - load(in[0].next)) * load(in[1].next));
    if (!left) continue;
    const vec shifted = load_as_floats(codes, left, is_signed) - load_first(in[0].next, left);
    store_first(out, shifted * load_first(in[1].next, left), left);
  }
}

static void dequantize_uint8(const operation *work) { dequantize(work, false); }
static void dequantize_int8(const operation *work) { dequantize(work, true); }

// ---- Results that are bytes ----

typedef enum byte_result {
  EQUALS,
  IS_LESS,
  IS_AT_MOST,
  TIMES_TO_UINT8,
  OVER_TO_UINT8,
  TIMES_TO_INT8,
  OVER_TO_INT8
} byte_result;

INLINE int arity_of(byte_result what) { return what >= TIMES_TO_UINT8 ? 3 : 2; }

// A mask, or a code that is still a float.
INLINE vec wide_result(byte_result what, const cursor *in, int64_t ahead, int64_t count) {
  if (count <= 0) return (vec){0};
  vec x[3];
  UNROLLED
    for (int k = 0; k < arity_of(what); k++) x[k] = load_up_to(in[k].next + ahead * in[k].step, count);
  if (what < TIMES_TO_UINT8) return (vec)(what == EQUALS ? x[0] == x[1] : what == IS_LESS ? x[0] < x[1] : x[0] <= x[1]);
  const float lowest = what >= TIMES_TO_INT8 ? -128 : 0;
  const vec scaled = what == OVER_TO_UINT8 || what == OVER_TO_INT8 ? x[0] / x[1] : x[0] * x[1];
  return at_most(splat(lowest + 255), at_least(splat(lowest), vec_round(scaled) + x[2]));
}

INLINE byte_vec byte_results(byte_result what, const cursor *in, int64_t count) {
  vec x[4];
  UNROLLED
    for (int i = 0; i < 4; i++) x[i] = wide_result(what, in, i * LANES, count - i * LANES);
  return what >= TIMES_TO_UINT8 ? round_to_bytes(x[0], x[1], x[2], x[3])
                                : masks_to_bools((ivec)x[0], (ivec)x[1], (ivec)x[2], (ivec)x[3]);
}

// With one scale and one zero point, the bounds are left to the packing. Returns how many columns it did.
INLINE int64_t quantize_alike(uint8_t *out, const float *x, int64_t columns, float scale, float zero,
                              byte_result what) {
  if (!(fabsf(zero) <= 255)) return 0;
  const bool is_signed = what >= TIMES_TO_INT8, divides = what == OVER_TO_UINT8 || what == OVER_TO_INT8;
  int64_t done = 0;
  for (; done + VECTOR_BYTES <= columns; done += VECTOR_BYTES) {
    vec scaled[4];
    UNROLLED
      for (int i = 0; i < 4; i++) {
        const vec given = load(x + done + i * LANES);
        scaled[i] = at_most(splat(1024), divides ? given / scale : given * scale);
        if (is_signed) scaled[i] = choose(is_nan(scaled[i]), splat(-zero), scaled[i]);
      }
    store_bytes(out + done, saturate_to_bytes(scaled, (int16_t)zero, is_signed), VECTOR_BYTES);
  }
  return done;
}

INLINE void run_to_bytes(const operation *work, byte_result what) {
  for (int64_t r = 0; r < work->rows; r++) {
    vec copies[3];
    cursor in[3];
    UNROLLED
      for (int k = 0; k < arity_of(what); k++) in[k] = open_row(work, k, r, &copies[k]);
    uint8_t *out = row_of(work->out, r);
    int64_t left = work->columns;
    if (what >= TIMES_TO_UINT8 && work->repeated == 6) {
      const int64_t done = quantize_alike(out, in[0].next, left, copies[1][0], copies[2][0], what);
      left -= done, out += done, advance(in, 1, done);
    }
    for (; left >= VECTOR_BYTES; left -= VECTOR_BYTES, out += VECTOR_BYTES, advance(in, arity_of(what), VECTOR_BYTES))
      store_bytes(out, byte_results(what, in, VECTOR_BYTES), VECTOR_BYTES);
    if (left) store_bytes(out, byte_results(what, in, left), left);
  }
}

static void float_EQUAL(const operation *work) { run_to_bytes(work, EQUALS); }
static void float_LESS(const operation *work) { run_to_bytes(work, IS_LESS); }
static void float_LESS_EQUAL(const operation *work) { run_to_bytes(work, IS_AT_MOST); }
static void multiply_to_uint8(const operation *work) { run_to_bytes(work, TIMES_TO_UINT8); }
static void divide_to_uint8(const operation *work) { run_to_bytes(work, OVER_TO_UINT8); }
static void multiply_to_int8(const operation *work) { run_to_bytes(work, TIMES_TO_INT8); }
static void divide_to_int8(const operation *work) { run_to_bytes(work, OVER_TO_INT8); }

// ---- From bytes to bytes ----

typedef struct byte_recipe {
  bool is_signed, multiplies, divides;
} byte_recipe;

INLINE byte_vec requantized(byte_recipe what, const requantizing *how, const uint8_t *a, const uint8_t *b) {
  vec results[4];
  UNROLLED
    for (int i = 0; i < 4; i++) {
      const vec x =
          apply_MUL(load_as_floats(a + i * LANES, LANES, what.is_signed) - how->zeros[0], splat(how->scales[0]));
      const vec y =
          apply_MUL(load_as_floats(b + i * LANES, LANES, what.is_signed) - how->zeros[1], splat(how->scales[1]));
      const vec real = what.multiplies ? x * y : x + y;
      results[i] = what.divides ? real / how->factor : real * how->factor;
    }
  return saturate_to_bytes(results, how->zero, what.is_signed);
}

// Neither operand is repeated.
INLINE void requantize(const operation *given, byte_recipe what) {
  const operation work = *given;
  const requantizing how = *(const requantizing *)work.in[2].data;
  for (int64_t r = 0; r < work.rows; r++) {
    const uint8_t *a = row_of(work.in[0], r), *b = row_of(work.in[1], r);
    uint8_t *out = row_of(work.out, r);
    int64_t i = 0;
    for (; i + VECTOR_BYTES <= work.columns; i += VECTOR_BYTES)
      store_bytes(out + i, requantized(what, &how, a + i, b + i), VECTOR_BYTES);
    if (i == work.columns) continue;
    const byte_vec ends[] = {load_bytes(a + i, work.columns - i), load_bytes(b + i, work.columns - i)};
    store_bytes(out + i, requantized(what, &how, (const uint8_t *)ends, (const uint8_t *)(ends + 1)), work.columns - i);
  }
}

#define BYTE_RECIPES(X) X(0, 0, 0) X(0, 0, 1) X(0, 1, 0) X(0, 1, 1) X(1, 0, 0) X(1, 0, 1) X(1, 1, 0) X(1, 1, 1)
#define X(a, b, c) \
  static void requantize_##a##b##c(const operation *work) { requantize(work, (byte_recipe){a, b, c}); }
BYTE_RECIPES(X)
#undef X

#ifdef __AVX2__
INLINE byte_vec repeat_line(const void *sixteen) {
#ifdef __AVX512F__
  return (byte_vec)_mm512_broadcast_i32x4(_mm_loadu_si128(sixteen));
#else
  return (byte_vec)_mm256_broadcastsi128_si256(_mm_loadu_si128(sixteen));
#endif
}

// A shuffle looks up 16 entries, and gives 0 for a negative index. Each of `steps` has 16 entries XORed with the 16
// before them in their half of the table, so that those which a code reaches add up to its own.
INLINE byte_vec shuffle_through(const byte_vec *steps, byte_vec codes) {
  byte_vec index = codes & 127, halves[2] = {0};
  UNROLLED
    for (int k = 0; k < 8; k++, index -= 16)
      for (int half = 0; half < 2; half++)
        halves[half] ^= (byte_vec)X86(shuffle_epi8)((x86_vec)steps[8 * half + k], (x86_vec)index);
  return halves[0] ^ ((halves[0] ^ halves[1]) & (byte_vec)(codes > 127));
}
#endif

static void look_up(const operation *given) {
  const operation work = *given;
  const uint8_t *table = row_of(work.in[1], 0);
  int64_t whole = 0;
#ifdef __AVX2__
  whole = work.columns / VECTOR_BYTES * VECTOR_BYTES;
  byte_vec steps[16], before = {0};
  for (int k = 0; whole && k < 16; k++) {
    const byte_vec entries = repeat_line(table + 16 * k);
    steps[k] = k % 8 ? entries ^ before : entries, before = entries;
  }
  for (int64_t r = 0; r < work.rows; r++)
    for (int64_t i = 0; i < whole; i += VECTOR_BYTES)
      store_words((char *)row_of(work.out, r) + i,
                  (uvec)shuffle_through(steps, (byte_vec)load_words((char *)row_of(work.in[0], r) + i)));
#endif
  for (int64_t r = 0; r < work.rows; r++) {
    const uint8_t *codes = row_of(work.in[0], r);
    uint8_t *out = row_of(work.out, r);
#pragma GCC unroll 8
    for (int64_t i = whole; i < work.columns; i++) out[i] = table[codes[i]];
  }
}

// ---- 16-bit floats ----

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

PLAIN_LOOP(widen_bfloat, 1, uint16_t, uint32_t, (uint32_t)a << 16)
PLAIN_LOOP(narrow_to_bfloat, 1, uint32_t, uint16_t, to_bfloat(a))
PLAIN_LOOP(widen_half_plainly, 1, uint16_t, uint32_t, from_half(a))
PLAIN_LOOP(narrow_to_half_plainly, 1, uint32_t, uint16_t, to_half(a))

// The processor converts whole vectors of FP16 where it can. The last of a row overlaps the one before.
INLINE void convert_halves(const operation *given, bool widens) {
#ifdef __AVX2__
  typedef long long halves __attribute__((vector_size(2 * LANES), aligned(1), may_alias));
  const operation work = *given;
  const int64_t last = work.columns - LANES;
  for (int64_t r = 0; last >= 0 && !work.repeated && r < work.rows; r++) {
    uint16_t *narrow = row_of(widens ? work.in[0] : work.out, r);
    float *wide = row_of(widens ? work.out : work.in[0], r);
    for (int64_t i = 0, begin = 0; i < work.columns; i += LANES, begin = MIN(i, last)) {
      if (widens)
        store(wide + begin, X86(cvtph_ps)(*(const halves *)(narrow + begin)));
      else
        *(halves *)(narrow + begin) = X86(cvtps_ph)(load(wide + begin), _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
    }
  }
  if (last >= 0 && !work.repeated) return;
#endif
  (widens ? widen_half_plainly : narrow_to_half_plainly)(given);
}

static void widen_half(const operation *work) { convert_halves(work, true); }
static void narrow_to_half(const operation *work) { convert_halves(work, false); }

#define RECIPE_ENTRY(a, b, c) [a][b][c] = requantize_##a##b##c,
#define UNARY_ENTRY(id, fn) [FN_##id] = float_##id,
#define BINARY_ENTRY(id) [FN_##id] = float_##id,
#define PAIR_ENTRY(inner, outer) [FN_##inner - FN_ADD][FN_##outer - FN_ADD] = inner##_then_##outer,

const elementwise_kernels FOR_THIS_ISA(elementwise) = {
    .calls = {UNARY_CALLS(UNARY_ENTRY) BINARY_CALLS(BINARY_ENTRY) BINARY_ENTRY(EQUAL) BINARY_ENTRY(LESS)
                  BINARY_ENTRY(LESS_EQUAL)[FN_SELECT] = float_SELECT},
    .pairs = {PAIRS(PAIR_ENTRY)},
    .select_less = select_less,
    .ramp = ramp,
    .over_magnitude = over_magnitude,
    .two_products = two_products,
    .dequantize = {dequantize_uint8, dequantize_int8},
    .quantize = {{multiply_to_uint8, divide_to_uint8}, {multiply_to_int8, divide_to_int8}},
    .requantize = {BYTE_RECIPES(RECIPE_ENTRY)},
    .look_up = look_up,
    .widen_half = widen_half,
    .widen_bfloat = widen_bfloat,
    .narrow_to_half = narrow_to_half,
    .narrow_to_bfloat = narrow_to_bfloat,
};
