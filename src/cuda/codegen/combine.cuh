// Running sums, products and extremes: the combiners of graph/op.h.
#pragma once

enum Combiner { SUM, PRODUCT, MINIMUM, MAXIMUM, ARGMIN, ARGMAX, MEAN, REPLACE };

template <int HOW, class T> INLINE T combine(T a, T b) {
  return HOW == PRODUCT   ? fn_mul(a, b)
         : HOW == MINIMUM ? fn_min(a, b)
         : HOW == MAXIMUM ? fn_max(a, b)
         : HOW == REPLACE ? b
                          : fn_add(a, b);
}

template <int HOW, class T> struct Total {
  static constexpr bool POSITIONAL = HOW == ARGMIN || HOW == ARGMAX;
  T value;
  Index position;  // of the extreme; -1 before the first element

  INLINE void add(T x, Index offset) {
    if constexpr (POSITIONAL) {
      const bool tied = x == value || (x != x && value != value);
      const bool better = x != x || (HOW == ARGMIN ? x < value : x > value);
      if (offset >= 0 && (position < 0 || (tied ? offset < position : better))) value = x, position = offset;
    } else {
      value = combine<HOW>(value, x);
    }
  }

  INLINE void add(const Total &other) { add(other.value, other.position); }

  INLINE auto result() const {
    if constexpr (POSITIONAL)
      return (i64)max(position, Index(0));
    else
      return value;
  }
};

// Combines the totals of each aligned group of TEAM threads, in a fixed order, and gives every thread the result.
// All of the block's threads must call it.
template <int TEAM, int HOW, class T> INLINE Total<HOW, T> across_lanes(Total<HOW, T> total) {
  UNROLLED (int mask = (TEAM < 32 ? TEAM : 32) / 2; mask; mask /= 2)
    total.add(shuffle_xor(total.value, mask), total.POSITIONAL ? shuffle_xor(total.position, mask) : 0);
  if constexpr (TEAM > 32) {
    __shared__ Total<HOW, T> of_warp[32];
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = total;
    __syncthreads();
    const int first = threadIdx.x / TEAM * (TEAM / 32);
    total = of_warp[first];
    UNROLLED (int warp = 1; warp < TEAM / 32; warp++) total.add(of_warp[first + warp]);
  }
  return total;
}
