// Products of a few rows with large weights, at the speed of memory.
//
// A block takes tiles of 16 columns, and its warps share each tile's depth. Weights go from memory straight into a
// ring of registers, and from there to the tensor cores as the left factor, so that the rows take the narrow side. The
// ring is filled before the previous kernel has ended. A unit is 64 bytes of each of a tile's columns; both factors
// may take its depth in any order, so a thread reads 16 adjacent bytes.
//
// With NORMED, every block first normalises the rows for itself. With two PARTS, the second product's epilogue reads
// the first one's result, as in a gated layer.
#include "mma.cuh"
#if BITS
#include "codes.cuh"
#endif

constexpr int WARPS = THREADS / 32, VECTOR = 16 / sizeof(Element), ROW_BLOCKS = (ROW_TILE + 7) / 8;
constexpr int SHARE = BITS ? 128 / (BITS + !BITS) : VECTOR;  // of a unit's depth, for one thread
constexpr int PIECES = SHARE / VECTOR;                       // of 16 bytes, that as much of a row takes
constexpr int RUN = RING < UNITS ? RING : UNITS, TILES_AT_ONCE = RING / RUN;
constexpr int PADDED_DEPTH = WARPS * UNITS * 4 * SHARE, ROW_PITCH = PADDED_DEPTH + 4 * VECTOR;
// Nibbles are cheapest to unpack as 0 4 1 5 2 6 3 7.
constexpr bool INTERLEAVED = BITS == 4 && same<Element, F16>;

struct Shared {
  float sums[2][WARPS][PARTS][ROW_TILE][16];
  float totals[2][WARPS];
  alignas(16) Element rows[STAGED ? ROW_TILE : 1][STAGED ? ROW_PITCH : VECTOR];
};
extern __shared__ __align__(16) char memory[];
#define SHARED (*(Shared *)memory)

INLINE uint4 as_right_factor(uint4 x) {
  if constexpr (same<Element, float>)
    return {round_to_tf32(x.x), round_to_tf32(x.y), round_to_tf32(x.z), round_to_tf32(x.w)};
  if constexpr (!INTERLEAVED) return x;
  return {__byte_perm(x.x, x.z, 0x5410), __byte_perm(x.x, x.z, 0x7632), __byte_perm(x.y, x.w, 0x5410),
          __byte_perm(x.y, x.w, 0x7632)};
}

INLINE uint4 load_row(const Params &p, int row, int depth) {
  return depth < DEPTH ? *(const uint4 *)(row_at(p, min(row, ROWS - 1)) + depth) : uint4{};
}

// ---- The rows, on their way to shared memory ----

struct Stager {
  static constexpr int ACROSS = THREADS / ROW_TILE, COUNT = (PADDED_DEPTH / VECTOR + ACROSS - 1) / ACROSS;
  static INLINE int depth(int i) { return (i * ACROSS + threadIdx.x % ACROSS) * VECTOR; }
  static INLINE void keep(int i, uint4 x) {
    if (depth(i) < PADDED_DEPTH) *(uint4 *)&SHARED.rows[threadIdx.x / ACROSS][depth(i)] = as_right_factor(x);
  }

#if NORMED
  static constexpr bool HELD = COUNT * VECTOR <= 32;  // or else each pass reads the row again
  static constexpr int UNROLLING = HELD ? COUNT : 4;
  Normed::Fixed fixed[HELD ? COUNT : 1];
  Vec<float, VECTOR> held[HELD ? COUNT : 1];

  INLINE void load_constants(const Params &p) {
    UNROLLED (int i = 0; i < COUNT && HELD; i++)
      if (depth(i) < DEPTH) fixed[i] = Normed::fixed(p, depth(i));
  }

  INLINE Vec<float, VECTOR> element(const Params &p, int row, int i) const {
    return HELD ? held[i % COUNT] : Unnormed::run(p, row, min(depth(i), DEPTH - VECTOR));
  }

