// Strided copies of elements of 1, 2, 4 or 8 bytes.
#include "cpu/kernels/loop.h"
#include "cpu/kernels/vector_bytes.h"

// From this many bytes on, the C library's routines are faster: they can write a cache line without fetching it.
enum { LONG_RUN = 2048 };

INLINE char *element(int64_t size, grid cells, int64_t row, int64_t column) {
  return (char *)cells.data + (row * cells.row_step + column * cells.column_step) * size;
}

// ---- Rows of adjacent elements ----

// Rows of from `piece` to twice that many bytes, as two pieces that may overlap.
INLINE void copy_ends(size_t piece, row_set to, row_set from, int64_t rows, int64_t bytes) {
  for (; rows; rows--, to.data += to.row_bytes, from.data += from.row_bytes) {
    memcpy(to.data, from.data, piece);
    memcpy(to.data + bytes - piece, from.data + bytes - piece, piece);
  }
}

INLINE void copy_rows(row_set to, row_set from, int64_t rows, int64_t bytes) {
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

// Carries on the pattern of `period` bytes with which `to` starts, until there are `total`.
static void repeat_start(char *to, int64_t period, int64_t total) {
  enum { LONGEST_COPY = 32 << 10 };
  int64_t done = period;
  for (int64_t next = period; done < total; done += next, next = done <= LONGEST_COPY ? done : next)
    memcpy(to + done, to, (size_t)MIN(next, total - done));
}

// Rows that are all the same and leave no gaps are one pattern. If they are short, a vector holds several.
static void copy_or_repeat_rows(row_set to, row_set from, int64_t rows, int64_t bytes) {
  const int64_t total = rows * bytes;
  if (from.row_bytes || to.row_bytes != bytes || total < 4 * VECTOR_BYTES ||
      (bytes >= VECTOR_BYTES && total < 16 * LONG_RUN)) {
    copy_rows(to, from, rows, bytes);
  } else if (bytes >= VECTOR_BYTES) {
    memcpy(to.data, from.data, (size_t)bytes);
    repeat_start(to.data, bytes, total);
  } else {
    const int64_t abreast = VECTOR_BYTES / bytes;
    copy_rows(to, from, abreast + 1, bytes);
    const uvec pattern = load_words(to.data);
    int64_t r = abreast;
    for (; r * bytes + VECTOR_BYTES <= total; r += abreast) store_words(row_of(to, r), pattern);
    copy_rows((row_set){row_of(to, r), bytes}, from, rows - r, bytes);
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
#define ZIP(bits)                                                                                        \
  (byte_vec)(high ? vzip2q_u##bits((__typeof__(vdupq_n_u##bits(0)))a, (__typeof__(vdupq_n_u##bits(0)))b) \
                  : vzip1q_u##bits((__typeof__(vdupq_n_u##bits(0)))a, (__typeof__(vdupq_n_u##bits(0)))b))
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

// Too many lines are in use at once for the processor to see where they lead. It fetches the next of each.
INLINE void prefetch_lines(const char *first, int64_t step, int64_t count) {
  for (int64_t i = 0; i < count; i++) __builtin_prefetch(first + i * step + 64);
}

// It goes a tile at a time, whose sides are cache lines. The last squares overlap those before.
INLINE void transpose_by(int64_t size, int squares, const copy_work work) {
  enum { FAR_APART = 2048 };
  const int64_t height = 16 / size, width = height * squares, tile = 64 / size, rows = work.rows,
                columns = work.columns;
  const int64_t down = work.to.row_step * size, across = work.from.column_step * size;
  char *const to = work.to.data, *const from = work.from.data;
  for (int64_t top = 0; top < rows; top += tile)
    for (int64_t left = 0; left < columns; left += tile) {
      if (across >= FAR_APART) prefetch_lines(from + top * size + left * across, across, MIN(tile, columns - left));
      // Short rows are one stream, but not read in its order.
      for (int64_t i = 0; across > 0 && across <= 64 && i < tile * across; i += 64)
        __builtin_prefetch(from + left * across + i + FAR_APART);
      if (down >= FAR_APART) prefetch_lines(to + top * down + left * size, down, MIN(tile, rows - top));
      // Lines that lie a multiple of 1 KiB apart push one another out of the cache, so each is finished at once.
      const int64_t high = ceil_div(MIN(tile, rows - top), height), wide = ceil_div(MIN(tile, columns - left), width);
      const bool by_source = across % 1024 == 0 && down % 1024;
      for (int64_t outer = 0; outer < (by_source ? wide : high); outer++)
        for (int64_t inner = 0; inner < (by_source ? high : wide); inner++) {
          const int64_t row = MIN(top + (by_source ? inner : outer) * height, rows - height);
          const int64_t column = MIN(left + (by_source ? outer : inner) * width, columns - width);
          transpose_squares(size, squares, to + row * down + column * size, down, from + row * size + column * across,
                            across);
        }
    }
}

// ---- Short steps, which the compiler vectorises once they are constants ----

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

// The last load stops at the last element, and so lies a little earlier than the others.
INLINE vec load_spaced(int step, const float *from) {
  const ivec wanted = lane_indices() * step;
  if (step == 2) return permute_pair(load(from), load(from + LANES - 1), wanted - (wanted >= LANES));
  vec found = permute(load(from), wanted & (LANES - 1));
  UNROLLED
    for (int k = 1; k < step; k++) {
      const int start = k * LANES - (k == step - 1 ? step - 1 : 0);
      found = choose(wanted >= k * LANES, permute(load(from + start), (wanted - start) & (LANES - 1)), found);
    }
  return found;
}

// Rows may share their cache lines, so long ones go a piece at a time.
INLINE void copy_spaced(int64_t size, int step, const copy_work work) {
  const int64_t piece = 4096 / size;
  for (int64_t first = 0; first < work.columns; first += piece)
    for (int64_t r = 0, count = MIN(piece, work.columns - first); r < work.rows; r++) {
      void *to = element(size, work.to, r, first), *from = element(size, work.from, r, first);
      if (size != 4 || step < 0 || LANES < 8 || count < LANES) {
        BY_SIZE(take_every, step, to, from, count);
        continue;
      }
      for (int64_t c = 0; c < count - LANES; c += LANES)
        store((float *)to + c, load_spaced(step, (float *)from + c * step));
      store((float *)to + count - LANES, load_spaced(step, (float *)from + (count - LANES) * step));
    }
}

// Pairs of words go in whole vectors, of which the last overlaps the one before.
INLINE void copy_interleaved(int64_t size, int ways, const copy_work work) {
  if (size != 4 || ways != 2 || LANES < 16 || work.rows < LANES) {
    BY_SIZE(interleave, ways, work.to.data, work.from.data, work.from.column_step, work.rows);
    return;
  }
  const ivec alternate = (lane_indices() >> 1) + (lane_indices() & 1) * LANES;
  const float *left = work.from.data, *right = left + work.from.column_step;
  float *to = work.to.data;
  for (int64_t r = 0, left_over; (left_over = work.rows - r) > 0; r += LANES) {
    const int64_t first = MIN(r, work.rows - LANES);
    const vec a = load(left + first), b = right == left ? a : load(right + first);
    if (left_over > LANES / 2) store(to + 2 * first, permute_pair(a, b, alternate));
    store(to + 2 * first + LANES, permute_pair(a, b, alternate + LANES / 2));
  }
}

INLINE void copy_singly(int64_t size, const copy_work work) {
  for (int64_t r = 0; r < work.rows; r++) {
    char *out = element(size, work.to, r, 0);
    const char *in = element(size, work.from, r, 0);
#pragma GCC unroll 4
    for (int64_t c = 0; c < work.columns; c++, out += work.to.column_step * size, in += work.from.column_step * size)
      memcpy(out, in, (size_t)size);
  }
}

// ---- The table ----

INLINE row_set rows_of(int64_t size, grid elements) { return (row_set){elements.data, elements.row_step * size}; }

#define MOVER(name, ...) \
  static void name(const copy_work *work) { __VA_ARGS__; }
#define BY_WAYS(bits, ways)                                                    \
  MOVER(interleave_##ways##_##bits, copy_interleaved((bits) / 8, ways, *work)) \
  MOVER(spaced_##ways##_##bits, copy_spaced((bits) / 8, ways, *work))
#define X(bits, size)                                                                                               \
  MOVER(rows_##bits,                                                                                                \
        copy_or_repeat_rows(rows_of(size, work->to), rows_of(size, work->from), work->rows, work->columns *(size))) \
  MOVER(fill_##bits,                                                                                                \
        fill_rows(size, rows_of(size, work->to), rows_of(size, work->from), work->rows, work->columns *(size)))     \
  MOVER(transpose_##bits,                                                                                           \
        work->columns *(size) >= VECTOR_BYTES ? transpose_by(size, SQUARES, *work) : transpose_by(size, 1, *work))  \
  MOVER(reverse_##bits, copy_spaced(size, -1, *work))                                                               \
  MOVER(singly_##bits, copy_singly(size, *work))                                                                    \
  BY_WAYS(bits, 2)                                                                                                  \
  BY_WAYS(bits, 3)                                                                                                  \
  BY_WAYS(bits, 4)
X(8, 1)
X(16, 2)
X(32, 4)
X(64, 8)
#undef X

static void count_up(int64_t *to, int64_t first, int64_t step, int64_t count) {
  uint64_t next = (uint64_t)first;
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; i++, next += (uint64_t)step) ((word64 *)to)[i] = next;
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

#define WAYS(name, bits) \
  { [2] = name##_2_##bits, [3] = name##_3_##bits, [4] = name##_4_##bits }
#define MOVERS(bits)                                                                                        \
  {                                                                                                         \
    rows_##bits, fill_##bits, transpose_##bits, WAYS(interleave, bits), WAYS(spaced, bits), reverse_##bits, \
        singly_##bits                                                                                       \
  }

const movement_kernels FOR_THIS_ISA(movement) = {{MOVERS(8), MOVERS(16), MOVERS(32), MOVERS(64)}, count_up, split_rows};
