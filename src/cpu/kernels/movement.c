// Strided copies of elements of 1, 2, 4 or 8 bytes.
#include "cpu/kernels/loop.h"
#include "cpu/kernels/vector_bytes.h"

// From this many bytes on, the C library's routines are faster: they can write a cache line without fetching it.
enum { LONG_RUN = 8192 };

INLINE grid transposed(grid subject) { return (grid){subject.data, subject.column_step, subject.row_step}; }

INLINE char *element(int64_t size, grid of, int64_t row, int64_t column) {
  return (char *)of.data + (row * of.row_step + column * of.column_step) * size;
}

// ---- Rows of adjacent elements ----

// Rows of from `piece` to twice that many bytes, as two pieces that may overlap.
INLINE void copy_ends(size_t piece, row_set to, row_set from, int64_t rows, int64_t bytes) {
  for (; rows; rows--, to.data += to.row_bytes, from.data += from.row_bytes) {
    memcpy(to.data, from.data, piece);
    memcpy(to.data + bytes - piece, from.data + bytes - piece, piece);
  }
}

static void copy_rows(row_set to, row_set from, int64_t rows, int64_t bytes) {
  if (bytes >= LONG_RUN) {
    for (int64_t r = 0; r < rows; r++) memcpy(row_of(to, r), row_of(from, r), (size_t)bytes);
  } else if (bytes >= VECTOR_BYTES) {
    const int64_t last = bytes - VECTOR_BYTES;
    for (; rows; rows--, to.data += to.row_bytes, from.data += from.row_bytes) {
#pragma GCC unroll 2
      for (int64_t i = 0; i < last; i += VECTOR_BYTES) store_words(to.data + i, load_words(from.data + i));
      store_words(to.data + last, load_words(from.data + last));
    }
  } else {
    UNROLLED
      for (int piece = VECTOR_BYTES / 2; piece; piece /= 2)
        if (bytes >= piece && bytes < 2 * piece) copy_ends((size_t)piece, to, from, rows, bytes);
  }
}

// Each row repeats one element, and is at least 16 bytes long.
INLINE void fill_rows(int64_t size, row_set to, row_set from, int64_t rows, int64_t bytes) {
  typedef uint64_t long_vec __attribute__((vector_size(VECTOR_BYTES)));
  const uint64_t every_element = size == 8 ? 1 : UINT64_MAX / (((uint64_t)1 << (8 * size % 64)) - 1);
  for (; rows; rows--, to.data += to.row_bytes, from.data += from.row_bytes) {
    uint64_t word = 0;
    memcpy(&word, from.data, (size_t)size);
    word *= every_element;
    const uvec copies = (uvec)(word + (long_vec){0});
    if (bytes >= LONG_RUN && word == (word << 8 | word >> 56)) {
      memset(to.data, (uint8_t)word, (size_t)bytes);
    } else if (bytes >= VECTOR_BYTES) {
#pragma GCC unroll 2
      for (int64_t i = 0; i < bytes - VECTOR_BYTES; i += VECTOR_BYTES) store_words(to.data + i, copies);
      store_words(to.data + bytes - VECTOR_BYTES, copies);
    } else {
      for (int64_t i = 0; i < bytes; i += 16) memcpy(to.data + MIN(i, bytes - 16), &copies, 16);
    }
  }
}

// ---- Transposing ----

// Shuffles work on each 16 bytes apart, so a vector holds a line of each of several squares.
enum { SQUARES = VECTOR_BYTES / 16 };

typedef uint8_t line __attribute__((vector_size(16), aligned(1), may_alias));