  template <bool SQUARES> INLINE float mean_about(const Params &p, int row, float centre) const {
    float sum = 0;
    UNROLLED_BY (UNROLLING, int i = 0; i < COUNT; i++) {
      const Vec<float, VECTOR> x = element(p, row, i);
      UNROLLED (int v = 0; v < VECTOR; v++)
        if (depth(i) < DEPTH) sum += SQUARES ? (x[v] - centre) * (x[v] - centre) : x[v];
    }
    UNROLLED (int lanes = 1; lanes < min(ACROSS, 32); lanes *= 2) sum += shuffle_xor(sum, lanes);
    if constexpr (ACROSS > 32) {
      if (threadIdx.x % 32 == 0) SHARED.totals[SQUARES][threadIdx.x / 32] = sum;
      __syncthreads();
      sum = 0;
      UNROLLED (int i = 0; i < ACROSS / 32; i++)
        sum += SHARED.totals[SQUARES][threadIdx.x / ACROSS * (ACROSS / 32) + i];
    }
    return sum * (1.0f / DEPTH);
  }

  INLINE void stage(const Params &p, int first_row, bool stores) {
    const int row = min(first_row + (int)threadIdx.x / ACROSS, ROWS - 1);
    UNROLLED (int i = 0; i < COUNT && HELD; i++) held[i] = Unnormed::run(p, row, min(depth(i), DEPTH - VECTOR));
    const float mean = CENTRED ? mean_about<false>(p, row, 0) : 0;
    const float factor = rsqrtf(mean_about<true>(p, row, mean) + EPSILON);
    UNROLLED_BY (UNROLLING, int i = 0; i < COUNT; i++) {
      const int k = min(depth(i), DEPTH - VECTOR);
      Vec<float, VECTOR> x = element(p, row, i);
      UNROLLED (int v = 0; v < VECTOR; v++) x[v] = (x[v] - mean) * factor;
      uint4 stored = {};
      if (depth(i) < DEPTH)
        stored = bit_cast<uint4>(
            Normed::finish(p, row, k, HELD ? fixed[i % COUNT] : Normed::fixed(p, k), Normed::load(p, row, k), x));
      keep(i, stored);
#if STORES_NORMED
      if (stores && depth(i) < DEPTH) StoredNormed::run(p, row, k, x);
#endif
    }
  }
#else
  INLINE void load_constants(const Params &) {}
  INLINE void stage(const Params &p, int first_row, bool) {
    UNROLLED_BY (4, int i = 0; i < COUNT; i++) keep(i, load_row(p, first_row + threadIdx.x / ACROSS, depth(i)));
  }
#endif
};

// ---- The weights ----

INLINE uint4 stream(const char *address) {
  uint4 x;
#if __CUDA_ARCH__ == 900
  asm volatile("ld.global.nc.L1::no_allocate.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
               : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w)
               : "l"(address), "l"(cache_policy(ROW_TILE < 16 || EVICTS)));
#else
  x = read_constant((const uint4 *)address);
#endif
  return x;
}

// Where a thread is in its block's work. A step is one of its units, counted on through the block's tiles.
struct Cursor {
  int tile, unit, depth;

  INLINE Cursor(int first_tile, int tile_step, u32 step) {
    tile = first_tile + step / UNITS * tile_step;
    unit = threadIdx.x / 32 * UNITS + step % UNITS;
    depth = (unit * 4 + threadIdx.x % 4) * SHARE;
  }
  INLINE bool exists() const { return tile < TILES && (PADDED_DEPTH == DEPTH || depth < DEPTH); }
  INLINE int column(int half) const {
    return min(tile * 16 + half * 8 + (int)threadIdx.x % 32 / 4, STORED_COLUMNS - 1);
  }
  INLINE i64 offset(int half) const {
    if (!SWIZZLED) return (i64)column(half) * COLUMN_BYTES + (unit * 4 + threadIdx.x % 4) * 16;
    return ((i64)(unit / 2) * STORED_COLUMNS + column(half)) * 128 +
           ((unit % 2 * 4 + threadIdx.x % 4) ^ threadIdx.x % 32 / 4) * 16;
  }
};

