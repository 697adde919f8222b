// The scalar functions of graph/function.h. With APPROXIMATE set, results are about to be rounded to 16 bits, and the
// activations use the special function unit directly.
#pragma once
#include "overflow.cuh"

INLINE float quick_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
INLINE float quick_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}
INLINE float quick_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
INLINE float square(float x) { return x * x; }
constexpr float LOG2_E = 1.4426950408889634f;

template <class Stored, class From> INLINE auto fn_cast(From x) {
  typedef decltype(widen(Stored())) To;
  if constexpr (same<To, bool>)
    return x != 0;
  else if constexpr (same<Stored, float> && (same<From, i8> || same<From, u8>))
    return __int_as_float(0x4b400000 + x) - 0x1.8p23f;  // exact, and faster than a conversion
  else if constexpr (is_float<From> && !is_float<To>)
    return widen(narrow<Stored>(x != x ? 0 : same<To, u64> && x >= 0 ? (u64)x : (u64)(i64)x));
  else
    return widen(narrow<Stored>(x));
}

// A byte goes from its word into a float's last bits by one dot product. `zero` is a whole number, and is taken off.
template <class T, int N, bool IN_WORDS>
INLINE float lane_as_float(const Vec<T, N, IN_WORDS> &x, int lane, float zero = 0) {
  if constexpr (IN_WORDS && same<T, u8>)
    return __uint_as_float(__dp4a(x.words[lane / 4], 1u << lane % 4 * 8, 0x4b400000u)) - (0x1.8p23f + zero);
  else if constexpr (IN_WORDS && same<T, i8>)
    return __int_as_float(__dp4a((i32)x.words[lane / 4], 1 << lane % 4 * 8, 0x4b400000)) - (0x1.8p23f + zero);
  else
    return fn_cast<float>(widen(x[lane])) - zero;
}

// What a whole number would be after a cast to an integer and back, which loses NaN and the sign of zero.
INLINE float as_if_integer(float x) { return x < 0 || x > 0 ? x : 0; }

// To the nearest i8, u8 or E4M3 in range.
template <class Byte> INLINE Byte saturate(float x) {
  if constexpr (same<Byte, E4M3>) {
    return narrow<E4M3>(x > 448 ? 448 : x < -448 ? -448 : x);
  } else {
    int code;
    if constexpr (is_signed<Byte>) asm("cvt.rni.sat.s8.f32 %0, %1;" : "=r"(code) : "f"(x));
    if constexpr (!is_signed<Byte>) asm("cvt.rni.sat.u8.f32 %0, %1;" : "=r"(code) : "f"(x));
    return Byte(code);
  }
}

// Likewise for two, which go below the low half of `above`. The assembler makes one instruction of it.
template <class Byte> INLINE u32 saturate_pair(float low, float high, u32 above) {
  if constexpr (same<Byte, u8>)
    asm("cvt.pack.sat.u8.s32.b32 %0, %2, %1, %0;" : "+r"(above) : "r"(__float2int_rn(low)), "r"(__float2int_rn(high)));
  else if constexpr (same<Byte, i8>)
    asm("cvt.pack.sat.s8.s32.b32 %0, %2, %1, %0;" : "+r"(above) : "r"(__float2int_rn(low)), "r"(__float2int_rn(high)));
  else
#if __CUDA_ARCH__ >= 890
    asm("{.reg .b16 pair; cvt.rn.satfinite.e4m3x2.f32 pair, %2, %1; mov.b32 %0, {pair, %3};}"
        : "=r"(above)
        : "f"(low), "f"(high), "h"((u16)above));
#else
    above = above << 16 | saturate<Byte>(high).bits << 8 | saturate<Byte>(low).bits;
#endif
  return above;
}

template <class Byte, int N> INLINE Packed<Byte, N> saturate_all(const Vec<float, N> &x) {
  Packed<Byte, N> codes;
  if constexpr (N % 4 == 0) {
    UNROLLED (int i = 0; i < N; i += 4)
      codes.words[i / 4] = saturate_pair<Byte>(x[i], x[i + 1], saturate_pair<Byte>(x[i + 2], x[i + 3], 0));
  } else {
    UNROLLED (int i = 0; i < N; i++) codes[i] = saturate<Byte>(x[i]);
  }
  return codes;
}

#define UNARY(name, ...) \
  template <class T> INLINE T fn_##name(T x) { return __VA_ARGS__; }
#define BINARY(name, ...) \
  template <class T> INLINE T fn_##name(T x, T y) { return __VA_ARGS__; }
#define FROM_LIBRARY(name) UNARY(name, name(x))

FROM_LIBRARY(floor);
FROM_LIBRARY(ceil);
FROM_LIBRARY(sqrt);
FROM_LIBRARY(exp);
FROM_LIBRARY(log);
FROM_LIBRARY(sin);
FROM_LIBRARY(cos);
FROM_LIBRARY(tan);
FROM_LIBRARY(asin);
FROM_LIBRARY(acos);
FROM_LIBRARY(atan);
FROM_LIBRARY(sinh);
FROM_LIBRARY(cosh);
FROM_LIBRARY(tanh);
FROM_LIBRARY(asinh);
FROM_LIBRARY(acosh);
FROM_LIBRARY(atanh);
FROM_LIBRARY(erf);

