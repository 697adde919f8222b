#include "base/convert.h"

#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

static inline uint32_t bits_of(float x) {
  uint32_t bits;
  memcpy(&bits, &x, sizeof bits);
  return bits;
}

static inline float float_of(uint32_t bits) {
  float x;
  memcpy(&x, &bits, sizeof x);
  return x;
}

// These have no branches, so that loops over them become vector code.
static inline uint32_t choose(bool condition, uint32_t then, uint32_t otherwise) {
  return (then & -(uint32_t)condition) | (otherwise & ~-(uint32_t)condition);
}

enum { REBIAS = (127 - 15) << 23, FLOAT_INFINITY = 0x7f800000, HALF_INFINITY = 0x7c00 };

static inline uint16_t half_from_float(uint32_t bits) {
  const int32_t magnitude = (int32_t)(bits & INT32_MAX);
  // A sum with 0.5 has a subnormal half's last place as its own, and so does the rounding.
  const uint32_t subnormal = bits_of(float_of((uint32_t)magnitude) + 0.5f) - bits_of(0.5f);
  const uint32_t normal = ((uint32_t)magnitude - REBIAS + 0xfff + (bits >> 13 & 1)) >> 13;
  const uint32_t finite = choose(magnitude < REBIAS + (1 << 23), subnormal, normal);
  const uint32_t beyond = choose(magnitude > FLOAT_INFINITY, HALF_INFINITY | 0x200, HALF_INFINITY);
  return (uint16_t)((bits >> 16 & 0x8000) | choose(magnitude >= (127 + 16) << 23, beyond, finite));
}

static inline uint32_t float_from_half(uint32_t half) {
  const int32_t magnitude = (int32_t)(half & 0x7fff);
  const uint32_t normal = ((uint32_t)magnitude << 13) + REBIAS;
  const uint32_t finite = choose(magnitude < 0x400, bits_of((float)magnitude * 0x1p-24f), normal);
  return (half & 0x8000) << 16 | choose(magnitude >= HALF_INFINITY, normal + REBIAS, finite);
}

