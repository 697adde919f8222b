// Products of 8-bit integers, a tile of registers at a time.
//
// AVX2 multiplies bytes only with an instruction that saturates, unless one operand is small. Activations nearly always
// are, once a centre is taken off them: their scale is set by their rare extremes. So those few outliers are taken out
// and multiplied apart, as INT16. The sums are exact for any values, and only the time depends on them.
// Weights of 7 bits, which quantizers offer for this very instruction, are the small operand themselves.
#include "cpu/kernels/tile.h"
#include "cpu/kernels/vector_bytes.h"

// ---- Preparing A ----

// Past the end of a row it loads anything, but never from beyond the last row.
INLINE byte_vec load_from_rows(const byte_rows *rows, const uint8_t *cursor) {
  return load_bytes(cursor, rows->data + MAX((rows->rows - 1) * rows->pitch, 0) + rows->depth - cursor);
}

// B has zeros beyond the depth.
INLINE void widen_rows(const byte_rows rows, const word_rows to, bool is_signed) {
  for (int64_t r = 0; r < rows.rows; r++) {
    const uint8_t *row = rows.data + r * rows.pitch;
    uint32_t *words = to.words + r * to.pitch;
    int64_t k = 0;
    for (; k + VECTOR_BYTES / 2 <= rows.depth; k += VECTOR_BYTES / 2)
      store_words(words + k / 2, (uvec)load_as_shorts(row + k, is_signed));
    if (k == rows.depth) continue;
    const byte_vec rest = load_from_rows(&rows, row + k);
    store_words(words + k / 2, (uvec)load_as_shorts((const uint8_t *)&rest, is_signed));
  }
}

static void prepare_pairs(const byte_rows *from, word_rows *to) {
  from->is_signed ? widen_rows(*from, *to, true) : widen_rows(*from, *to, false);
}

#ifdef QUAD_TYPE
// The mean of a sample, as INT8 once `flip` is applied. Nothing is gained within 64 of either end.
static int8_t choose_centre(const byte_rows *rows, uint8_t flip) {
  enum { SAMPLES = 64 };
  int total = 0;
  for (int64_t i = 0; i < SAMPLES; i++)
    total +=
        (int8_t)(rows->data[i * rows->rows / SAMPLES * rows->pitch + i * 37 % SAMPLES * rows->depth / SAMPLES] ^ flip);
  return (int8_t)MIN(MAX(total / SAMPLES, -64), 63);
}

// Moves some words of a vector, which is at `word` of a row, to the list. Returns their total.
static uint32_t take_outliers(word_rows *to, int64_t row, int64_t word, byte_vec codes, int centre, unsigned lanes) {
  int total = 0;
  for (; lanes; lanes &= lanes - 1) {
    const int index = __builtin_ctz(lanes);
    outlier *fresh = &to->outliers[to->outlier_count++];
    fresh->row = (int32_t)row, fresh->word = (int32_t)word + index;
    for (int i = 0; i < 4; i++)
      total += (i % 2 ? fresh->odd : fresh->even)[i / 2] = (int16_t)((int8_t)codes[4 * index + i] - centre);
    to->words[row * to->pitch + fresh->word] = 0;
  }
  return (uint32_t)total;
}

static void prepare_quads(const byte_rows *from, word_rows *to) {
  const byte_rows rows = *from;
  const uint8_t flip = rows.is_signed ? 0 : 128;
  const bool may_saturate = HAS_OUTLIERS && !to->meets_small_weights;
  const int8_t centre = may_saturate ? choose_centre(from, flip) : 0;
  byte_vec beyond = {0};
  const int64_t last = (rows.depth - 1) / VECTOR_BYTES * VECTOR_BYTES;
  memset((char *)&beyond + (rows.depth - last), 255, (size_t)(last + VECTOR_BYTES - rows.depth));
  to->centre = centre + flip;
  to->outlier_count = 0;

  for (int64_t r = 0; r < rows.rows; r++) {
    const uint8_t *row = rows.data + r * rows.pitch;
    uint32_t *words = to->words + r * to->pitch, total = 0;
    uvec totals = {0};
    for (int64_t k = 0; k <= last; k += VECTOR_BYTES) {
      const byte_vec codes = k < last
                                 ? (byte_vec)load_words(row + k) ^ flip
                                 : ((load_from_rows(&rows, row + k) ^ flip) & ~beyond) | (beyond & (uint8_t)centre);
      unsigned outliers;
      uvec quads = subtract_centre(codes, centre, &outliers);
      store_words(words + k / 4, quads);
      if (may_saturate && __builtin_expect(outliers, 0)) {
        total += take_outliers(to, r, k / 4, codes, centre, outliers);
        quads = load_words(words + k / 4);
      }
      totals = add_quad_products(totals, quads, 0x01010101 + (uvec){0});
    }
    to->totals[r] = total + sum_of_words(totals);
  }
}
#endif

// ---- Multiplying ----

typedef uvec word_product(uvec sum, uvec a, uvec b);

INLINE void accumulate(uvec *sums, int rows, int vectors, const uint32_t *const *a, int64_t k, const uint32_t *b,
                       word_product *add_products) {
  uvec right[TILE_VECTORS];
  UNROLLED
    for (int v = 0; v < vectors; v++) right[v] = load_words(b + v * LANES);
  UNROLLED
    for (int r = 0; r < rows; r++) {
      const uvec left = a[r][k] + (uvec){0};
      UNROLLED
        for (int v = 0; v < vectors; v++) sums[r * vectors + v] = add_products(sums[r * vectors + v], left, right[v]);
    }
}

