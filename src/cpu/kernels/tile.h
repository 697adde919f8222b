// What the kernels of products share: the shapes of their tiles of registers, and how they prefetch.
#pragma once

#include "cpu/kernels/vector.h"

enum { TILE_VECTORS = REGISTERS / 8, PANEL = TILE_VECTORS * LANES, DEPTH_UNROLL = 4, CACHE_LINE = 64 };

// A strip's prefetching, spread evenly over its tiles.
typedef struct lookahead {
  const char *next;
  int64_t step;
} lookahead;

// For tiles that prefetch TILE_VECTORS times in each of their `steps`.
INLINE lookahead lookahead_over(const void *memory, int64_t bytes, int64_t rows, int64_t steps) {
  const int64_t prefetches = ceil_div(rows, TILE_ROWS) * steps * TILE_VECTORS;
  return (lookahead){memory, prefetches ? MIN(ceil_div(bytes, prefetches), CACHE_LINE) : 0};
}

// Hides a value, so that what depends on it is worked out where it is used. Otherwise compilers find the address of
// each vector of a tile before its loops, and spill them all.
#define OPAQUE(value) __asm__("" : "+r"(value))

// Consecutive tiles of one height.
typedef struct tile_run {
  int64_t first, end, height;
} tile_run;

// The last few tiles share their rows evenly, since one of under four rows cannot hide the latency of its sums.
INLINE bool next_run(tile_run *run, int64_t rows) {
  const int64_t first = run->end, left = rows - first, whole = ceil_div(left - 3 * TILE_ROWS, TILE_ROWS);
  if (whole > 0) {
    *run = (tile_run){first, first + (left % TILE_ROWS ? whole * TILE_ROWS : left), TILE_ROWS};
  } else {
    const int64_t height = left > 2 * TILE_ROWS ? left / 3 : left > TILE_ROWS ? left / 2 : left;
    *run = (tile_run){first, first + height, height};
  }
  return left > 0;
}

// Defines table[rows - 1][vectors - 1], whose functions take the first row and the end of a run, and for each of its
// tiles call body(strip, first row, lookahead, rows, vectors).
#define DEFINE_TILES(table, type, body)                                    \
  EACH_TILE(DEFINE_TILE, table, type, body)                                \
  static void (*const table[TILE_ROWS][4])(const type *, int64_t, int64_t, \
                                           lookahead *) = {EACH_TILE(TILE_ENTRY, table, type, body)};

// clang-format off
#define EACH_WIDTH(X, rows, ...) \
  X(rows, 1, __VA_ARGS__) X(rows, 2, __VA_ARGS__) X(rows, 3, __VA_ARGS__) X(rows, 4, __VA_ARGS__)
#define EACH_TILE(X, ...)                                                                   \
  EACH_WIDTH(X, 1, __VA_ARGS__) EACH_WIDTH(X, 2, __VA_ARGS__) EACH_WIDTH(X, 3, __VA_ARGS__) \
  EACH_WIDTH(X, 4, __VA_ARGS__) EACH_WIDTH(X, 5, __VA_ARGS__) EACH_WIDTH(X, 6, __VA_ARGS__)
// clang-format on
#define TILE_ENTRY(rows, vectors, table, ...) [(rows)-1][(vectors)-1] = table##_##rows##x##vectors,
#define DEFINE_TILE(rows, vectors, table, type, body)                                                         \
  static void table##_##rows##x##vectors(const type *subject, int64_t first, int64_t end, lookahead *ahead) { \
    for (; (vectors) <= TILE_VECTORS && first < end; first += (rows)) {                                       \
      OPAQUE(subject);                                                                                        \
      OPAQUE(first);                                                                                          \
      body(subject, first, ahead, rows, vectors);                                                             \
    }                                                                                                         \
  }