static inline uint16_t bfloat_from_float(uint32_t bits) {
  const bool nan = (int32_t)(bits & INT32_MAX) > FLOAT_INFINITY;
  return (uint16_t)(choose(nan, bits | 0x400000, bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

enum { GROUP = 8, DENSE_GROUP = 32 };

// Converts a group at a time, as an array of fixed length, between a gather and a scatter.
#define DEFINE_CONVERSION(name, to_type, from_type, formula)                                                        \
  static void name(element_run to, element_run from, int64_t count) {                                               \
    const int64_t to_step = to.step * (int64_t)sizeof(to_type), from_step = from.step * (int64_t)sizeof(from_type); \
    int64_t first = 0;                                                                                              \
    for (; from.step == 1 && to.step == 1 && first + DENSE_GROUP <= count; first += DENSE_GROUP) {                  \
      from_type in[DENSE_GROUP];                                                                                    \
      to_type out[DENSE_GROUP];                                                                                     \
      memcpy(in, from.data + first * from_step, sizeof in);                                                         \
      for (int i = 0; i < DENSE_GROUP; i++) out[i] = (to_type)formula(in[i]);                                       \
      memcpy(to.data + first * to_step, out, sizeof out);                                                           \
    }                                                                                                               \
    for (; first < count; first += GROUP) {                                                                         \
      const int64_t length = count - first < GROUP ? count - first : GROUP;                                         \
      from_type in[GROUP] = {0};                                                                                    \
      to_type out[GROUP];                                                                                           \
      if (from.step == 1 && length == GROUP)                                                                        \
        memcpy(in, from.data + first * from_step, sizeof in);                                                       \
      else                                                                                                          \
        for (int i = 0; i < length; i++) memcpy(&in[i], from.data + (first + i) * from_step, sizeof *in);           \
      for (int i = 0; i < GROUP; i++) out[i] = (to_type)formula(in[i]);                                             \
      if (to.step == 1 && length == GROUP)                                                                          \
        memcpy(to.data + first * to_step, out, sizeof out);                                                         \
      else                                                                                                          \
        for (int i = 0; i < length; i++) memcpy(to.data + (first + i) * to_step, &out[i], sizeof *out);             \
    }                                                                                                               \
  }

static inline uint32_t float_from_bfloat(uint32_t bfloat) { return bfloat << 16; }

// X(to, from, their C types, formula)
#define CONVERSIONS(X)                                        \
  X(FLOAT16, FLOAT32, uint16_t, uint32_t, half_from_float)    \
  X(BFLOAT16, FLOAT32, uint16_t, uint32_t, bfloat_from_float) \
  X(FLOAT32, FLOAT16, uint32_t, uint16_t, float_from_half)    \
  X(FLOAT32, BFLOAT16, uint32_t, uint16_t, float_from_bfloat) \
  X(FLOAT32, INT8, float, int8_t, +)                          \
  X(FLOAT32, UINT8, float, uint8_t, +)                        \
  X(FLOAT32, INT16, float, int16_t, +)                        \
  X(FLOAT32, UINT16, float, uint16_t, +)                      \
  X(FLOAT32, INT32, float, int32_t, +)                        \
  X(FLOAT32, INT64, float, int64_t, (double))                 \
  X(INT32, INT64, uint32_t, uint64_t, +)                      \
  X(INT64, INT32, int64_t, int32_t, +)                        \
  X(INT32, INT8, int32_t, int8_t, +)                          \
  X(INT32, UINT8, int32_t, uint8_t, +)

#define X(to, from, to_type, from_type, formula) DEFINE_CONVERSION(to##_from_##from, to_type, from_type, formula)
CONVERSIONS(X)
#undef X

#ifdef __x86_64__
static inline float float_at(element_run run, int64_t i) {
  float x;
  memcpy(&x, run.data + i * run.step * (int64_t)sizeof x, sizeof x);
  return x;
}

// The same bits as FLOAT16_from_FLOAT32, for a dense `to`. Loading an FP16 engine is mostly this.
__attribute__((target("avx2,f16c"))) static void halves_by_f16c(element_run to, element_run from, int64_t count) {
  int64_t i = 0;
  for (; i + GROUP <= count; i += GROUP) {
    const __m256 floats = from.step == 1
                              ? _mm256_loadu_ps((const void *)(from.data + i * (int64_t)sizeof(float)))
                              : _mm256_setr_ps(float_at(from, i), float_at(from, i + 1), float_at(from, i + 2),
                                               float_at(from, i + 3), float_at(from, i + 4), float_at(from, i + 5),
                                               float_at(from, i + 6), float_at(from, i + 7));
    const __m128i halves = _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT);
    const __m128i nan =
        _mm_cmpgt_epi16(_mm_and_si128(halves, _mm_set1_epi16(INT16_MAX)), _mm_set1_epi16(HALF_INFINITY));
    const __m128i payload = _mm_and_si128(nan, _mm_set1_epi16(0x1ff));
    _mm_storeu_si128((void *)(to.data + i * (int64_t)sizeof(uint16_t)), _mm_andnot_si128(payload, halves));
  }
  if (i == count) return;
  to.data += i * (int64_t)sizeof(uint16_t);
  from.data += i * from.step * (int64_t)sizeof(float);
  FLOAT16_from_FLOAT32(to, from, count - i);
}
#endif

static inline void copy_each(element_run to, element_run from, int64_t count, int64_t size) {
  for (int64_t i = 0; i < count; i++)
    memcpy(to.data + i * to.step * size, from.data + i * from.step * size, (size_t)size);
}

static void copy_run(element_run to, element_run from, int64_t count) {
  const int64_t size = type_size(to.type);
  if (to.step == 1 && from.step == 1)
    memcpy(to.data, from.data, (size_t)(count * size));
  else if (size == 4)
    copy_each(to, from, count, 4);
  else if (size == 2)
    copy_each(to, from, count, 2);
  else if (size == 1)
    copy_each(to, from, count, 1);
  else if (size == 8)
    copy_each(to, from, count, 8);
  else
    copy_each(to, from, count, size);
}

static void convert_each(element_run to, element_run from, int64_t count) {
  for (int64_t i = 0; i < count; i++)
    scalar_store(to.type, to.data, i * to.step,
                 scalar_cast(from.type, to.type, scalar_load(from.type, from.data, i * from.step)));
}

void convert_run(element_run to, element_run from, int64_t count) {
  void (*convert)(element_run, element_run, int64_t) = to.type == from.type ? copy_run : convert_each;
#define X(wanted, given, ...) \
  if (to.type == STOKER_##wanted && from.type == STOKER_##given) convert = wanted##_from_##given;
  CONVERSIONS(X)
#undef X
#ifdef __x86_64__
  // Every processor with AVX2 has F16C.
  if (convert == FLOAT16_from_FLOAT32 && to.step == 1 && __builtin_cpu_supports("avx2")) convert = halves_by_f16c;
#endif
  if (count > 0) convert(to, from, count);
}