// Alternates the elements of the low or the high halves of two lines.
INLINE byte_vec zip(int64_t size, byte_vec a, byte_vec b, bool high) {
#ifdef X86
#define ZIP(bits) \
  (byte_vec)(high ? X86(unpackhi_epi##bits)((x86_vec)a, (x86_vec)b) : X86(unpacklo_epi##bits)((x86_vec)a, (x86_vec)b))
#elif defined(__aarch64__)
#define ZIP(bits)                                                                                \
  (byte_vec)(high ? vzip2q_u##bits((typeof(vdupq_n_u##bits(0)))a, (typeof(vdupq_n_u##bits(0)))b) \
                  : vzip1q_u##bits((typeof(vdupq_n_u##bits(0)))a, (typeof(vdupq_n_u##bits(0)))b))
#endif
#ifdef ZIP
  return size == 1 ? ZIP(8) : size == 2 ? ZIP(16) : size == 4 ? ZIP(32) : ZIP(64);
#else
  byte_vec both;
  for (int i = 0; i < 16; i++) both[i] = (i / size % 2 ? b : a)[8 * high + i / size / 2 * size + i % size];
  return both;
#endif
}

// The first `squares` lines of a vector, which lie `step` bytes apart.
INLINE byte_vec load_lines(const char *from, int64_t step, int squares) {
  const line first = *(const line *)from;
#if defined(__AVX512F__)
  __m512i all = _mm512_castsi128_si512((__m128i)first);
  if (squares == 1) return (byte_vec)all;
  all = _mm512_mask_broadcast_i32x4(all, 0x00f0, _mm_loadu_si128((const void *)(from + step)));
  all = _mm512_mask_broadcast_i32x4(all, 0x0f00, _mm_loadu_si128((const void *)(from + 2 * step)));
  return (byte_vec)_mm512_mask_broadcast_i32x4(all, 0xf000, _mm_loadu_si128((const void *)(from + 3 * step)));
#elif defined(__AVX2__)
  const __m256i low = _mm256_castsi128_si256((__m128i)first);
  return (byte_vec)(squares == 1 ? low : _mm256_inserti128_si256(low, _mm_loadu_si128((const void *)(from + step)), 1));
#else
  return (void)step, (void)squares, (byte_vec)first;
#endif
}

// Some squares side by side. As many shuffles as it takes to halve the side down to 1 transpose them.
INLINE void transpose_squares(int64_t size, int squares, char *to, int64_t down, const char *from, int64_t across) {
  const int side = (int)(16 / size);
  byte_vec x[16], shuffled[16];
  UNROLLED
    for (int i = 0; i < side; i++) x[i] = load_lines(from + i * across, side * across, squares);
  UNROLLED
    for (int round = 0; round < __builtin_ctz((unsigned)side); round++) {
      UNROLLED
        for (int i = 0; i < side; i++) shuffled[i] = zip(size, x[i / 2], x[i / 2 + side / 2], i % 2);
      UNROLLED
        for (int i = 0; i < side; i++) x[i] = shuffled[i];
    }
  UNROLLED
    for (int i = 0; i < side; i++) {
      const byte_vec row = x[i];
      memcpy(to + i * down, &row, 16 * (size_t)squares);
    }
}

// `to` has unit steps along rows, and `from` down columns. It goes a tile at a time, whose sides are cache lines. The
// last squares overlap those before.
INLINE void transpose_by(int64_t size, int squares, grid to, grid from, int64_t rows, int64_t columns) {
  const int64_t height = 16 / size, width = height * squares, tile = 64 / size;
  for (int64_t top = 0; top < rows; top += tile)
    for (int64_t left = 0; left < columns; left += tile)
      for (int64_t r = top; r < MIN(top + tile, rows); r += height)
        for (int64_t c = left; c < MIN(left + tile, columns); c += width) {
          const int64_t row = MIN(r, rows - height), column = MIN(c, columns - width);
          transpose_squares(size, squares, (char *)to.data + (row * to.row_step + column) * size, to.row_step * size,
                            (char *)from.data + (row + column * from.column_step) * size, from.column_step * size);
        }
}

// ---- Short steps, which the compiler vectorises once they are constants ----

enum { MOST_WAYS = 4 };

#define SHORT_STEPS(bits)                                                                                            \
  typedef uint##bits##_t word##bits __attribute__((aligned(1), may_alias));                                          \
  INLINE void take_every_##bits(int step, word##bits *restrict to, const word##bits *restrict from, int64_t count) { \
    for (int64_t i = 0; i < count; i++) to[i] = from[i * step];                                                      \
  }                                                                                                                  \
  INLINE void interleave_##bits(int ways, word##bits *restrict to, const word##bits *restrict from, int64_t plane,   \
                                int64_t count) {                                                                     \
    for (int64_t i = 0; i < count; i++) {                                                                            \
      UNROLLED                                                                                                       \
        for (int k = 0; k < ways; k++) to[i * ways + k] = from[k * plane + i];                                       \
    }                                                                                                                \
  }
SHORT_STEPS(8)
SHORT_STEPS(16)
SHORT_STEPS(32)
SHORT_STEPS(64)

#define BY_SIZE(name, ...)              \
  (size == 1   ? name##_8(__VA_ARGS__)  \
   : size == 2 ? name##_16(__VA_ARGS__) \
   : size == 4 ? name##_32(__VA_ARGS__) \
               : name##_64(__VA_ARGS__))

// `to` has unit steps along rows. False if `from` has no step for which there is a loop.
INLINE bool copy_spaced(int64_t size, grid to, grid from, int64_t rows, int64_t columns) {
  UNROLLED
    for (int step = -1; step <= MOST_WAYS; step++) {
      if (step == 0 || step == 1 || from.column_step != step) continue;
      for (int64_t r = 0; r < rows; r++)
        BY_SIZE(take_every, step, (void *)element(size, to, r, 0), (void *)element(size, from, r, 0), columns);
      return true;
    }
  return false;
}

// A few planes become pixels.
INLINE void copy_interleaving(int64_t size, grid to, grid from, int64_t rows, int64_t columns) {
  UNROLLED
    for (int ways = 2; ways <= MOST_WAYS; ways++)
      if (columns == ways) BY_SIZE(interleave, ways, to.data, from.data, from.column_step, rows);
}

// ---- Choosing ----

INLINE void copy_singly(int64_t size, grid to, grid from, int64_t rows, int64_t columns) {
  for (int64_t r = 0; r < rows; r++) {
    char *out = element(size, to, r, 0);
    const char *in = element(size, from, r, 0);
#pragma GCC unroll 4
    for (int64_t c = 0; c < columns; c++, out += to.column_step * size, in += from.column_step * size)
      memcpy(out, in, (size_t)size);
  }
}

// `to` has unit steps along rows. False if there is no better way than singly.
INLINE bool copy_vectors(int64_t size, grid to, grid from, int64_t rows, int64_t columns) {
  const row_set target = {to.data, to.row_step * size}, source = {from.data, from.row_step * size};
  const int64_t bytes = columns * size;
  if (from.column_step == 1)
    copy_rows(target, source, rows, bytes);
  else if (columns <= MOST_WAYS && to.row_step == columns && from.row_step == 1)
    copy_interleaving(size, to, from, rows, columns);
  else if (bytes < 16)
    return false;
  else if (from.column_step == 0)
    fill_rows(size, target, source, rows, bytes);
  else if (from.row_step != 1 || rows * size < 16)
    return copy_spaced(size, to, from, rows, columns);
  else if (bytes >= VECTOR_BYTES)
    transpose_by(size, SQUARES, to, from, rows, columns);
  else
    transpose_by(size, 1, to, from, rows, columns);
  return true;
}

INLINE void copy_sized(int64_t size, grid to, grid from, int64_t rows, int64_t columns) {
  if (columns == 1) to.column_step = to.row_step, from.column_step = from.row_step;
  if (to.row_step == columns * to.column_step && from.row_step == columns * from.column_step) columns *= rows, rows = 1;
  const int64_t area = rows * columns;
  if (rows > 1 && to.column_step != 1 && to.row_step == 1)
    to = transposed(to), from = transposed(from), rows = columns, columns = area / MAX(rows, 1);
  if (!area || (to.column_step == 1 && copy_vectors(size, to, from, rows, columns))) return;
  if (columns < 8 && rows > columns)
    to = transposed(to), from = transposed(from), rows = columns, columns = area / rows;
  copy_singly(size, to, from, rows, columns);
}

#define X(size)                                                                              \
  static void copy_##size(const grid *to, const grid *from, int64_t rows, int64_t columns) { \
    copy_sized(size, *to, *from, rows, columns);                                             \
  }
X(1)
X(2)
X(4)
X(8)
#undef X

static void count_up(int64_t *to, int64_t first, int64_t step, int64_t count) {
  for (int64_t i = 0; i < count; i++) to[i] = first + i * step;
}

static void split_rows(char *to, int64_t chunk_step, const char *from, int64_t row_step, int64_t rows, int64_t bytes) {
  for (int64_t r = 0; r < rows; r++, from += row_step, to += BRGEMM_BYTES) {
    char *chunk = to;
    for (int64_t k = 0; k < bytes; k += BRGEMM_BYTES, chunk += chunk_step) {
      UNROLLED
        for (int64_t i = 0; i < BRGEMM_BYTES; i += VECTOR_BYTES)
          store_words(chunk + i, (uvec)load_bytes((const uint8_t *)from + k + i, MAX(bytes - k - i, 0)));
    }
  }
}

const movement_kernels FOR_THIS_ISA(movement) = {
    .copy = {[1] = copy_1, [2] = copy_2, [4] = copy_4, [8] = copy_8}, .count_up = count_up, .split_rows = split_rows};
