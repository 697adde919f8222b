// What the tallied scatters share. A launch has a thread for each of COUNT updates, or targets.
#pragma once
#include "combine.cuh"

#define CLEAR 0
#define ENTER 1
#define FINISH 2

typedef Updates::Value T;

// Threads, and tallies, lie in the order of the result's memory.
struct Place {
  Index row, position, column;

  INLINE Place(const Params &p, Count thread, Count length, Count columns) {
    const Count rest = thread / columns;
    column = thread % columns;
    row = ROWS_ARE_ADJACENT ? rest % (Count)ROWS : rest / length;
    position = ROWS_ARE_ADJACENT ? rest / (Count)ROWS : rest % length;
  }

  // -1 if it is out of range.
  INLINE i64 target(const Params &p) const { return checked_index(Indices::run(p, row, position)[0], LIMIT, FAULT); }
  INLINE i64 line(const Params &p, i64 target) const {
    return ROWS_ARE_ADJACENT ? target * ROWS + row : (i64)row * LIMIT + target;
  }
  INLINE T update(const Params &p) const { return Updates::run(p, row, position, column)[0]; }
};
