// What every kernel starts from: element types, vectors, and dependent launch. NVRTC has no standard headers.
#pragma once

typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned u32;
typedef long long i64;
typedef unsigned long long u64;

#define INLINE __device__ __forceinline__
#define PRAGMA(text) _Pragma(#text)
#define UNROLLED(...) _Pragma("unroll") for (__VA_ARGS__)
#define ROLLED(...) _Pragma("unroll 1") for (__VA_ARGS__)
#define UNROLLED_BY(factor, ...) PRAGMA(unroll factor) for (__VA_ARGS__)
#define KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__) run(const __grid_constant__ Params p)
#define INFINITE __int_as_float(0x7f800000)
#define NOT_A_NUMBER __int_as_float(0x7fffffff)

struct __align__(64) TensorMap {
  u64 opaque[16];
};

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
template <class T> constexpr bool is_float = same<T, float> || same<T, double>;
template <class T> constexpr bool is_signed = T(-1) < T(0);

template <class To, class From> INLINE To bit_cast(const From &from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// ---- Dependent launch ----
// A kernel may start while the one before it still runs. Until it has waited, it may touch constants only.

INLINE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

INLINE void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

INLINE void begin_kernel() {
  let_next_kernel_start();
  await_previous_kernel();
}

// Kernels go forward and backward in turn, so that each starts on what the one before has just left in the cache.
INLINE u32 in_direction(u32 index, u32 count, bool backward) { return backward ? count - 1 - index : index; }
#define BLOCK_INDEX in_direction(blockIdx.x, gridDim.x, BACKWARD)

// ---- Stored types: each has a wider type that it is computed in ----

struct F16 {
  u16 bits;
};
struct BF16 {
  u16 bits;
};
template <class T, int BITS> struct SubByte { u8 bits; };
enum FloatStyle { IEEE, FINITE, ONE_ZERO, NO_NAN, POWER_OF_TWO };  // as in base/type.h
template <int EXPONENT, int MANTISSA, int BIAS, int STYLE> struct Minifloat {
  u8 bits;
  static constexpr u32 SIGN = 1 << (EXPONENT + MANTISSA), ONE = 1 << MANTISSA;
  static constexpr u32 LARGEST = SIGN - 1 - (STYLE == IEEE ? ONE : STYLE == FINITE || STYLE == POWER_OF_TWO);
};

typedef Minifloat<4, 3, 7, FINITE> E4M3;

template <class T> INLINE T widen(T x) { return x; }
INLINE float widen(BF16 x) { return __uint_as_float((u32)x.bits << 16); }
INLINE float widen(F16 x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}
template <class T, int BITS> INLINE T widen(SubByte<T, BITS> x) { return T(x.bits << (8 - BITS)) >> (8 - BITS); }
template <int E, int M, int BIAS, int STYLE> INLINE float widen(Minifloat<E, M, BIAS, STYLE> x) {
  const u32 code = x.bits & (x.SIGN - 1);
  if (STYLE == ONE_ZERO && x.bits == x.SIGN) return NOT_A_NUMBER;
  const float value = code > x.LARGEST ? (STYLE == IEEE && code % x.ONE == 0 ? INFINITE : NOT_A_NUMBER)
                      : code < x.ONE && STYLE != POWER_OF_TWO
                          ? ldexpf(code, 1 - BIAS - M)
                          : ldexpf(x.ONE + code % x.ONE, (int)(code / x.ONE) - BIAS - M);
  return x.bits & x.SIGN ? -value : value;
}

template <class T, class From> INLINE void assign(T &to, From x) { to = T(x); }
template <class From> INLINE void assign(F16 &to, From x) {
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(to.bits) : "f"(float(x)));
}
template <class From> INLINE void assign(BF16 &to, From from) {
  const float x = from;
  const u32 bits = __float_as_uint(x);
  to.bits = x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
template <class T, int BITS, class From> INLINE void assign(SubByte<T, BITS> &to, From x) {
  to.bits = u8(x) & ((1 << BITS) - 1);
}
template <int E, int M, int BIAS, int STYLE, class From>
INLINE void assign(Minifloat<E, M, BIAS, STYLE> &to, From from) {
  constexpr int SUBNORMALS = STYLE != POWER_OF_TWO, LOWEST = SUBNORMALS - BIAS;
  const float x = from, magnitude = fabsf(x);
  const u32 sign = __float_as_int(x) < 0 ? to.SIGN : 0, all_ones = to.SIGN - 1;
  const int exponent = max(LOWEST, (int)(__float_as_uint(magnitude) >> 23) - 127);
  const u32 steps = (u32)rintf(ldexpf(magnitude, M - exponent));
  const u32 code = magnitude < INFINITE ? ((exponent - LOWEST) << M) + steps - (!SUBNORMALS && steps) : ~0u;
  const bool beyond = code > to.LARGEST;
  to.bits = STYLE == IEEE       ? sign | (x != x   ? all_ones
                                          : beyond ? to.LARGEST + 1
                                                   : code)
            : STYLE == FINITE   ? sign | (beyond ? all_ones : code)
            : STYLE == ONE_ZERO ? (beyond ? to.SIGN
                                   : code ? sign | code
                                          : 0)
            : STYLE == NO_NAN   ? (x != x ? to.SIGN : sign | (beyond ? to.LARGEST : code))
                                : (beyond || x < 0 ? all_ones : code);
}

#if __CUDA_ARCH__ >= 890
INLINE float widen(E4M3 x) {
  u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"((u16)x.bits));
  return widen(F16{(u16)pair});
}
// The instruction saturates, but what would round past 448 must become NaN.
INLINE void assign(E4M3 &to, float x) {
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(x));
  to.bits = pair | (fabsf(x) > 464);
}
#endif

