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

// The last few tiles share their rows evenly, since one of under four rows cannot hide the latency of its sums.
INLINE int64_t tile_height(int64_t rows_left) {
  if (rows_left > 3 * TILE_ROWS) return TILE_ROWS;
  return rows_left > 2 * TILE_ROWS ? rows_left / 3 : rows_left > TILE_ROWS ? rows_left / 2 : rows_left;
}

// Defines table[rows - 1][vectors - 1], whose functions call body(strip, first row, lookahead, rows, vectors).
#define DEFINE_TILES(table, type, body)                           \
  EACH_TILE(DEFINE_TILE, table, type, body)                       \
  static void (*const table[TILE_ROWS][4])(const type *, int64_t, \
                                           lookahead *) = {EACH_TILE(TILE_ENTRY, table, type, body)};

// clang-format off
#define EACH_WIDTH(X, rows, ...) \
  X(rows, 1, __VA_ARGS__) X(rows, 2, __VA_ARGS__) X(rows, 3, __VA_ARGS__) X(rows, 4, __VA_ARGS__)
#define EACH_TILE(X, ...)                                                                   \
  EACH_WIDTH(X, 1, __VA_ARGS__) EACH_WIDTH(X, 2, __VA_ARGS__) EACH_WIDTH(X, 3, __VA_ARGS__) \
  EACH_WIDTH(X, 4, __VA_ARGS__) EACH_WIDTH(X, 5, __VA_ARGS__) EACH_WIDTH(X, 6, __VA_ARGS__)
// clang-format on
#define TILE_ENTRY(rows, vectors, table, ...) [(rows)-1][(vectors)-1] = table##_##rows##x##vectors,
#define DEFINE_TILE(rows, vectors, table, type, body)                                            \
  static void table##_##rows##x##vectors(const type *subject, int64_t first, lookahead *ahead) { \
    if ((vectors) <= TILE_VECTORS) body(subject, first, ahead, rows, vectors);                   \
  }
