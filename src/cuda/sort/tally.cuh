// A scatter with a thread for each update, and a Tally for each target. Turn 0 starts the tallies that are used, and
// later turns enter the updates. In the launch that FINISHES, one of a target's threads applies its tally.
#include "combine.cuh"
#include "sorting.cuh"

typedef Updates::Value T;

// A replacement, a minimum or a maximum: the update of the highest rank wins.
struct Claim {
  u64 rank;

  static INLINE u64 rank_of(T x, u32 position) {
    if constexpr (COMBINER == REPLACE) return position;
    if constexpr (sizeof(T) == 8) return COMBINER == MAXIMUM ? key_of<u64>(x) : ~key_of<u64>(x);
    if constexpr (sizeof(T) < 8)
      return u64(COMBINER == MAXIMUM || x != x ? key_of<u32>(x) : ~key_of<u32>(x)) << 32 | position;
  }

  INLINE void enter(int turn, T x, u32 position, int) {
    const u64 own = rank_of(x, position);
    if (!turn) rank = own;
    if (turn && own > rank) atomicMax(&rank, own);
  }
  INLINE bool is_for(T x, u32 position) const { return rank == rank_of(x, position); }
  INLINE T applied(T target, T x, int) const { return combine<COMBINER>(target, x); }
};

// Floats are added in fixed point, in units that leave just room for LENGTH times the largest of them.
struct __align__(16) Sum {
  enum : u32 { INFINITY_BITS = 0x7f800000, PLUS_INFINITY = 1, MINUS_INFINITY = 2 };
  u64 total;
  u32 peak, finisher;

  INLINE int scale(int length) const { return 30 + __clz(length) - ((int)(peak >> 23) - 126); }
  static INLINE double power_of_two(int exponent) { return bit_cast<double>(u64(1023 + exponent) << 52); }

  INLINE void enter(int turn, T x, u32 position, int length) {
    if (!turn) {
      *this = {0, is_float<T> ? __float_as_uint(fabsf(x)) : 0, position};
    } else if (!is_float<T>) {
      atomicAdd(&total, (u64)x);
    } else if (turn == 1) {
      if (const u32 size = __float_as_uint(fabsf(x)); size > peak) atomicMax(&peak, size);
    } else if (peak < INFINITY_BITS) {
      atomicAdd(&total, (u64)llrint(x * power_of_two(scale(length))));
    } else if (fabsf(x) == INFINITE) {
      atomicOr(&total, (u64)(x > 0 ? PLUS_INFINITY : MINUS_INFINITY));
    }
  }
  INLINE bool is_for(T, u32 position) const { return finisher == position; }
  INLINE T applied(T target, T, int length) const {
    if (!is_float<T>) return fn_add(target, T(total));
    if (peak < INFINITY_BITS) return target + (i64)total * power_of_two(-scale(length));
    if (peak > INFINITY_BITS || total == (PLUS_INFINITY | MINUS_INFINITY)) return NOT_A_NUMBER;
    return target + (total == PLUS_INFINITY ? INFINITE : -INFINITE);
  }
};

KERNEL(THREADS) {
  begin_kernel();
  const Count columns = COMBINER == REPLACE ? 1 : COLUMNS, width = FINISHES ? COLUMNS : columns;
  const Count thread = (Count)blockIdx.x * THREADS + threadIdx.x;
  const Index column = thread % width, position = thread / width % LENGTH, row = thread / width / LENGTH;
  if (row >= ROWS) return;
  const i64 target = checked_index(Indices::run(p, row, position)[0], LIMIT, FAULT);
  if (target < 0) return;
  Tally &tally = TALLIES[((i64)row * LIMIT + target) * columns + (COMBINER == REPLACE ? 0 : column)];
  const T x = Updates::run(p, row, column, position)[0];
  if (!FINISHES)
    tally.enter(TURN, x, position, LENGTH);
  else if (const Tally found = tally; found.is_for(x, position))
    Epilogue::run(p, row, column, target, {found.applied(Target::run(p, row, column, target)[0], x, LENGTH)});
}
