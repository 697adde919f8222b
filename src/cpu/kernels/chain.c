// Interprets a chain on a tile of registers. Each link is several vector instructions, which hide the cost of its jump.
#include "cpu/kernels/vector_bytes.h"

// A wide tile makes one vector of bytes from each row. A narrow one has a vector, or a part of one, in each row.
enum { WIDE = 4, WIDE_ROWS = REGISTERS == 16 ? 3 : 4, NARROW_ROWS = 8, MOST_VECTORS = WIDE * WIDE_ROWS };

typedef struct tile {
  int rows, vectors;
  int64_t row, column, count;  // of its first element, and the columns that it has in each vector
  int64_t row_step;            // 0 if all its rows are the same one
} tile;

INLINE char *place(row_set memory, tile tile, int i, int64_t size) {
  char *first = memory.data + tile.row * memory.row_bytes + tile.column * size;
  return first + i / tile.vectors * (tile.row_step * memory.row_bytes) + i % tile.vectors * LANES * size;
}

INLINE vec words_at(row_set memory, tile tile, int i) {
  return load_up_to((const float *)place(memory, tile, i, 4), tile.count);
}

INLINE float row_element(row_set memory, tile tile, int i) {
  float element;
  memcpy(&element, place(memory, tile, i, 0), sizeof element);
  return element;
}

INLINE vec dequantized_at(const chain_link *how, row_set memory, tile tile, int i, bool is_signed) {
  return (load_as_floats((const uint8_t *)place(memory, tile, i, 1), tile.count, is_signed) + how->addend) *
         how->factor;
}

#define EACH_VECTOR \
  UNROLLED          \
    for (int i = 0; i < tile.rows * tile.vectors; i++)

INLINE void store_as_bytes(row_set to, tile tile, const vec *x) {
  EACH_VECTOR {
    if (tile.vectors == WIDE && i % WIDE == 0)
      store_bytes((uint8_t *)place(to, tile, i, 1), round_to_bytes(x[i], x[i + 1], x[i + 2], x[i + 3]), VECTOR_BYTES);
    if (tile.vectors == WIDE) continue;
    const byte_vec bytes = round_to_bytes(x[i], x[i], x[i], x[i]);
    if (tile.count >= LANES)
      memcpy(place(to, tile, i, 1), &bytes, LANES);
    else
      store_bytes((uint8_t *)place(to, tile, i, 1), bytes, tile.count);
  }
}

INLINE void rescale(const row_set *memory, tile tile, vec *x) {
  const row_set factors = {memory[1].data, 0}, addends = {memory[2].data, 0};
  EACH_VECTOR x[i] = __builtin_convertvector((ivec)x[i], vec) * words_at(factors, tile, i) + words_at(addends, tile, i);
}

INLINE void subtract_product(const row_set *memory, tile tile, vec *x) {
  EACH_VECTOR {
    uint32_t factor;
    memcpy(&factor, place(memory[0], tile, i, 0), sizeof factor);
    x[i] = (vec)((uvec)x[i] - factor * (uvec)words_at(memory[1], tile, i));
  }
}

INLINE vec clamped(const chain_link *how, vec x) {
  return at_most(splat(how->activation.high), at_least(splat(how->activation.low), x));
}

// Long activations go through memory, or they would push the results out of their registers in every other link.
static __attribute__((noinline)) void activate_apart(activation_kind kind, vec *x, int count) {
  activate_stored(kind, (float *)x, LANES, count, LANES);
}

INLINE void activate(const activation *how, tile tile, vec *x) {
  if (__builtin_expect(how->kind < ACTIVATE_SILU, 1)) {
    activate_cheaply(how, x, tile.rows * tile.vectors);
    return;
  }
  vec copies[MOST_VECTORS];
  EACH_VECTOR copies[i] = x[i];
  activate_apart(how->kind, copies, tile.rows * tile.vectors);
  EACH_VECTOR x[i] = copies[i];
}

