// Matrix products, a tile of registers at a time. Each element is summed in the order of its depth, whatever the tile.
#include "cpu/kernels/tile.h"
#include "cpu/kernels/vector_math.h"

enum { LINE_FLOATS = CACHE_LINE / 4 };

INLINE void accumulate(vec *sums, int rows, int vectors, const float *const *a, int64_t k, const float *b) {
  vec right[TILE_VECTORS];
  UNROLLED
    for (int v = 0; v < vectors; v++) right[v] = load(b + v * LANES);
  UNROLLED
    for (int r = 0; r < rows; r++) {
      const vec left = splat(a[r][k]);
      UNROLLED
        for (int v = 0; v < vectors; v++) sums[r * vectors + v] = multiply_add(sums[r * vectors + v], left, right[v]);
    }
}

INLINE const void *const *runs_of(const strip *strip, int64_t tap) {
  return strip->a + (strip->tap_step ? 0 : tap * strip->rows);
}
INLINE int64_t offset_of(const strip *strip, int64_t tap) { return strip->a_offset + tap * strip->tap_step; }

INLINE float *stepped(const float *pointer, int64_t count) {
  pointer += count;
  OPAQUE(pointer);
  return (float *)pointer;
}

// The last vector of a row has `last` columns.
INLINE vec load_part(const float *row, int v, int vectors, int64_t last) {
  return v < vectors - 1 ? load(row + v * LANES) : load_last(row + v * LANES, last);
}

INLINE void load_tile(vec *sums, const float *row, int64_t pitch, int rows, int vectors, int64_t last, bool adds) {
  UNROLLED
    for (int i = 0; i < rows * vectors; i++) {
      if (i && i % vectors == 0) row = stepped(row, pitch);
      sums[i] =
          adds ? sums[i] + load_part(row, i % vectors, vectors, last) : load_part(row, i % vectors, vectors, last);
    }
}

INLINE void store_tile(const vec *sums, float *row, int64_t pitch, int rows, int vectors, int64_t last) {
  UNROLLED
    for (int i = 0; i < rows * vectors; i++) {
      if (i && i % vectors == 0) row = stepped(row, pitch);
      if (i % vectors < vectors - 1)
        store(row + i % vectors * LANES, sums[i]);
      else
        store_last(row + i % vectors * LANES, sums[i], last);
    }
}

INLINE void prefetch_tile(const float *row, int64_t pitch, int rows, int vectors, bool to_write) {
  UNROLLED
    for (int i = 0; i < rows * vectors; i++) {
      if (i && i % vectors == 0) row = stepped(row, pitch);
      const float *line = row + i % vectors * LANES;
      if (i % vectors * LANES % LINE_FLOATS == 0) to_write ? prefetch_to_write(line) : __builtin_prefetch(line);
    }
}

// How far the next tile's rows lie from these, in bytes. After the last tile comes the first one's next chunk of depth.
// Rows of padding lie anywhere, and a prefetch of what is not mapped is slow.
INLINE intptr_t distance_to_next_tile(const strip *strip, int64_t tap, int64_t first, int rows) {
  enum { NEAR = 1 << 20 };
  const void *const *runs = runs_of(strip, tap);
  const intptr_t next =
      first + rows < strip->rows ? (intptr_t)runs[first + rows] : (intptr_t)runs[0] + 4 * strip->depth;
  const intptr_t distance = next - (intptr_t)runs[first];
  return distance > -4 * NEAR && distance < NEAR ? distance : 0;
}

