// A warp's share of a recurrent step on tensor cores: 8 hidden units of 8 sequences.
//
// The weights are the left factor, with two gates of the 8 units in each tile of 16 rows. So each thread ends with all
// the gates of one unit, for two sequences. Both factors take the depth in chunks of 64 bytes, 16 for each thread of a
// quad.
#pragma once
#include "cell.cuh"
#include "mma.cuh"

constexpr int TILES = (GATES + 1) / 2, ROW_BYTES = PADDED * sizeof(Element), CHUNKS = ROW_BYTES / 64;

struct WeightChunk {
  uint4 gates[GATES];
};

// They are packed as [direction][8 units][chunk][gate][lane].
INLINE WeightChunk load_weights(const Params &p, int direction, int warp, int chunk) {
  const uint4 *from =
      WEIGHTS + (((i64)direction * (PADDED / 8) + warp) * CHUNKS + chunk) * GATES * 32 + threadIdx.x % 32;
  WeightChunk loaded;
  UNROLLED (int gate = 0; gate < GATES; gate++) loaded.gates[gate] = read_constant(from + gate * 32);
  return loaded;
}

// Two sums for each tile halve the chain of dependent products.
struct Sums {
  float parts[TILES][2][4] = {};

  INLINE void add(const WeightChunk &weights, const uint4 &hidden) {
    UNROLLED (int tile = 0; tile < TILES; tile++) {
      const uint4 upper = weights.gates[2 * tile],
                  lower = 2 * tile + 1 < GATES ? weights.gates[(2 * tile + 1) % GATES] : uint4{};
      mma<Element>(parts[tile][0], {upper.x, lower.x, upper.y, lower.y}, hidden.x, hidden.y);
      mma<Element>(parts[tile][1], {upper.z, lower.z, upper.w, lower.w}, hidden.z, hidden.w);
    }
  }
  INLINE float of_gate(int gate, int sequence) const {
    return parts[gate / 2][0][gate % 2 * 2 + sequence] + parts[gate / 2][1][gate % 2 * 2 + sequence];
  }
};

// A thread's unit of one sequence. One that is beyond the batch or the hidden size reads the last, and stores nothing.
struct Place {
  Index row;
  int direction, unit;
  bool is_real;

  INLINE Place(const Params &p, Index first_row, int direction, int warp, int sequence) : direction(direction) {
    const Index wanted_row = first_row + threadIdx.x % 4 * 2 + sequence;
    const int wanted_unit = warp * 8 + threadIdx.x % 32 / 4;
    is_real = wanted_row < ROWS && wanted_unit < HIDDEN;
    row = min(wanted_row, (Index)ROWS - 1), unit = min(wanted_unit, HIDDEN - 1);
  }

  INLINE int length(const Params &p) const { return max(min(Lengths::run(p, row)[0], (i64)STEPS), 0ll); }

  struct Input {
    Projected::Loaded gates[GATES];
  };
  INLINE Input load_input(const Params &p, int time) const {
    Input input;
    UNROLLED (int gate = 0; gate < GATES; gate++)
      input.gates[gate] = Projected::load(p, time, row, direction, gate * HIDDEN + unit);
    return input;
  }

  INLINE void advance(const Params &p, Cell &cell, int time, bool active, const Input &input, const Sums &sums,
                      int sequence) const {
    float x[4] = {}, mixed[4] = {};
    UNROLLED (int gate = 0; gate < GATES; gate++) {
      const int column = gate * HIDDEN + unit;
      x[gate] = Projected::finish(p, time, row, direction, column, Projected::fixed(p, column), input.gates[gate])[0];
      mixed[gate] = sums.of_gate(gate, sequence);
    }
    Cell next = cell;
    next.advance(x, mixed);
    cell = {active ? next.hidden : cell.hidden, active ? next.extra : cell.extra};
  }

  // What the next step multiplies.
  INLINE Element as_factor(const Cell &cell) const {
    const float hidden = is_real ? cell.hidden : 0;
    const bool rounds = same<Element, float> && hidden == hidden;
    return narrow<Element>(rounds ? __uint_as_float(round_to_tf32(__float_as_uint(hidden))) : hidden);
  }

  INLINE void store(const Params &p, const Cell &cell, int time, bool active) const {
    if (is_real) Epilogue::run(p, time, row, direction, unit, {active ? cell.hidden : 0});
  }
};
