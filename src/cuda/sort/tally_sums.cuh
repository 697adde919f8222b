// A scatter that adds. Floats take two turns: the first finds the highest exponent among each target's updates, and
// the second adds them in fixed point, in units that leave just room for LENGTH such.
#include "tally.cuh"

// Where an update is not finite, the total says which kinds there are.
enum : u32 { NOT_FINITE = 256, PLUS_INFINITY = 1, MINUS_INFINITY = 2 };

// With so many updates for each target, it pays to look before each atomic.
constexpr int CROWD = 16;

// From 1, so that 0 marks a target with no update.
INLINE u32 exponent_of(float x) { return (__float_as_uint(x) >> 23 & 255) + 1; }
INLINE int units_exponent(const Params &p, u32 highest) { return (int)highest - 127 - (30 + __clz(LENGTH)); }
INLINE double power_of_two(int exponent) { return bit_cast<double>(u64(1023 + exponent) << 52); }

INLINE void enter(const Params &p, int turn, T x, u64 &total, u32 &highest) {
  if (!is_float<T>)
    atomicAdd(&total, (u64)x);
  else if (turn == 0 && (LENGTH / CROWD < LIMIT || exponent_of(x) > highest))
    atomicMax(&highest, exponent_of(x));
  else if (turn == 1 && highest < NOT_FINITE)
    atomicAdd(&total, (u64)llrint(x * power_of_two(-units_exponent(p, highest))));
  else if (turn == 1 && exponent_of(x) == NOT_FINITE)
    atomicOr(&total, u64(!(x < 0) * PLUS_INFINITY | !(x > 0) * MINUS_INFINITY));
}

INLINE T sum_with(const Params &p, T target, u64 total, u32 highest) {
  if (!is_float<T>) return fn_add(target, T(total));
  if (highest < NOT_FINITE) return target + (i64)total * power_of_two(units_exponent(p, highest));
  return target + (total == PLUS_INFINITY ? INFINITE : total == MINUS_INFINITY ? -INFINITE : NOT_A_NUMBER);
}

KERNEL(THREADS) {
  begin_kernel();
  const Count thread = (Count)blockIdx.x * THREADS + threadIdx.x;
  if (thread >= COUNT) return;
  u64 *totals = TALLIES;
  u32 *exponents = (u32 *)(totals + (i64)ROWS * LIMIT * COLUMNS);
#if PHASE == CLEAR
  totals[thread] = exponents[thread] = 0;
#elif PHASE == ENTER
  const Place own(p, thread, LENGTH, COLUMNS);
  const i64 target = own.target(p), tally = own.line(p, target) * COLUMNS + own.column;
  if (target >= 0) enter(p, TURN, own.update(p), totals[tally], exponents[tally]);
#else
  const Place own(p, thread, LIMIT, COLUMNS);
  if (is_float<T> && !exponents[thread]) return;
  const T target = Target::run(p, own.row, own.position, own.column)[0];
  Epilogue::run(p, own.row, own.position, own.column, {sum_with(p, target, totals[thread], exponents[thread])});
#endif
}