UNARY(neg, -x);
UNARY(sign, x > 0 ? T(1) : x < 0 ? T(-1) : x);
UNARY(not, same<T, bool> ? !x : ~(u64)x);
UNARY(round, rint(x));
UNARY(softplus, fmax(x, T(0)) + log1p(exp(-fabs(x))));
UNARY(sigmoid, 1 / (1 + exp(-x)));
UNARY(silu, x / (1 + exp(-x)));
template <class T> INLINE T fn_affine_silu(T x, T scale, T bias) { return fn_silu(x * scale + bias); }
UNARY(gelu, T(0.5) * x * erfc(x * T(-0.70710678118654752)));
template <class T> INLINE T fn_rough_gelu(T x, T scale) { return fn_gelu(x) * scale; }
UNARY(gelu_tanh, T(0.5) * x * (1 + tanh(x * (T(0.79788456080286536) + T(0.03567740813630012) * x * x))));

#if APPROXIMATE
INLINE float fn_sigmoid(float x) { return quick_reciprocal(1 + quick_exp2(-LOG2_E * x)); }
INLINE float gate_by_tanh(float x, float argument) { return fmaf(0.5f * x, quick_tanh(argument), 0.5f * x); }
INLINE float fn_silu(float x) { return gate_by_tanh(x, 0.5f * x); }
// Of x * scale + bias. Those two are halved apart, which a loop over rows does only once.
INLINE float fn_affine_silu(float x, float scale, float bias) {
  const float half = fmaf(0.5f * scale, x, 0.5f * bias);
  return fmaf(half, quick_tanh(half), half);
}
INLINE float fn_gelu_tanh(float x) { return gate_by_tanh(x, x * fmaf(x * x, 0.0356774081f, 0.7978845608f)); }
// An odd quintic fitted to atanh(erf(x / sqrt 2)); the formula is within 3e-5 of GELU.
INLINE float fn_gelu(float x) {
  const float s = fminf(x * x, 36.0f);
  return gate_by_tanh(x, x * fmaf(s, fmaf(s, -3.5151679e-4f, 0.037005646f), 0.79750788f));
}
// Times `scale`, after a product of 8-bit operands, whose tensor cores would otherwise wait for it. A cubic is within
// 3e-4, and needs no limit. The halving comes last, where it joins the scale and a zero point.
INLINE float fn_rough_gelu(float x, float scale) {
  return fmaf(x, quick_tanh(x * fmaf(x * x, 0.0347f, 0.80015f)), x) * (0.5f * scale);
}
#endif

template <class T> INLINE T fn_abs(T x) {
  if constexpr (is_float<T>)
    return fabs(x);
  else
    return x < 0 ? T(0 - (u64)x) : x;
}

// Integers wrap, so they are computed unsigned.
template <class T> INLINE auto wrapping(T x) {
  if constexpr (is_float<T>)
    return x;
  else if constexpr (sizeof(T) == 8)
    return (u64)x;
  else
    return (u32)x;
}

BINARY(add, wrapping(x) + wrapping(y));
BINARY(sub, wrapping(x) - wrapping(y));
BINARY(mul, wrapping(x) * wrapping(y));
BINARY(min, x < y || x != x ? x : y);
BINARY(max, x > y || x != x ? x : y);
BINARY(and, x &y);
BINARY(or, x | y);
BINARY(xor, x ^ y);
BINARY(shift_left, (u64)y < 64 ? (u64)x << y : 0);
BINARY(shift_right, x < 0 ? (i64)x >> min((u64)y, 63ull) : (u64)y < 64 ? (u64)x >> y : 0);

#if __CUDA_ARCH__ >= 800
INLINE float fn_min(float x, float y) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
}
INLINE float fn_max(float x, float y) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
}
#endif

// The maximum of two vectors of a stored type.
template <class T, int V> INLINE Vec<T, V> higher_lanes(Vec<T, V> a, const Vec<T, V> &b) {
#if __CUDA_ARCH__ >= 800
  if constexpr (same<T, F16> && V > 1) {
    UNROLLED (int i = 0; i < V / 2; i++) asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a.words[i]) : "r"(b.words[i]));
    return a;
  }
#endif
  Vec<float, V> higher;
  UNROLLED (int v = 0; v < V; v++) higher[v] = fn_max(widen(a[v]), widen(b[v]));
  return narrow_all<T>(higher);
}

// As if they were multiplied in FP32, which is exact, and then rounded.
template <int V> INLINE Vec<F16, V> multiply_lanes(Vec<F16, V> a, const Vec<F16, V> &b) {
  UNROLLED (int i = 0; i < V / 2; i++) asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a.words[i]) : "r"(b.words[i]));
  return a;
}

template <class T> INLINE T fn_div(T x, T y) {
  if constexpr (is_float<T>)
    return x / y;
  else
    return !y ? 0 : is_signed<T> && y == T(-1) ? T(0 - (u64)x) : x / y;
}

template <class T> INLINE T fn_fmod(T x, T y) {
  if constexpr (is_float<T>)
    return fmod(x, y);
  else
    return !y || (is_signed<T> && y == T(-1)) ? 0 : x % y;
}

template <class T> INLINE T fn_mod(T x, T y) {
  const T rest = fn_fmod(x, y);
  return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

template <class T> INLINE T fn_pow(T x, T y) {
  if constexpr (is_float<T>) {
    return y == 2 ? x * x : pow(x, y);
  } else {
    if (y < 0 && x != 1 && x != T(-1)) return 0;
    u64 power = 1, base = x;
    for (u64 exponent = y; exponent; exponent >>= 1, base *= base)
      if (exponent & 1) power *= base;
    return power;
  }
}

template <class T> INLINE bool fn_equal(T x, T y) { return x == y; }
template <class T> INLINE bool fn_less(T x, T y) { return x < y; }
template <class T> INLINE bool fn_less_equal(T x, T y) { return x <= y; }
template <class T> INLINE T fn_select(bool condition, T then, T otherwise) { return condition ? then : otherwise; }