INLINE void finish_tile(const word_strip *strip, int64_t first, lookahead *ahead, int rows, int vectors, uvec *sums,
                        const uint32_t *b, word_product *add_products) {
  const uint32_t *a[TILE_ROWS];
  UNROLLED
    for (int r = 0; r < rows; r++) a[r] = strip->a->words + (first + r) * strip->a->pitch;
  const char *next = ahead->next;
  const int64_t depth = strip->a->depth, step = ahead->step;
  int64_t k = 0;
  for (; k <= depth - DEPTH_UNROLL; k += DEPTH_UNROLL) {
    UNROLLED
      for (int i = 0; i < DEPTH_UNROLL; i++, b += vectors * LANES) {
        if (i % (DEPTH_UNROLL / TILE_VECTORS) == 0) __builtin_prefetch(next += step, 0, 2);
        accumulate(sums, rows, vectors, a, k + i, b, add_products);
      }
  }
  for (; k < depth; k++, b += vectors * LANES) accumulate(sums, rows, vectors, a, k, b, add_products);
  ahead->next = next;

  const int64_t out_pitch = strip->out_pitch;
  int32_t *out = strip->out + first * out_pitch;
  UNROLLED
    for (int i = 0; i < rows * vectors; i++) store_words(out + i / vectors * out_pitch + i % vectors * LANES, sums[i]);
}

typedef void (*const tile_table[TILE_ROWS][4])(const word_strip *, int64_t, int64_t, lookahead *);

INLINE void multiply_tiles(const word_strip *strip, tile_table tiles) {
  const int64_t total = strip->a->rows, vectors = strip->columns / LANES;
  lookahead ahead = lookahead_over(strip->ahead, strip->ahead_bytes, total, strip->a->depth / DEPTH_UNROLL);
  for (tile_run run = {0}; next_run(&run, total);)
    tiles[run.height - 1][vectors - 1](strip, run.first, run.end, &ahead);
}

INLINE void pair_tile(const word_strip *strip, int64_t first, lookahead *ahead, int rows, int vectors) {
  uvec sums[TILE_ROWS * TILE_VECTORS];
  UNROLLED
    for (int i = 0; i < rows * vectors; i++) sums[i] = (uvec){0};
  finish_tile(strip, first, ahead, rows, vectors, sums, strip->b, add_pair_products);
}

DEFINE_TILES(pair_tiles, word_strip, pair_tile)

static void multiply_pairs(const word_strip *strip) { multiply_tiles(strip, pair_tiles); }

#ifdef QUAD_TYPE
// The sum of a b is that of (a - centre)(b + addend), plus the centre times b's, less the addend times (a - centre)'s.
INLINE void quad_tile(const word_strip *strip, int64_t first, lookahead *ahead, int rows, int vectors) {
  uvec sums[TILE_ROWS * TILE_VECTORS];
  UNROLLED
    for (int i = 0; i < rows * vectors; i++)
      sums[i] = load_words(strip->b + i % vectors * LANES) * (uint32_t)strip->a->centre -
                strip->a->totals[first + i / vectors] * strip->b_addend;
  finish_tile(strip, first, ahead, rows, vectors, sums, strip->b + vectors * LANES, add_quad_products);
}

DEFINE_TILES(quad_tiles, word_strip, quad_tile)

INLINE void add_outliers(const word_strip *strip, int64_t column, int vectors) {
  const outlier *next = strip->a->outliers, *end = next + strip->a->outlier_count;
  const int64_t pitch = strip->columns;
  const uint32_t *b = strip->b + pitch + column;
  while (next < end) {
    const int32_t row = next->row;
    int32_t *out = strip->out + row * strip->out_pitch + column;
    uvec sums[TILE_VECTORS];
    UNROLLED
      for (int v = 0; v < vectors; v++) sums[v] = load_words(out + v * LANES);
    for (; next < end && next->row == row; next++) {
      uint32_t even, odd;
      memcpy(&even, next->even, sizeof even);
      memcpy(&odd, next->odd, sizeof odd);
      UNROLLED
        for (int v = 0; v < vectors; v++) {
          const ushort_vec quads = (ushort_vec)load_words(b + next->word * pitch + v * LANES);
          sums[v] = add_pair_products(sums[v], even + (uvec){0}, (uvec)(quads & 255));
          sums[v] = add_pair_products(sums[v], odd + (uvec){0}, (uvec)(quads >> 8));
        }
    }
    UNROLLED
      for (int v = 0; v < vectors; v++) store_words(out + v * LANES, sums[v]);
  }
}

static void multiply_quads(const word_strip *strip) {
  multiply_tiles(strip, quad_tiles);
  if (!HAS_OUTLIERS) return;
  if (strip->columns == PANEL)
    add_outliers(strip, 0, TILE_VECTORS);
  else
    for (int64_t c = 0; c < strip->columns; c += LANES) add_outliers(strip, c, 1);
}

const bytes_kernels FOR_THIS_ISA(bytes) = {.prepare = {prepare_pairs, prepare_quads},
                                           .multiply = {multiply_pairs, multiply_quads},
                                           .speeds = {PAIR_SPEED, HAS_OUTLIERS ? 1.8 : 4},
                                           .quad_type = QUAD_TYPE,
                                           .has_outliers = HAS_OUTLIERS};
#else
const bytes_kernels FOR_THIS_ISA(bytes) = {
    .prepare = {prepare_pairs}, .multiply = {multiply_pairs}, .speeds = {PAIR_SPEED}};
#endif