INLINE void run_tile(const chain_link *link, const row_set *memory, int count, row_set results, tile tile) {
  vec x[MOST_VECTORS];
  EACH_VECTOR x[i] = words_at(results, tile, i);
  for (const chain_link *end = link + count; link < end; link++, memory++) {
    const row_set other = *memory;
    switch (link->kind) {
      case LINK_ADD_INTEGERS: EACH_VECTOR x[i] = (vec)((uvec)x[i] + (uvec)words_at(other, tile, i)); break;
      case LINK_SUBTRACT_INTEGERS: EACH_VECTOR x[i] = (vec)((uvec)x[i] - (uvec)words_at(other, tile, i)); break;
      case LINK_SUBTRACT_PRODUCT: subtract_product(memory, tile, x), link++, memory++; break;
      case LINK_TO_FLOAT: EACH_VECTOR x[i] = __builtin_convertvector((ivec)x[i], vec); break;
      case LINK_RESCALE: rescale(memory, tile, x), link += 2, memory += 2; break;
      case LINK_ADD: EACH_VECTOR x[i] += words_at(other, tile, i); break;
      case LINK_ADD_BFLOATS: EACH_VECTOR x[i] += load_bfloats(place(other, tile, i, 2), tile.count); break;
      case LINK_MULTIPLY: EACH_VECTOR x[i] *= words_at(other, tile, i); break;
      case LINK_MULTIPLY_ROWS: EACH_VECTOR x[i] *= row_element(other, tile, i); break;
      case LINK_DIVIDE: EACH_VECTOR x[i] /= words_at(other, tile, i); break;
      case LINK_ADD_UINT8: EACH_VECTOR x[i] += dequantized_at(link, other, tile, i, false); break;
      case LINK_ADD_INT8: EACH_VECTOR x[i] += dequantized_at(link, other, tile, i, true); break;
      case LINK_SHIFT: EACH_VECTOR x[i] += link->addend; break;
      case LINK_SCALE: EACH_VECTOR x[i] *= link->factor; break;
      case LINK_ROUND: EACH_VECTOR x[i] = vec_round(x[i]); break;
      case LINK_ACTIVATE: activate(&link->activation, tile, x); break;
      case LINK_QUANTIZE: EACH_VECTOR x[i] = clamped(link, vec_round(x[i] * link->factor) + link->addend); break;
      // NOLINTNEXTLINE(misc-redundant-expression): false for NaN
      case LINK_ZERO_NANS: EACH_VECTOR x[i] = (vec)((ivec)x[i] & (x[i] == x[i])); break;
      case LINK_STORE_BFLOATS: EACH_VECTOR store_bfloats(place(other, tile, i, 2), x[i], tile.count); break;
      case LINK_TO_INTEGER: EACH_VECTOR x[i] = (vec) __builtin_convertvector(x[i], ivec); break;
      case LINK_STORE_BYTES: store_as_bytes(other, tile, x); break;
      case LINK_STORE_QUANTIZED:
        EACH_VECTOR x[i] = clamped(link, x[i] * link->factor);
        store_as_bytes(other, tile, x);
        return;
      case LINK_STORE: EACH_VECTOR store_up_to((float *)place(other, tile, i, 4), x[i], tile.count); break;
      default: __builtin_unreachable();
    }
  }
}

// The columns from tile.column to `end`. The last rows overlap those before.
INLINE void run_tiles(const chain_link *links, const row_set *memory, int count, row_set results, int64_t rows,
                      int64_t end, tile tile) {
  const int64_t first = tile.column, height = rows < tile.rows ? 1 : tile.rows;
  tile.row_step = height > 1;
  for (int64_t r = 0; r < rows; r += height)
    for (tile.row = MIN(r, rows - height), tile.column = first; tile.column < end; tile.column += tile.vectors * LANES)
      run_tile(links, memory, count, results, tile);
}

static void run(const chain_link *links, const row_set *memory, int count, row_set results, int64_t rows,
                int64_t columns) {
  const int64_t wide = columns / (WIDE * LANES) * (WIDE * LANES), whole = columns / LANES * LANES;
  if (wide) run_tiles(links, memory, count, results, rows, wide, (tile){WIDE_ROWS, WIDE, .count = LANES});
  if (wide < whole)
    run_tiles(links, memory, count, results, rows, whole, (tile){NARROW_ROWS, 1, .column = wide, .count = LANES});
  if (whole < columns)
    run_tiles(links, memory, count, results, rows, columns,
              (tile){NARROW_ROWS, 1, .column = whole, .count = columns - whole});
}

const chain_kernels FOR_THIS_ISA(chain) = {run};
