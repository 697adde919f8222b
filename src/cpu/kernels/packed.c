// Products with weights of a few bits. Each lane is a column, so nothing is ever summed across a vector.
#include "cpu/kernels/tile.h"
#include "cpu/kernels/vector_bytes.h"

enum { VECTORS = 2, COLUMNS = VECTORS * LANES, TALLEST = REGISTERS == 16 ? 4 : 6, PREFETCH_BYTES = 4096 };

#define EACH_COLUMN_VECTOR \
  UNROLLED                 \
    for (int v = 0; v < VECTORS; v++)

INLINE vec scales_of(const code_panel *b, int64_t block, int v) {
  return load(b->scales + block * COLUMNS + v * LANES);
}

INLINE vec zeros_of(const code_panel *b, int64_t block, int v) {
  const int64_t index = block * COLUMNS + v * LANES;
  if (!b->zeros) return splat(b->zero);
  return b->zeros_are_bytes ? load_as_floats((const uint8_t *)b->zeros + index, LANES, false)
                            : load((const float *)b->zeros + index);
}

INLINE uvec load_codes(const uint32_t *codes, int v) {
  if (v * VECTOR_BYTES % CACHE_LINE == 0) __builtin_prefetch((const char *)(codes + v * LANES) + PREFETCH_BYTES, 0, 3);
  return load_words(codes + v * LANES);
}

// ---- In FP32 ----

// Where a word's code `index` starts.
INLINE int shift_of(int bits, int index) { return index % 4 * 8 + index / 4 * bits; }

INLINE vec as_floats(uvec x) { return __builtin_convertvector((ivec)x, vec); }

INLINE uvec code_at(uvec word, int bits, int index) { return word >> shift_of(bits, index) & ((1u << bits) - 1); }

INLINE void multiply_row_of(int bits, const code_panel *b, const float *x, float *out) {
  enum { CHAINS = 4 };
  const uint32_t *codes = b->codes;
  vec totals[VECTORS] = {0};
  for (int64_t block = 0; block < b->blocks; block++) {
    vec sums[VECTORS][CHAINS] = {0}, zeros[VECTORS];
    EACH_COLUMN_VECTOR zeros[v] = zeros_of(b, block, v);
    for (int64_t k = 0; k < b->block; k += 32 / bits, x += 32 / bits, codes += COLUMNS) EACH_COLUMN_VECTOR {
        const uvec word = load_codes(codes, v);
        UNROLLED
          for (int i = 0; i < 32 / bits; i++)
            sums[v][i % CHAINS] += (as_floats(code_at(word, bits, i)) - zeros[v]) * x[i];
      }
    EACH_COLUMN_VECTOR totals[v] += (sums[v][0] + sums[v][1] + (sums[v][2] + sums[v][3])) * scales_of(b, block, v);
  }
  EACH_COLUMN_VECTOR store(out + v * LANES, totals[v]);
}

static void multiply_row(const code_panel *b, const float *x, float *out) {
  b->bits == 4   ? multiply_row_of(4, b, x, out)
  : b->bits == 8 ? multiply_row_of(8, b, x, out)
                 : multiply_row_of(2, b, x, out);
}

INLINE vec look_up(const float *levels, uvec codes) {
  if (LANES == 16) return permute(load(levels), (ivec)codes);
  if (LANES == 8)
    return choose((ivec)codes > 7, permute(load(levels + 8), (ivec)codes), permute(load(levels), (ivec)codes));
  return (vec){levels[codes[0]], levels[codes[1]], levels[codes[2]], levels[codes[3]]};
}