INLINE void multiply_tile(const strip *strip, int64_t first, lookahead *ahead, int rows, int vectors) {
  const outlet *to = &strip->to;
  const int64_t last = strip->columns - (vectors - 1) * LANES;
  if (to->residual)
    prefetch_tile((const float *)to->residual + first * to->residual_pitch, to->residual_pitch, rows, vectors, false);
  if (to->start != to->out) prefetch_tile((float *)to->out + first * to->out_pitch, to->out_pitch, rows, vectors, true);
  vec sums[TILE_ROWS * TILE_VECTORS];
  UNROLLED
    for (int i = 0; i < rows * vectors; i++) sums[i] = splat(0);
  if (to->start)
    load_tile(sums, (const float *)to->start + first * to->start_pitch, to->start_pitch, rows, vectors, last, false);

  const float *b = strip->b;
  const char *next = ahead->next;
  const int64_t b_pitch = strip->b_pitch, step = ahead->step;
  for (int64_t tap = 0; tap < strip->taps; tap++) {
    OPAQUE(strip);
    OPAQUE(first);
    const float *a[TILE_ROWS];
    const void *const *runs = runs_of(strip, tap) + first;
    UNROLLED
      for (int r = 0; r < rows; r++) a[r] = runs[r];
    int64_t k = offset_of(strip, tap);
    const int64_t end = k + strip->depth;
    const intptr_t onward = strip->cold_rows ? distance_to_next_tile(strip, tap, first, rows) / 4 : 0;
    for (; k <= end - DEPTH_UNROLL; k += DEPTH_UNROLL) {
      // Another core may have made the rows, and they are too short for the processor to see them coming.
      if (onward && (k & (LINE_FLOATS - 1)) < DEPTH_UNROLL) {
        UNROLLED
          for (int r = 0; r < rows; r++) __builtin_prefetch(a[r] + (k + onward), 0, 2);
      }
      UNROLLED
        for (int i = 0; i < DEPTH_UNROLL; i++) {
          if (i % (DEPTH_UNROLL / TILE_VECTORS) == 0) {
            next += step;
            OPAQUE(next);
            __builtin_prefetch(next, 0, 2);
          }
          accumulate(sums, rows, vectors, a, k + i, b);
          b = stepped(b, b_pitch);
        }
    }
    for (; k < end; k++) {
      accumulate(sums, rows, vectors, a, k, b);
      b = stepped(b, b_pitch);
      OPAQUE(k);  // or this loop too would be unrolled
    }
  }
  ahead->next = next;

  OPAQUE(strip);
  OPAQUE(first);
  to = &strip->to;
  if (to->residual)
    load_tile(sums, (const float *)to->residual + first * to->residual_pitch, to->residual_pitch, rows, vectors, last,
              true);
  activate_cheaply(&to->activation, sums, rows * vectors);
  store_tile(sums, (float *)to->out + first * to->out_pitch, to->out_pitch, rows, vectors, last);
}

DEFINE_TILES(tiles, strip, multiply_tile)

// One panel would give a single row too few sums to hide their latency.
static void multiply_row(const strip *strip) {
  enum { VECTORS = ROW_PANELS * TILE_VECTORS, AHEAD = 1024 / 4 };
  const outlet *to = &strip->to;
  vec sums[VECTORS];
  UNROLLED
    for (int v = 0; v < VECTORS; v++) sums[v] = to->start ? load((const float *)to->start + v * LANES) : splat(0);
  const float *b = strip->b;
  for (int64_t tap = 0; tap < strip->taps; tap++) {
    const float *a = (const float *)runs_of(strip, tap)[0] + offset_of(strip, tap);
    for (int64_t k = 0; k < strip->depth; k++, b += PANEL) {
      UNROLLED
        for (int v = 0; v < VECTORS; v++) {
          const float *right = b + v / TILE_VECTORS * strip->panel_step + v % TILE_VECTORS * LANES;
          if (v % TILE_VECTORS * LANES % LINE_FLOATS == 0) __builtin_prefetch(right + AHEAD);
          sums[v] = multiply_add(sums[v], splat(a[k]), load(right));
        }
    }
  }
  UNROLLED
    for (int v = 0; v < VECTORS; v++) {
      if (to->residual) sums[v] += load((const float *)to->residual + v * LANES);
    }
  activate_cheaply(&to->activation, sums, VECTORS);
  UNROLLED
    for (int v = 0; v < VECTORS; v++) store((float *)to->out + v * LANES, sums[v]);
}

static void multiply_tiles(const strip *subject) {
  const int64_t vectors = ceil_div(subject->columns, LANES), steps = subject->taps * (subject->depth / DEPTH_UNROLL);
  lookahead ahead =
      lookahead_over(subject->ahead_bytes ? subject->ahead : subject->b, subject->ahead_bytes, subject->rows, steps);
  for (tile_run run = {0}; next_run(&run, subject->rows);)
    tiles[run.height - 1][vectors - 1](subject, run.first, run.end, &ahead);
}