template <class Stored, class From> INLINE Stored narrow(From x) {
  Stored stored;
  assign(stored, x);
  return stored;
}

// Two 16-bit floats in a register, by one instruction where there is one.
template <class Half> INLINE u32 pack_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  if constexpr (same<Half, F16>)
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  else
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  return pair;
#else
  return narrow<Half>(low).bits | (u32)narrow<Half>(high).bits << 16;
#endif
}

// ---- Vectors ----

template <class T> constexpr bool is_half = same<T, F16> || same<T, BF16>;

template <class T, int N, bool IN_WORDS = (N % 2 == 0 && is_half<T>)> struct Vec {
  T lanes[N];
  INLINE T &operator[](int i) { return lanes[i]; }
  INLINE const T &operator[](int i) const { return lanes[i]; }
};

// Narrow lanes stay in their words, or the compiler would give each a register of its own.
template <class T, int N> struct Vec<T, N, true> {
  u32 words[N * sizeof(T) / 4];
  INLINE T operator[](int i) const {
    if constexpr (sizeof(T) == 1) {
      return bit_cast<T>((u8)__byte_perm(words[i / 4], 0, 0x4440 + i % 4));
    } else {
      T low, high;
      asm("mov.b32 {%0, %1}, %2;" : "=h"(low.bits), "=h"(high.bits) : "r"(words[i / 2]));
      return i % 2 ? high : low;
    }
  }
};

// Lanes as they are in memory. Bytes are also computed in, so only here do they share words.
template <class T, int N> using Packed = Vec<T, N, (is_half<T> || sizeof(T) == 1) && N * sizeof(T) % 4 == 0>;

template <class Stored, class T, int N> INLINE Vec<Stored, N> narrow_all(const Vec<T, N> &wide) {
  Vec<Stored, N> stored;
  if constexpr (is_half<Stored> && N % 2 == 0) {
    UNROLLED (int i = 0; i < N; i += 2) stored.words[i / 2] = pack_pair<Stored>(wide[i], wide[i + 1]);
  } else {
    UNROLLED (int i = 0; i < N; i++) assign(stored[i], wide[i]);
  }
  return stored;
}

template <class Stored, int N, bool W> INLINE Vec<float, N> widen_all(const Vec<Stored, N, W> &stored) {
  Vec<float, N> wide;
  UNROLLED (int i = 0; i < N; i++) wide[i] = widen(stored[i]);
  return wide;
}