struct Slot {
  uint4 weights[PARTS][2];
  uint4 rows[STAGED ? 1 : ROW_BLOCKS][STAGED ? 1 : PIECES];
#if BITS
  static constexpr int BLOCKS = SHARE > BLOCK ? SHARE / BLOCK : 1;
  BlockScale blocks[PARTS][2][BLOCKS];
#endif

  INLINE void fetch_weights(const Params &p, const Cursor &place) {
    UNROLLED (int i = 0; i < 2 * PARTS; i++) {
      const int part = i / 2, half = i % 2;
      weights[part][half] = place.exists() ? stream(weights_of(p, part) + place.offset(half)) : uint4{};
#if BITS
      UNROLLED (int b = 0; b < BLOCKS; b++)
        blocks[part][half][b] = place.exists()
                                    ? load_block<BlockScale>(p, part, place.column(half), place.depth / BLOCK + b)
                                    : BlockScale{};
#endif
    }
  }

  INLINE void fetch_rows(const Params &p, const Cursor &place, int first_row) {
    UNROLLED (int i = 0; i < ROW_BLOCKS * PIECES && !STAGED; i++)
      rows[i / PIECES][i % PIECES] =
          load_row(p, first_row + i / PIECES * 8 + threadIdx.x % 32 / 4, place.depth + i % PIECES * VECTOR);
  }

  // The four registers of a column's weights that meet one piece of the rows.
  INLINE uint4 left_factor(int part, int half, int piece) const {
#if BITS
    constexpr int PER_WORD = PIECES;  // registers that one word of codes fills
    const auto words = bit_cast<Vec<u32, 4>>(weights[part][half]);
    const BlockScale &block = blocks[part][half][piece * BLOCKS / PIECES];
    if constexpr (INTERLEAVED) {
      const u32 word = words[piece];
      return {block.pair<0>(word), block.pair<4>(word), block.pair<0>(word >> 8), block.pair<4>(word >> 8)};
    }
    Vec<u32, 4> found;
    UNROLLED (int i = 0; i < 4; i++)
      found[i] = unpack<Element>(block, words[(piece * 4 + i) / PER_WORD], (piece * 4 + i) % PER_WORD);
    return bit_cast<uint4>(found);
#else
    return weights[part][half];
#endif
  }

  // Two sets of sums, so that one product need not wait for the last.
  INLINE void multiply(float (&sums)[2][PARTS][ROW_BLOCKS][4], int depth) const {
    UNROLLED (int piece = 0; piece < PIECES; piece++) {
      uint4 right[ROW_BLOCKS];
      UNROLLED (int r = 0; r < ROW_BLOCKS; r++)
        right[r] = STAGED
                       ? *(const uint4 *)&SHARED.rows[(r * 8 + threadIdx.x % 32 / 4) % ROW_TILE][depth + piece * VECTOR]
                       : as_right_factor(rows[r * !STAGED][piece * !STAGED]);
      UNROLLED (int part = 0; part < PARTS; part++) {
        const uint4 upper = left_factor(part, 0, piece), lower = left_factor(part, 1, piece);
        UNROLLED (int r = 0; r < ROW_BLOCKS; r++) {
          mma<Element>(sums[0][part][r], {upper.x, lower.x, upper.y, lower.y}, right[r].x, right[r].y);
          mma<Element>(sums[ROW_BLOCKS == 1][part][r], {upper.z, lower.z, upper.w, lower.w}, right[r].z, right[r].w);
        }
      }
    }
  }
};

// ---- The results: a thread for each of a tile's ----

struct Ending {
  int row, column;
  bool exists;
  Epilogue::Fixed fixed;
  Epilogue::Loaded loaded;

