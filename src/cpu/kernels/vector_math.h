// Transcendental functions on vectors, good to a few units in the last place. NaN passes through all of them.
// The polynomials are minimax fits, except where a series is named.
#pragma once

#include <math.h>

#include "cpu/kernels/vector.h"

// c[0] + c[1] x + c[2] x^2 + ...
INLINE vec horner(vec x, const float *c, int count) {
  vec sum = splat(c[count - 1]);
  UNROLLED
    for (int i = count - 2; i >= 0; i--) sum = sum * x + c[i];
  return sum;
}
#define POLYNOMIAL(x, ...) horner(x, (const float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__}) / sizeof(float))

// Halves go to even. From 2^23 on, every float is whole.
INLINE vec vec_round(vec x) {
#if defined(__AVX512F__)
  return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#elif defined(__AVX2__)
  return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#elif defined(__aarch64__)
  return vrndnq_f32(x);
#else
  const vec size = magnitude(x);
  return choose(size < 0x1p23f, with_sign_of(size + 0x1p23f - 0x1p23f, x), x);
#endif
}

INLINE vec vec_floor(vec x) {
  const vec nearest = vec_round(x);
  return choose(nearest > x, nearest - 1, nearest);
}

INLINE vec vec_ceil(vec x) { return -vec_floor(-x); }

// Splits e^x into the result times 2^n. The low bits of `biased` hold n + 127.
INLINE vec exp_fraction(vec x, vec *biased) {
  const float shift = 0x1.8p23f + 127, ln2_high = 0x1.62e4p-1f, ln2_low = 1.42860677e-6f;
  *biased = x * 1.44269504f + shift;
  const vec n = *biased - shift, rest = x - n * ln2_high - n * ln2_low;
  return POLYNOMIAL(rest, 1, 0.999999707f, 0.499991495f, 0.166676362f, 0.0418979286f, 0.00829031219f);
}

// For x from -88 to 89. It reaches zero and infinity a little early, which is harmless inside other functions.
INLINE vec exp_in_range(vec x) {
  vec biased;
  const vec fraction = exp_fraction(x, &biased);
  return fraction * (vec)((uvec)biased << 23);
}

INLINE vec exp_of_negative(vec x) { return exp_in_range(at_least(splat(-88), x)); }
INLINE vec exp_roughly(vec x) { return exp_of_negative(at_most(splat(89), x)); }

// It reaches subnormal results and the largest ones, for which a plain multiplication takes two steps.
INLINE vec vec_exp(vec x) {
  vec biased;
  const vec fraction = exp_fraction(at_least(splat(-105), at_most(splat(89), x)), &biased);
#ifdef __AVX512F__
  return _mm512_scalef_ps(fraction, biased - (0x1.8p23f + 127));
#else
  const uvec both = (uvec)biased - (uvec)splat(0x1.8p23f) + 127, half = both >> 1;
  return fraction * (vec)(half << 23) * (vec)((both - half) << 23);
#endif
}

// log(1 + x), for x from -0.3 to 1, by the series of atanh.
INLINE vec log_near_one(vec x) {
  const vec s = x / (x + 2);
  return s * POLYNOMIAL(s * s, 2, 2.f / 3, 2.f / 5, 2.f / 7, 2.f / 9, 2.f / 11, 2.f / 13);
}

INLINE vec vec_log(vec x) {
  const ivec subnormal = x < 0x1p-126f;
  const uvec bits = (uvec)choose(subnormal, x * 0x1p23f, x);
  const ivec exponent = (ivec)(bits - (uvec)splat(0.70710678f)) >> 23;
  const vec fraction = (vec)(bits - ((uvec)exponent << 23));
  const vec result =
      __builtin_convertvector(exponent - (subnormal & 23), vec) * 0.693147181f + log_near_one(fraction - 1);
  return choose(x > 0, choose(x < INFINITY, result, x), choose(x == 0, splat(-INFINITY), splat(NAN)));
}

INLINE vec vec_sigmoid(vec x) { return 1 / (1 + exp_roughly(-x)); }

INLINE vec vec_softplus(vec x) { return at_least(splat(0), x) + log_near_one(exp_of_negative(-magnitude(x))); }

INLINE vec clamp_magnitude(vec x, float bound) { return at_most(splat(bound), at_least(splat(-bound), x)); }

// These two are ratios of polynomials, which pass 1 before the bound.
INLINE vec vec_tanh(vec x) {
  x = clamp_magnitude(x, 10);
  const vec above = POLYNOMIAL(x * x, 1, 0.133810252f, 0.0034955875f, 2.06090717e-05f, 1.33546481e-08f);
  const vec below = POLYNOMIAL(x * x, 1, 0.467143416f, 0.0258769784f, 0.000328563357f, 7.77655259e-07f);
  return clamp_magnitude(x * above / below, 1);
}

INLINE vec vec_erf(vec x) {
  x = clamp_magnitude(x, 4.2f);
  const vec above =
      POLYNOMIAL(x * x, 1.12837911f, 0.190407306f, 0.0527488403f, 0.00376565475f, 0.000284883834f, 2.05008405e-06f);
  const vec below = POLYNOMIAL(x * x, 1, 0.502076805f, 0.114109464f, 0.0149692921f, 0.00116254517f, 3.80917409e-05f);
  return clamp_magnitude(x * above / below, 1);
}

