// A kernel's layout for its weights, as data: where each element goes. The host and a GPU both follow it, and since it
// is no code, it can also be followed backwards.
#pragma once

#include "graph/recipe.h"

// In elements, of the result and of the source.
typedef struct offsets {
  int64_t to, from;
} offsets;
typedef VEC(offsets) offset_list;

// One element moves for each row and column, and its offsets are the sums of theirs. A GPU is quickest where
// neighbouring columns are neighbours in the result.
typedef struct grid {
  offset_list rows, columns;
} grid;

// No element is read or written twice. What no grid reaches is zero.
struct arrangement {
  arena *arena;
  VEC(grid) grids;
  int64_t swizzle;        // a mask of the bits of a byte offset, from bit 7 up, that are XORed onto those from bit 4 up
  bool for_tensor_cores;  // so FP32 is rounded to TF32
};

// For packers. Rows and columns join the newest grid.
static inline void add_grid(arrangement *into) { PUSH(into->arena, into->grids, (grid){0}); }
static inline void add_row(arrangement *into, int64_t to, int64_t from) {
  PUSH(into->arena, LAST(into->grids).rows, (offsets){to, from});
}
static inline void add_column(arrangement *into, int64_t to, int64_t from) {
  PUSH(into->arena, LAST(into->grids).columns, (offsets){to, from});
}

// Of a recipe whose packer has `arrange`.
arrangement arrangement_for(arena *arena, const recipe *packed);
static inline bool rounds_to_tf32(const arrangement *layout, stoker_type result) {
  return layout->for_tensor_cores && result == STOKER_FLOAT32;
}
int64_t arrangement_count(const arrangement *layout);
// Moves the elements on the host, from job->from to job->to or, if job->reversed, back.
void arrangement_follow(const arrangement *layout, const pack_job *job, int threads);
