// Circular and hyperbolic functions and their inverses, in the manner of vector_math.h.
#pragma once

#include "cpu/kernels/vector_math.h"

// ---- Circular ----

// Beyond this many radians, the reduction below is not exact.
static const float largest_angle = 0x1p20f;

// The sine and the cosine of what is left of an angle once its nearest number of quarter turns is taken off.
typedef struct reduced_angle {
  vec sine, cosine;
  ivec quarters;
} reduced_angle;

INLINE reduced_angle reduce_angle(vec x) {
  typedef double wide_vec __attribute__((vector_size(8 * LANES)));
  const double quarter_high = 0x1.921fb544p0, quarter_low = 0x1.0b4611a626331p-34;
  const vec biased = x * 0.636619772f + 0x1.8p23f;
  const wide_vec turns = __builtin_convertvector(biased - 0x1.8p23f, wide_vec);
  const vec r =
      __builtin_convertvector(__builtin_convertvector(x, wide_vec) - turns * quarter_high - turns * quarter_low, vec);
  return (reduced_angle){r * POLYNOMIAL(r * r, 1, -1.f / 6, 1.f / 120, -1.f / 5040, 1.f / 362880),
                         POLYNOMIAL(r * r, 1, -1.f / 2, 1.f / 24, -1.f / 720, 1.f / 40320, -1.f / 3628800),
                         (ivec)biased};
}

INLINE vec sine_of(reduced_angle x, ivec quarters) {
  return (vec)((uvec)choose((quarters & 1) != 0, x.cosine, x.sine) ^ ((uvec)quarters & 2) << 30);
}

// The C library takes the lanes that are too large.
INLINE vec unless_large(vec x, vec result, float (*exact)(float)) {
  if (__builtin_expect(!lanes_set(magnitude(x) > largest_angle), 1)) return result;
  for (int i = 0; i < LANES; i++)
    if (fabsf(x[i]) > largest_angle) result[i] = exact(x[i]);
  return result;
}

INLINE vec vec_sin(vec x) {
  const reduced_angle angle = reduce_angle(x);
  return unless_large(x, sine_of(angle, angle.quarters), sinf);
}

INLINE vec vec_cos(vec x) {
  const reduced_angle angle = reduce_angle(x);
  return unless_large(x, sine_of(angle, (ivec)((uvec)angle.quarters + 1)), cosf);
}

INLINE vec vec_tan(vec x) {
  const reduced_angle angle = reduce_angle(x);
  const ivec odd = (angle.quarters & 1) != 0;
  return unless_large(x, choose(odd, -angle.cosine, angle.sine) / choose(odd, angle.sine, angle.cosine), tanf);
}

// Of a point whose coordinates are not negative.
INLINE vec angle_of(vec x, vec y) {
  const ivec steep = y > x;
  const vec t = choose(steep, x, y) / choose(steep, y, x);
  const vec small = t * POLYNOMIAL(t * t, 1, -0.333331262f, 0.199931449f, -0.142058882f, 0.106455627f, -0.0750860015f,
                                   0.0426976752f, -0.0160525677f, 0.00284213663f);
  return choose(steep, 1.57079633f - small, small);
}

INLINE vec vec_atan(vec x) { return with_sign_of(magnitude(angle_of(splat(1), magnitude(x))), x); }
INLINE vec vec_asin(vec x) {
  return with_sign_of(magnitude(angle_of(square_root((1 - x) * (1 + x)), magnitude(x))), x);
}

INLINE vec vec_acos(vec x) {
  const vec acute = angle_of(magnitude(x), square_root((1 - x) * (1 + x)));
  return choose(x < 0, 3.14159265f - acute, acute);
}

// ---- Hyperbolic ----

// (e^x + sign e^-x) / 2, by way of e^(x/2), so that it overflows no sooner than it must.
INLINE vec halved_exponentials(vec x, float sign) {
  const vec root = exp_roughly(magnitude(x) * 0.5f);
  return root * 0.5f * root + sign * 0.5f / (root * root);
}

INLINE vec vec_cosh(vec x) { return halved_exponentials(x, 1); }

INLINE vec vec_sinh(vec x) {
  const vec series = x * POLYNOMIAL(x * x, 1, 1.f / 6, 1.f / 120, 1.f / 5040, 1.f / 362880);
  return choose(magnitude(x) < 1, series, with_sign_of(halved_exponentials(x, -1), x));
}

// log(1 + x), where x is not negative.
INLINE vec vec_log1p(vec x) { return choose(x < 1, log_near_one(x), vec_log(1 + x)); }

// log(1 + excess), unless x is so large that this is log(2 x) and `excess` may have overflowed.
INLINE vec area_of(vec x, vec excess) {
  const ivec huge = x > 0x1p20f;
  return vec_log1p(choose(huge, x - 1, excess)) + (vec)(huge & (ivec)splat(0.693147181f));
}

INLINE vec vec_asinh(vec x) {
  const vec size = magnitude(x);
  return with_sign_of(area_of(size, size + x * x / (1 + square_root(1 + x * x))), x);
}

INLINE vec vec_acosh(vec x) { return choose(x < 1, splat(NAN), area_of(x, x - 1 + square_root((x - 1) * (x + 1)))); }

INLINE vec vec_atanh(vec x) {
  const vec size = magnitude(x);
  return choose(size > 1, splat(NAN), with_sign_of(0.5f * vec_log1p(2 * size / (1 - size)), x));
}