static void multiply_floats(const strip *subject) {
  (subject->panel_step ? multiply_row : multiply_tiles)(subject);
  activate_stored(subject->to.activation.kind, subject->to.out, subject->to.out_pitch, subject->rows, subject->columns);
}

// ---- Integers and doubles ----

enum { WIDE_ROWS = TILE_ROWS, WIDE_VECTORS = TILE_VECTORS };

// A tile is a few rows, of which the last may repeat, by a few vectors. Unsigned arithmetic serves both signs.
#define MULTIPLY_ROWS(name, type)                                                                                  \
  typedef type name##_vec __attribute__((vector_size(4 * LANES), aligned(1), may_alias));                          \
  INLINE void name##_tile(const strip *strip, int64_t first, int64_t column, int vectors) {                        \
    enum { WIDTH = sizeof(name##_vec) / sizeof(type) };                                                            \
    const size_t bytes = (size_t)MIN(strip->columns - column, vectors * WIDTH) * sizeof(type);                     \
    name##_vec sums[WIDE_ROWS][WIDE_VECTORS] = {0}, results[WIDE_ROWS][WIDE_VECTORS];                              \
    const type *b = (const type *)strip->b + column, *a[WIDE_ROWS];                                                \
    for (int64_t tap = 0; tap < strip->taps; tap++) {                                                              \
      UNROLLED                                                                                                     \
        for (int r = 0; r < WIDE_ROWS; r++)                                                                        \
          a[r] = (const type *)runs_of(strip, tap)[MIN(first + r, strip->rows - 1)] + offset_of(strip, tap);       \
      for (int64_t k = 0; k < strip->depth; k++, b += strip->b_pitch) {                                            \
        UNROLLED                                                                                                   \
          for (int i = 0; i < WIDE_ROWS * vectors; i++)                                                            \
            sums[i / vectors][i % vectors] += a[i / vectors][k] * ((const name##_vec *)b)[i % vectors];            \
      }                                                                                                            \
    }                                                                                                              \
    UNROLLED                                                                                                       \
      for (int i = 0; i < WIDE_ROWS * WIDE_VECTORS; i++)                                                           \
        results[i / WIDE_VECTORS][i % WIDE_VECTORS] = sums[i / WIDE_VECTORS][i % WIDE_VECTORS];                    \
    for (int64_t r = first; r < MIN(first + WIDE_ROWS, strip->rows); r++) {                                        \
      name##_vec row[WIDE_VECTORS] = {0};                                                                          \
      if (strip->to.start) memcpy(row, (const type *)strip->to.start + r * strip->to.start_pitch + column, bytes); \
      for (int v = 0; v < vectors; v++) row[v] += results[r - first][v];                                           \
      memcpy((type *)strip->to.out + r * strip->to.out_pitch + column, row, bytes);                                \
    }                                                                                                              \
  }                                                                                                                \
  static void name(const strip *strip) {                                                                           \
    const int64_t width = sizeof(name##_vec) / sizeof(type);                                                       \
    for (int64_t first = 0; first < strip->rows; first += WIDE_ROWS)                                               \
      for (int64_t c = 0; c < strip->columns;) {                                                                   \
        if (strip->columns - c > (WIDE_VECTORS - 1) * width)                                                       \
          name##_tile(strip, first, c, WIDE_VECTORS), c += WIDE_VECTORS * width;                                   \
        else                                                                                                       \
          name##_tile(strip, first, c, 1), c += width;                                                             \
      }                                                                                                            \
  }

MULTIPLY_ROWS(multiply_32_bits, uint32_t)
MULTIPLY_ROWS(multiply_64_bits, uint64_t)
MULTIPLY_ROWS(multiply_doubles, double)

const multiply_kernels FOR_THIS_ISA(multiply) = {
    .lanes = LANES,
    .panel = PANEL,
    .multiply = {[LANE_F32] = multiply_floats,
                 [LANE_I32] = multiply_32_bits,
                 [LANE_F64] = multiply_doubles,
                 [LANE_I64] = multiply_64_bits,
                 [LANE_U64] = multiply_64_bits},
};
