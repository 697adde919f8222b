// Any recurrent layer, in FP32: a block for each sequence and direction, and a few lanes for each unit. They share the
// depth in chunks. The weights of a thread's first unit stay in registers for HELD chunks, and in shared memory for
// SPILT more; the rest are read again in every step.
#include "cell.cuh"

constexpr int V = Weights::WIDTH, CHUNK = LANES * V, CHUNKS = (HIDDEN + CHUNK - 1) / CHUNK, UNITS = THREADS / LANES;
typedef Vec<float, V> Piece;

struct Shared {
  float weights[SPILT * GATES * THREADS * V + 4];
  float hidden[2 + RESETS_FIRST][CHUNKS * CHUNK];  // before and after a step, and once it is reset
  float extra[HIDDEN];
};
static_assert(sizeof(Shared) <= SHARED_BYTES);

struct Mixer {
  const Params &p;
  Shared &shared;
  int direction;
  Piece held[HELD][GATES];

  static INLINE int start_of(int chunk) { return chunk * CHUNK + threadIdx.x % LANES * V; }
  INLINE float *spilt(int chunk, int gate) const {
    return shared.weights + (((chunk - HELD) * GATES + gate) * THREADS + threadIdx.x) * V;
  }
  INLINE Piece load(int unit, int chunk, int gate) const {
    if (unit >= HIDDEN || start_of(chunk) >= HIDDEN) return {};
    return Weights::run(p, direction, gate * HIDDEN + unit, start_of(chunk));
  }

  INLINE void keep_weights() {
    UNROLLED (int chunk = 0; chunk < HELD + SPILT; chunk++)
      UNROLLED (int gate = 0; gate < GATES; gate++) {
        const Piece weights = load(threadIdx.x / LANES, chunk, gate);
        if (chunk < HELD) held[chunk][gate] = weights;
        if (chunk >= HELD) store_lanes<V>(spilt(chunk, gate), weights);
      }
  }

  // What a state gives a unit's gates from FIRST up to END. The whole warp must call it.
  template <int FIRST, int END> INLINE void mix(const float *state, int unit, float (&sums)[4]) const {
    const auto add = [&](int chunk, auto weights_of) {
      const Piece x = load_lanes<V>(state + start_of(chunk));
      UNROLLED (int gate = FIRST; gate < END; gate++) {
        const Piece weights = weights_of(gate);
        UNROLLED (int v = 0; v < V; v++) sums[gate] += weights[v] * x[v];
      }
    };
    const int kept = HIDDEN <= UNITS || unit < UNITS ? HELD + SPILT : 0;
    UNROLLED (int chunk = 0; chunk < HELD + SPILT; chunk++)
      if (kept)
        add(chunk, [&](int gate) { return chunk < HELD ? held[chunk][gate] : load_lanes<V>(spilt(chunk, gate)); });
    UNROLLED_BY (2, int chunk = kept; chunk < CHUNKS; chunk++)
      add(chunk, [&](int gate) { return load(unit, chunk, gate); });
    UNROLLED (int gate = FIRST; gate < END; gate++)
      UNROLLED (int mask = LANES / 2; mask; mask /= 2) sums[gate] += shuffle_xor(sums[gate], mask);
  }
};

KERNEL(THREADS) {
  extern __shared__ __align__(16) char memory[];
  Shared &shared = *(Shared *)memory;
  const Index row = blockIdx.x / DIRECTIONS;
  const int direction = blockIdx.x % DIRECTIONS;
  begin_kernel();
  Mixer mixer = {p, shared, direction};
  mixer.keep_weights();
  const i64 length = Lengths::run(p, row)[0];
  for (int unit = threadIdx.x; unit < CHUNKS * CHUNK; unit += THREADS) {
    const Cell cell = unit < HIDDEN ? first_cell(p, row, direction, unit) : Cell{};
    for (auto &state : shared.hidden) state[unit] = cell.hidden;
    if (unit < HIDDEN) shared.extra[unit] = cell.extra;
  }
  __syncthreads();

  ROLLED (int step = 0; step < STEPS; step++) {
    const int time = time_of(p, step, direction);
    const float *before = shared.hidden[step % 2];
    ROLLED (int first = 0; first < HIDDEN; first += UNITS) {
      const int unit = first + threadIdx.x / LANES;
      const bool leads = threadIdx.x % LANES == 0 && unit < HIDDEN;
      float mixed[4] = {}, x[4] = {};
      UNROLLED (int gate = 0; gate < GATES; gate++)
        if (leads) x[gate] = Projected::run(p, time, row, direction, gate * HIDDEN + unit)[0];
      mixer.mix<0, GATES - RESETS_FIRST>(before, unit, mixed);
#if RESETS_FIRST
      static_assert(HIDDEN <= UNITS);
      if (leads) shared.hidden[2][unit] = before[unit] * cell_sigmoid(x[1] + mixed[1]);
      __syncthreads();
      mixer.mix<2, 3>(shared.hidden[2], unit, mixed);
#endif
      if (!leads) continue;
      Cell cell = {before[unit], shared.extra[unit]};
      if (time < length) cell.advance(x, mixed);
      shared.hidden[1 - step % 2][unit] = cell.hidden, shared.extra[unit] = cell.extra;
      Epilogue::run(p, time, row, direction, unit, {time < length ? cell.hidden : 0});
    }
    __syncthreads();
  }
  for (int unit = threadIdx.x; unit < HIDDEN; unit += THREADS)
    store_last_cell(p, {shared.hidden[STEPS % 2][unit], shared.extra[unit]}, row, direction, unit);
}