  INLINE Ending(const Params &p, int first_row, int tile) : row(first_row + threadIdx.x / 16) {
    column = tile * 16 + threadIdx.x % 16;
    if (SWIZZLED) column = (column & ~30) | (column & 6) << 2 | (column & 24) >> 2;  // undoes shuffled_column
    exists = threadIdx.x < 16 * ROW_TILE && row < ROWS && column < COLUMNS;
    if (exists) fixed = Epilogue::fixed(p, column), loaded = Epilogue::load(p, row, column);
  }

  INLINE void finish(const Params &p, const float (&sums)[2][PARTS][ROW_BLOCKS][4], int turn) {
    auto &shares = SHARED.sums[turn % 2];
    UNROLLED (int i = 0; i < PARTS * ROW_BLOCKS * 4; i++) {
      const int part = i / 4 % PARTS, r = i / 4 / PARTS, own_row = r * 8 + threadIdx.x % 4 * 2 + i % 2;
      if (own_row < ROW_TILE)
        shares[threadIdx.x / 32][part][own_row][i / 2 % 2 * 8 + threadIdx.x % 32 / 4] =
            sums[0][part][r][i % 4] + sums[1][part][r][i % 4];
    }
    __syncthreads();
    if (!exists) return;
    float totals[PARTS] = {};
    UNROLLED (int i = 0; i < PARTS * WARPS; i++)
      totals[i % PARTS] += shares[i / PARTS][i % PARTS][threadIdx.x / 16][threadIdx.x % 16];
#if PARTS == 2
    loaded.GATE_TERM = Gate::run(p, row, column, {totals[0]});
#endif
    Epilogue::finish(p, row, column, fixed, loaded, {totals[PARTS - 1]});
  }
};

KERNEL(THREADS, BLOCKS_PER_SM) {
  // The blocks that read the same weights are neighbours, so that all but one find them in the cache.
  const u32 row_tiles = (ROWS + ROW_TILE - 1) / ROW_TILE;
  const int first_row = blockIdx.x % row_tiles * ROW_TILE, first_tile = blockIdx.x / row_tiles;
  const auto cursor = [&](int step) { return Cursor(first_tile, TILE_STEP, step); };
  let_next_kernel_start();

  Stager stager;
  stager.load_constants(p);
  Slot ring[RING];
  UNROLLED (int i = 0; i < RING; i++) ring[i].fetch_weights(p, cursor(i));
  ROLLED (int step = RING; step < RING + PREFETCHES; step++)
    UNROLLED (int i = 0; i < 2 * PARTS; i++)
      if (cursor(step).exists())
        asm volatile("prefetch.global.L2 [%0];" ::"l"(weights_of(p, i / 2) + cursor(step).offset(i % 2)));

  await_previous_kernel();
  UNROLLED (int i = 0; i < RING; i++) ring[i].fetch_rows(p, cursor(i), first_row);
  Ending ending(p, first_row, first_tile);
  if (STAGED) stager.stage(p, first_row, !first_tile), __syncthreads();

  ROLLED (int first_turn = 0;; first_turn += TILES_AT_ONCE)
    UNROLLED (int t = 0; t < TILES_AT_ONCE; t++) {
      const int turn = first_turn + t, next_tile = first_tile + (turn + 1) * TILE_STEP;
      float sums[2][PARTS][ROW_BLOCKS][4] = {};
      ROLLED (int unit = 0; unit < UNITS; unit += RUN)
        UNROLLED (int u = 0; u < RUN; u++) {
          Slot &slot = ring[t * RUN + u];
          slot.multiply(sums, cursor(unit + u).depth);
          if constexpr ((TILES + TILE_STEP - 1) / TILE_STEP * UNITS > RING) {
            const Cursor next = cursor(turn * UNITS + unit + u + RING);
            slot.fetch_weights(p, next);
            slot.fetch_rows(p, next, first_row);
          }
        }
      ending.finish(p, sums, turn);
      if (next_tile >= TILES) return;
      ending = Ending(p, first_row, next_tile);
    }
}
