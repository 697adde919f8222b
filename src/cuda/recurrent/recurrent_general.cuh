// Any recurrent layer, in FP32: a block for each sequence and direction, and a warp for each unit in turn.
#include "cell.cuh"

KERNEL(THREADS) {
  extern __shared__ float memory[];
  float *before = memory, *after = memory + HIDDEN, *extra = memory + 2 * HIDDEN;
  const Index row = blockIdx.x / DIRECTIONS;
  const int direction = blockIdx.x % DIRECTIONS, lane = threadIdx.x % 32;
  begin_kernel();
  const i64 length = Lengths::run(p, row)[0];
  for (int unit = threadIdx.x; unit < HIDDEN; unit += THREADS) {
    const Cell cell = first_cell(p, row, direction, unit);
    before[unit] = cell.hidden, extra[unit] = cell.extra;
  }
  __syncthreads();

  for (int step = 0; step < STEPS; step++) {
    const int time = time_of(p, step, direction);
    // The lanes share each unit's sums, and then each takes one unit's cell.
    for (int first = threadIdx.x / 32 * UNITS_PER_WARP; first < HIDDEN; first += THREADS / 32 * UNITS_PER_WARP) {
      float own[4] = {}, x[4] = {};
      UNROLLED (int i = 0; i < UNITS_PER_WARP * GATES; i++) {
        const int gate = i % GATES, unit = min(first + i / GATES, HIDDEN - 1);
        float sum = 0;
        for (int k = lane; k < HIDDEN; k += 32)
          sum += Weights::run(p, direction, gate * HIDDEN + unit, k)[0] * before[k];
        UNROLLED (int mask = 16; mask; mask /= 2) sum += shuffle_xor(sum, mask);
        if (lane == i / GATES) own[gate] = sum;
      }
      const int unit = first + lane;
      if (lane >= UNITS_PER_WARP || unit >= HIDDEN) continue;
      UNROLLED (int gate = 0; gate < GATES; gate++)
        x[gate] = Projected::run(p, time, row, direction, gate * HIDDEN + unit)[0];
      Cell cell = {before[unit], extra[unit]};
      if (time < length) cell.advance(x, own);
      after[unit] = cell.hidden, extra[unit] = cell.extra;
      Epilogue::run(p, time, row, direction, unit, {time < length ? cell.hidden : 0});
    }
    __syncthreads();
    float *spent = before;
    before = after, after = spent;
  }
  for (int unit = threadIdx.x; unit < HIDDEN; unit += THREADS)
    store_last_cell(p, {before[unit], extra[unit]}, row, direction, unit);
}