// 2^x, for x from -1/2 to 1/2.
INLINE vec small_power_of_two(vec x) {
  return POLYNOMIAL(x, 1, 0.693146978f, 0.240222421f, 0.0555073375f, 0.00967151278f, 0.00132647273f);
}

// 2^x, for x from -127 to 128.
INLINE vec power_of_two(vec x) {
  const float shift = 0x1.8p23f + 127;
  const vec biased = x + shift, rest = x - (biased - shift);
  return (vec)((uvec)biased << 23) * small_power_of_two(rest);
}

// max(x, 0) - |x| Q(|x|), where Q is the tail of the normal distribution. Beyond 6.5, that product is below 3e-10.
INLINE vec vec_gelu(vec x) {
  const vec size = at_most(splat(6.5f), magnitude(x));
  const vec exponent = POLYNOMIAL(size, -1, -1.15113381f, -0.458971009f, -0.053156156f, 0.00792237379f,
                                  -0.000722892062f, 2.79817841e-05f);
  return at_least(splat(0), x) - size * power_of_two(exponent);
}

// x / (1 + 2^y). Rounding y costs accuracy only where the result is tiny.
INLINE vec gate(vec x, vec y, bool may_divide) {
#ifdef __AVX512F__
  // Except on AMD's processors, a division of this width takes longer than all the rest, so a step of Newton's method
  // refines an estimate. Its error is NaN where the divisor is infinite, and is then replaced.
  y = at_least(splat(-64), y);
  const vec rest = _mm512_reduce_ps(y, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
  const vec divisor = 1 + _mm512_scalef_ps(small_power_of_two(rest), y - rest), estimate = _mm512_rcp14_ps(divisor);
  return may_divide ? x / divisor : x * (estimate + estimate * _mm512_min_ps(1 - divisor * estimate, splat(1)));
#else
  (void)may_divide;
  return x / (1 + power_of_two(at_least(splat(-127), at_most(splat(128), y))));
#endif
}

INLINE vec vec_silu(vec x) { return gate(x, x * -1.44269504f, false); }
INLINE vec vec_silu_by_division(vec x) { return gate(x, x * -1.44269504f, true); }
INLINE vec vec_gelu_tanh(vec x) { return gate(x, x * POLYNOMIAL(x * x, -2.30220820f, -0.102943240f), false); }

// ---- Activations ----

// Applies the kinds that cost a few instructions, to vectors that stay in registers.
INLINE void activate_cheaply(const activation *how, vec *x, int count) {
  if (how->kind == ACTIVATE_CLAMP) {
    const vec low = splat(how->low), high = splat(how->high);
    UNROLLED
      for (int i = 0; i < count; i++) x[i] = at_most(high, at_least(low, x[i]));
  } else if (how->kind == ACTIVATE_LEAKY) {
    const vec slope = splat(how->slope);
    UNROLLED
      for (int i = 0; i < count; i++) x[i] = choose(x[i] < 0, x[i] * slope, x[i]);
  } else if (how->kind == ACTIVATE_HARD_SWISH) {
    const vec slope = splat(how->slope);
    UNROLLED
      for (int i = 0; i < count; i++) x[i] *= at_most(splat(1), at_least(splat(0), x[i] * slope + 0.5f));
  }
}

// Several rows go side by side, since the chain of operations on one vector is long.
INLINE void activate_rows(vec (*activate)(vec), float *x, int64_t pitch, int64_t rows, int64_t columns) {
  enum { ABREAST = 4 };
  for (; rows >= ABREAST && columns % LANES == 0; rows -= ABREAST, x += ABREAST * pitch)
    for (int64_t i = 0; i < columns; i += LANES) {
      vec values[ABREAST];
      UNROLLED
        for (int r = 0; r < ABREAST; r++) values[r] = load(x + r * pitch + i);
      UNROLLED
        for (int r = 0; r < ABREAST; r++) values[r] = activate(values[r]);
      UNROLLED
        for (int r = 0; r < ABREAST; r++) store(x + r * pitch + i, values[r]);
    }
  for (; rows; rows--, x += pitch)
    for (int64_t i = 0; i < columns; i += LANES)
      store_up_to(x + i, activate(load_up_to(x + i, columns - i)), columns - i);
}

// Applies the other kinds, to rows that have just been stored.
static inline void activate_stored(activation_kind kind, float *x, int64_t pitch, int64_t rows, int64_t columns) {
#ifdef __AVX512F__
  if (kind == ACTIVATE_SILU && __builtin_cpu_is("amd")) {
    activate_rows(vec_silu_by_division, x, pitch, rows, columns);
    return;
  }
#endif
  if (kind == ACTIVATE_SILU) activate_rows(vec_silu, x, pitch, rows, columns);
  if (kind == ACTIVATE_GELU) activate_rows(vec_gelu, x, pitch, rows, columns);
}