INLINE void dequantize_of(int bits, bool looks_up, const code_panel *b, int64_t first, int64_t count, float *to,
                          int64_t pitch) {
  const uint32_t *codes = b->codes + first * bits / 32 * COLUMNS;
  for (int64_t k = first, block = first / b->block; k < first + count; block++) {
    vec scales[VECTORS], zeros[VECTORS];
    EACH_COLUMN_VECTOR scales[v] = scales_of(b, block, v), zeros[v] = zeros_of(b, block, v);
    for (const int64_t end = MIN((block + 1) * b->block, first + count); k < end;
         k += 32 / bits, codes += COLUMNS, to += 32 / bits * pitch)
      EACH_COLUMN_VECTOR {
        const uvec word = load_codes(codes, v);
        UNROLLED
          for (int i = 0; i < 32 / bits; i++) {
            const uvec code = code_at(word, bits, i);
            store(to + i * pitch + v * LANES,
                  ((looks_up ? look_up(b->levels, code) : as_floats(code)) - zeros[v]) * scales[v]);
          }
      }
  }
}

static void dequantize(const code_panel *b, int64_t first, int64_t count, float *to, int64_t pitch) {
  if (b->levels)
    dequantize_of(4, true, b, first, count, to, pitch);
  else if (b->bits == 4)
    dequantize_of(4, false, b, first, count, to, pitch);
  else
    b->bits == 8 ? dequantize_of(8, false, b, first, count, to, pitch)
                 : dequantize_of(2, false, b, first, count, to, pitch);
}

// ---- In integers ----

#ifdef QUAD_TYPE

// A NaN or an infinity ends up in the scale.
static void quantize(const float *x, const byte_groups *to, int64_t row) {
  int8_t *codes = to->codes + row * to->groups * to->length;
  float *factors = to->factors + row * to->groups * 2;
  for (int64_t group = 0; group < to->groups; group++, x += to->length, codes += to->length, factors += 2) {
    vec peak = {0}, total = {0};
    for (int64_t k = 0; k < to->length; k += LANES) peak = larger_magnitude(peak, magnitude(load(x + k)));
    UNROLLED
      for (int half = LANES / 2; half; half /= 2) peak = larger_magnitude(peak, permute(peak, lane_indices() ^ half));
    const float inverse = peak[0] > 0x1p-120f ? INT8_MAX / peak[0] : 0;
    for (int64_t k = 0; k < to->length; k += LANES) {
      const vec whole = vec_round(load(x + k) * inverse);
      const byte_vec bytes = round_to_bytes(whole, whole, whole, whole);
      memcpy(codes + k, &bytes, LANES);
      total += whole;
    }
    factors[0] = peak[0] / INT8_MAX, factors[1] = sum_of_lanes(total);
  }
}

// Without VNNI, products of small codes are summed as INT16, which holds those of LONGEST_GROUP codes. Whole bytes are
// made signed, and hand their signs to the other operand, so that nothing saturates.
#if defined(__AVX2__) && !defined(VNNI)
enum { LONGEST_GROUP = 32, BYTE_OFFSET = 128 };

INLINE uvec add_code_products(int bits, uvec sum, uvec a, uvec codes) {
  if (bits < 8) {
    const uvec products = (uvec)X86(maddubs_epi16)((x86_vec)codes, (x86_vec)a);
    __asm__("vpaddw %1, %0, %0" : "+v"(sum) : "v"(products));
    return sum;
  }
#ifdef __AVX512F__
  a = (uvec)_mm512_mask_sub_epi8((x86_vec)a, _mm512_movepi8_mask((x86_vec)codes), (x86_vec){0}, (x86_vec)a);
#else
  a = (uvec)_mm256_sign_epi8((x86_vec)a, (x86_vec)codes);
#endif
  return add_quad_products(sum, a, (uvec)X86(abs_epi8)((x86_vec)codes));
}

INLINE uvec whole_sums(int bits, uvec sum) {
  return bits < 8 ? (uvec)X86(madd_epi16)((x86_vec)sum, (x86_vec)(1 + (short_vec){0})) : sum;
}
#else
enum { LONGEST_GROUP = 128, BYTE_OFFSET = QUAD_TYPE == STOKER_INT8 ? 128 : 0 };