template <int N, class T> INLINE Vec<T, N> splat(T x) {
  Vec<T, N> all;
  UNROLLED (int i = 0; i < N; i++) all[i] = x;
  return all;
}

// The unit of one memory access.
template <int BYTES> struct Word;
template <> struct Word<1> { typedef u8 Type; };
template <> struct Word<2> { typedef u16 Type; };
template <> struct Word<4> { typedef u32 Type; };
template <> struct Word<8> { typedef uint2 Type; };
template <> struct Word<16> { typedef uint4 Type; };

// The assembler may move these past any barrier, and often sinks them to their first use.
INLINE uint4 read_constant(const uint4 *address) {
  uint4 x;
  asm volatile("ld.global.nc.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w)
               : "l"(address));
  return x;
}
template <class T> INLINE T read_constant(const T *address) { return __ldg(address); }

// How a load treats the cache. What is SPENT will not be read again, so it goes first, and leaves room for what will.
enum Use { PLAIN, CONSTANT, SPENT };
constexpr u64 cache_policy(bool spent) { return spent ? 0x12F0000000000000 : 0x1000000000000000; }

template <class T> INLINE T read_spent(const T *address) { return *address; }
#if __CUDA_ARCH__ == 900
INLINE uint4 read_spent(const uint4 *address) {
  uint4 x;
  asm volatile("ld.global.L1::no_allocate.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
               : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w)
               : "l"(address), "l"(cache_policy(true)));
  return x;
}
#endif

// N lanes, `stride` elements apart, in accesses of RUN lanes. A run longer than one is contiguous and aligned.
template <int N, int RUN = N, int USE = PLAIN, class T, class Stride = int>
INLINE Packed<T, N> load_lanes(const T *address, Stride stride = 1) {
  constexpr int LANES = RUN * sizeof(T) > 16 ? 16 / sizeof(T) : RUN;
  typedef typename Word<LANES * sizeof(T)>::Type Unit;
  Unit units[N / LANES];
  UNROLLED (int i = 0; i < N / LANES; i++) {
    const Unit *from = (const Unit *)(address + i * LANES * stride);
    units[i] = USE == CONSTANT ? read_constant(from) : USE == SPENT ? read_spent(from) : *from;
  }
  return bit_cast<Packed<T, N>>(units);
}

template <int RUN, class T, int N, bool W, class Stride = int>
INLINE void store_lanes(T *address, const Vec<T, N, W> &lanes, Stride stride = 1) {
  constexpr int LANES = RUN * sizeof(T) > 16 ? 16 / sizeof(T) : RUN;
  typedef typename Word<LANES * sizeof(T)>::Type Unit;
  const auto units = bit_cast<Vec<Unit, N / LANES>>(lanes);
  UNROLLED (int i = 0; i < N / LANES; i++) *(Unit *)(address + i * LANES * stride) = units[i];
}

INLINE u32 shared_address(const void *pointer) { return (u32)__cvta_generic_to_shared(pointer); }

// An index that may count from the end, as one that does not; or -1 if it is out of range.
template <class T> INLINE T plain_index(i64 index, i64 size) {
  return (u64)index + size < 2 * (u64)size ? T(index) + (index < 0 ? T(size) : 0) : -1;
}

// Likewise, but it also raises the fault.
INLINE i64 checked_index(i64 index, i64 size, i64 *fault) {
  if (plain_index<i64>(index, size) >= 0) return plain_index<i64>(index, size);
  fault[1] = index;
  fault[2] = size;
  fault[0] = 1;
  return -1;
}

template <class T> INLINE T shuffle_xor(T x, int mask) {
  if constexpr (sizeof(T) == 8)
    return bit_cast<T>(__shfl_xor_sync(~0u, bit_cast<u64>(x), mask));
  else if constexpr (sizeof(T) == 4)
    return bit_cast<T>(__shfl_xor_sync(~0u, bit_cast<u32>(x), mask));
  else
    return T(__shfl_xor_sync(~0u, (int)x, mask));
}

// The sum over the four threads that share a row of a tensor-core product.
INLINE float across_quad(float x) {
  x += shuffle_xor(x, 1);
  return x + shuffle_xor(x, 2);
}
