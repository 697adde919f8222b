// What a reduce, softmax or norm must know of a stretch of a row. Summaries of stretches add up to that of the row.
#pragma once

#include "combine.cuh"

typedef X::Value T;

#if REDUCE
typedef Total<COMBINER, T> Summary;
INLINE Summary empty_summary() { return {IDENTITY, -1}; }

#elif SOFTMAX
struct Summary {
  T peak, sum;  // of exp(x - peak)

  INLINE void add(const Summary &other) {
    const T higher = fn_max(peak, other.peak);
    sum = sum * exp(peak - higher) + other.sum * exp(other.peak - higher);
    peak = higher;
  }
  INLINE void add(T x, Index) { add({x, 1}); }
  INLINE T apply(T x) const { return LOGARITHM ? x - peak - log(sum) : exp(x - peak) * (1 / sum); }
};
// The peak is finite, so that a stretch of minus infinities sums to 0.
INLINE Summary empty_summary() { return {T(same<T, float> ? -0x1.fffffep127 : -0x1.fffffffffffffp1023), 0}; }

#else
struct Summary {
  T count, mean, squares;  // of x - mean

  INLINE void add(const Summary &other) {
    const T both = count + other.count, distance = CENTRED ? other.mean - mean : 0;
    const T share = other.count * (same<T, float> ? quick_reciprocal(max(both, T(1))) : 1 / max(both, T(1)));
    squares += other.squares + distance * share * count * distance;
    mean += distance * share;
    count = both;
  }
  INLINE void add(T x, Index) { add({1, x, CENTRED ? 0 : x * x}); }
  INLINE T apply(T x) const { return (x - mean) * rsqrt(squares / count + T(EPSILON)); }
};
INLINE Summary empty_summary() { return {}; }
#endif

static_assert(sizeof(Summary) <= SUMMARY_BYTES);