INLINE uvec add_code_products(int bits, uvec sum, uvec a, uvec codes) {
  return (void)bits, add_quad_products(sum, a, codes);
}
INLINE uvec whole_sums(int bits, uvec sum) { return (void)bits, sum; }
#endif

// Adds one word of each column, times the codes of each row that it meets.
INLINE void add_word(int bits, int rows, uvec *sums, const uint32_t *codes, const int8_t *a, int64_t a_pitch) {
  uvec words[VECTORS];
  EACH_COLUMN_VECTOR words[v] = load_codes(codes, v);
  UNROLLED
    for (int field = 0; field < 8 / bits; field++) {
      uvec right[VECTORS];
      EACH_COLUMN_VECTOR right[v] = bits == 8 ? words[v] ^ BYTE_OFFSET * 0x01010101u
                                              : words[v] >> field * bits & ((1u << bits) - 1) * 0x01010101u;
      UNROLLED
        for (int r = 0; r < rows; r++) {
          uint32_t quad;
          memcpy(&quad, a + r * a_pitch + 4 * field, sizeof quad);
          EACH_COLUMN_VECTOR sums[r * VECTORS + v] =
              add_code_products(bits, sums[r * VECTORS + v], quad + (uvec){0}, right[v]);
        }
    }
}

INLINE void byte_tile(int bits, int rows, const code_panel *b, const byte_groups *x, int64_t first, float *out,
                      int64_t pitch) {
  const int64_t length = x->length, groups = x->groups, depth = length * groups;
  const uint32_t *codes = b->codes;
  const int8_t *a = x->codes + first * depth;
  const float *factors = x->factors + first * groups * 2;
  vec totals[TALLEST * VECTORS] = {0};
  for (int64_t block = 0; block < b->blocks; block++)
    for (int64_t done = 0; done < b->block; done += length, factors += 2) {
      uvec sums[TALLEST * VECTORS] = {0};
      for (const int8_t *end = a + length; a < end; a += 32 / bits, codes += COLUMNS)
        add_word(bits, rows, sums, codes, a, depth);
      EACH_COLUMN_VECTOR {
        const vec scales = scales_of(b, block, v), zeros = zeros_of(b, block, v) - (bits == 8 ? BYTE_OFFSET : 0.f);
        UNROLLED
          for (int r = 0; r < rows; r++)
            totals[r * VECTORS + v] +=
                (as_floats(whole_sums(bits, sums[r * VECTORS + v])) - zeros * factors[r * groups * 2 + 1]) *
                (scales * factors[r * groups * 2]);
      }
    }
  UNROLLED
    for (int i = 0; i < rows * VECTORS; i++) store(out + i / VECTORS * pitch + i % VECTORS * LANES, totals[i]);
}

// The last tile may overlap the one before.
INLINE void multiply_bytes_of(int bits, const code_panel *b, const byte_groups *x, int64_t rows, float *out,
                              int64_t pitch) {
  int64_t r = 0;
  for (; rows >= TALLEST && rows - r > 1; r += TALLEST) {
    r = MIN(r, rows - TALLEST);
    byte_tile(bits, TALLEST, b, x, r, out + r * pitch, pitch);
  }
  for (; r < rows; r++) byte_tile(bits, 1, b, x, r, out + r * pitch, pitch);
}

static void multiply_bytes(const code_panel *b, const byte_groups *x, int64_t rows, float *out, int64_t pitch) {
  if (b->bits == 4)
    multiply_bytes_of(4, b, x, rows, out, pitch);
  else
    b->bits == 8 ? multiply_bytes_of(8, b, x, rows, out, pitch) : multiply_bytes_of(2, b, x, rows, out, pitch);
}

const packed_kernels FOR_THIS_ISA(packed) = {COLUMNS,  multiply_row,   dequantize,
                                             quantize, multiply_bytes, LONGEST_GROUP};
#else
const packed_kernels FOR_THIS_ISA(packed) = {
    .columns = COLUMNS, .multiply_row = multiply_row, .dequantize = dequantize};
#endif
