// Products of a few rows with large weights, at the speed of memory.
//
// A block takes tiles of 16 columns, and its warps share each tile's depth. The weights are the tensor cores' left
// factor, so that the rows take the narrow side. A unit is 128 bytes of each of a tile's columns; both factors may take
// its depth in any order, so a thread has 32 adjacent bytes. Each warp streams its units through a ring of its own in
// shared memory, which is filled before the previous kernel has ended. Rows are either STAGED in shared memory whole,
// or go through the ring too.
//
// With NORMED, every block first normalises the rows for itself. With two PARTS, the second product's epilogue reads
// the first one's result, as in a gated layer.
#include "mma.cuh"
#if BITS
#include "codes.cuh"
#endif
#if BULK_COPIES
#include "sm90.cuh"
#endif

constexpr int WARPS = THREADS / 32, VECTOR = 16 / sizeof(Element), ROW_BLOCKS = (ROW_TILE + 7) / 8;
constexpr int SHARE = BITS ? 256 / (BITS + !BITS) : 2 * VECTOR;  // of a unit's depth, for one thread
constexpr int PIECES = SHARE / VECTOR;                           // of 16 bytes, that as much of a row takes
constexpr int PADDED_DEPTH = WARPS * UNITS * 4 * SHARE, UNIT_BYTES = 16 * 128;
constexpr int BLOCKS = BITS && SHARE > BLOCK ? SHARE / BLOCK : 1, SUM_SETS = ROW_TILE < 16 ? 2 : 1;
// Nibbles are cheapest to unpack as 0 4 1 5 2 6 3 7.
constexpr bool INTERLEAVED = BITS == 4 && same<Element, F16>;

struct Shared {
  uint4 units[RING][WARPS][PARTS][16][8];  // swizzled
#if STAGED
  uint4 rows[ROW_TILE][PADDED_DEPTH / VECTOR + 4];  // see by_piece
#else
  uint4 rows[RING][WARPS][ROW_TILE][4 * PIECES];  // likewise, with halves swapped in odd rows
#endif
#if BITS
  u32 words[RING][2 * PARTS][BLOCKS][1 + HAS_ZEROS][THREADS];  // in which the scales and zeros lie
#endif
  u64 barriers[RING][WARPS];
  float sums[SUM_SETS][WARPS][PARTS][ROW_TILE][16];
  float totals[2][WARPS];
};
extern __shared__ __align__(1024) char memory[];
#define SHARED (*(Shared *)memory)

// Where one of a unit's pieces of a row goes, so that four threads read adjacent ones.
INLINE u32 by_piece(u32 piece) { return piece % PIECES * 4 + piece / PIECES; }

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
#if STAGED
    const u32 piece = depth(i) / VECTOR, within = piece % (4 * PIECES);
    if (depth(i) < PADDED_DEPTH)
      SHARED.rows[threadIdx.x / ACROSS][piece - within + by_piece(within)] = as_right_factor(x);
#endif
  }

#if NORMED
  // Unless it is HELD, each pass reads the row again.
  static constexpr bool HELD = COUNT * sizeof(Unnormed::Loaded) <= 128, HOLDS_CONSTANTS = HELD && COUNT <= 2;
  static constexpr int UNROLLING = HELD ? COUNT : 4;
  Normed::Fixed fixed[HOLDS_CONSTANTS ? COUNT : 1];
  Unnormed::Loaded held[HELD ? COUNT : 1];

  static INLINE int safe_depth(int i) { return min(depth(i), DEPTH - VECTOR); }

  INLINE void load_constants(const Params &p) {
    UNROLLED (int i = 0; i < COUNT && HOLDS_CONSTANTS; i++) fixed[i] = Normed::fixed(p, safe_depth(i));
  }

  INLINE Vec<float, VECTOR> element(const Params &p, int row, int i) const {
    const int k = safe_depth(i);
    return Unnormed::finish(p, row, k, Unnormed::fixed(p, k), HELD ? held[i % COUNT] : Unnormed::load(p, row, k));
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
    UNROLLED (int i = 0; i < COUNT && HELD; i++) held[i] = Unnormed::load(p, row, safe_depth(i));
    const float mean = CENTRED ? mean_about<false>(p, row, 0) : 0;
    const float factor = rsqrtf(mean_about<true>(p, row, mean) + EPSILON);
    UNROLLED_BY (UNROLLING, int i = 0; i < COUNT; i++) {
      const int k = safe_depth(i);
      Vec<float, VECTOR> x = element(p, row, i);
      UNROLLED (int v = 0; v < VECTOR; v++) x[v] = (x[v] - mean) * factor;
      uint4 stored = {};
      if (depth(i) < DEPTH)
        stored = bit_cast<uint4>(Normed::finish(p, row, k, HOLDS_CONSTANTS ? fixed[i % COUNT] : Normed::fixed(p, k),
                                                Normed::load(p, row, k), x));
      keep(i, stored);
#if STORES_NORMED
      if (stores && depth(i) < DEPTH) StoredNormed::run(p, row, k, x);
#endif
    }
  }
#else
  INLINE void load_constants(const Params &) {}
  INLINE void stage(const Params &p, int first_row, bool) {
    UNROLLED_BY (8, int i = 0; i < COUNT; i++) keep(i, load_row(p, first_row + threadIdx.x / ACROSS, depth(i)));
  }
#endif
};

// ---- The weights ----

// Copies the word in which an element lies.
template <class T> INLINE void copy_word(u32 *to, const T *element) {
  const u32 *from = (const u32 *)((u64)element & ~3ull);
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(to)), "l"(from) : "memory");
#else
  *to = *from;
#endif
}

template <class T> INLINE T element_in(u32 word, const T *element) {
  return bit_cast<T>((typename Word<sizeof(T)>::Type)(sizeof(T) == 4 ? word : word >> (u32)(u64)element % 4 * 8));
}

// Of each tile, for this warp.
INLINE u32 own_units() {
  return PADDED_DEPTH - DEPTH < 4 * SHARE || ((UNITS - 1) * WARPS + threadIdx.x / 32) * 4 * SHARE < DEPTH ? UNITS
                                                                                                          : UNITS - 1;
}

// Where a thread is in its block's work. A step is one of its units, counted on through the block's tiles.
struct Cursor {
  int tile, unit, slot;

  INLINE Cursor(int first_tile, u32 step) {
    const u32 turn = own_units() == UNITS ? step / UNITS : UNITS > 1 ? step / max(UNITS - 1, 1) : TILES;
    tile = first_tile + turn * TILE_STEP;
    unit = (step - turn * own_units()) * WARPS + threadIdx.x / 32;
    slot = step % RING;
  }
  INLINE bool exists() const { return tile < TILES; }
  INLINE u32 depth() const { return (unit * 4 + threadIdx.x % 4) * SHARE; }
  INLINE u32 column(int within) const {
    return STORED_COLUMNS % 16 ? min(tile * 16 + within, STORED_COLUMNS - 1) : tile * 16 + within;
  }
  INLINE u32 own_column(int half) const { return column(half * 8 + threadIdx.x % 32 / 4); }
  INLINE u32 block(int index) const {
    return DEPTH % (4 * SHARE) ? min(depth() / BLOCK + index, DEPTH / BLOCK - 1) : depth() / BLOCK + index;
  }
  INLINE auto &weights(int part) const { return SHARED.units[slot][threadIdx.x / 32][part]; }
  INLINE u32 barrier() const { return shared_address(&SHARED.barriers[slot][threadIdx.x / 32]); }
};

#if BULK_COPIES
// Weights are read once, so they leave the cache first.
INLINE void copy_unit(const Params &p, const Cursor &place) {
  if (threadIdx.x % 32) return;
  expect_bytes(place.barrier(), PARTS * UNIT_BYTES);
  UNROLLED (int part = 0; part < PARTS; part++) {
    const u32 to = shared_address(place.weights(part));
#if SWIZZLED
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;" ::
            "r"(to),
        "l"(weights_of(p, part) + ((i64)place.unit * STORED_COLUMNS + place.tile * 16) * 128), "r"(UNIT_BYTES),
        "r"(place.barrier()), "l"(cache_policy(true))
        : "memory");
#else
    load_box(to, part ? LAST_MAP : FIRST_MAP, place.unit * 128, place.tile * 16, place.barrier(), true);
#endif
  }
}
#else
INLINE void copy_unit(const Params &p, const Cursor &place) {
  const int piece = threadIdx.x % 8, offset = place.unit * 128 + piece * 16;
  const bool exists = offset < DEPTH / (SHARE / 2) * 16;
  UNROLLED (int i = 0; i < 4 * PARTS; i++) {
    const int within = i % 4 * 4 + threadIdx.x % 32 / 8;
    copy_async(&place.weights(i / 4)[within][piece ^ within % 8],
               weights_of(p, i / 4) + (i64)place.column(within) * COLUMN_BYTES + (exists ? offset : 0), exists);
  }
}
#endif

INLINE void fetch_weights(const Params &p, const Cursor &place) {
  if (!place.exists()) return;
  copy_unit(p, place);
#if BITS
  UNROLLED (int i = 0; i < 2 * PARTS * BLOCKS; i++) {
    const int own = i / BLOCKS, b = i % BLOCKS;
    auto &to = SHARED.words[place.slot][own][b];
    copy_word(&to[0][threadIdx.x], scale_at(p, own / 2, place.own_column(own % 2), place.block(b)));
#if HAS_ZEROS
    copy_word(&to[1][threadIdx.x], zero_at(p, own / 2, place.own_column(own % 2), place.block(b)));
#endif
  }
#endif
}

INLINE void fetch_rows(const Params &p, const Cursor &place, int first_row) {
#if !STAGED
  UNROLLED (int first = 0; first < ROW_TILE * 4 * PIECES && place.exists(); first += 32) {
    const u32 i = first + threadIdx.x % 32, row = i / (4 * PIECES), piece = i % (4 * PIECES);
    const int depth = (place.unit * 4 * PIECES + piece) * VECTOR;
    if (row < ROW_TILE)
      copy_async(&SHARED.rows[place.slot][threadIdx.x / 32][row][by_piece(piece) ^ row % 2 * 4],
                 row_at(p, min(first_row + (int)row, ROWS - 1)) + (depth < DEPTH ? depth : 0), depth < DEPTH);
  }
#endif
  commit_copies();
}

INLINE void await_unit(const Cursor &place, u32 step) {
  await_copies<RING - 1>();
#if BULK_COPIES
  await(place.barrier(), step / RING % 2);
#endif
  if (!BULK_COPIES || !STAGED) __syncwarp();
}

// A thread's share of one column of a unit.
struct Column {
  Vec<u32, 8> words;
#if BITS
  BlockScale blocks[BLOCKS];
#endif

  INLINE void read(const Params &p, const Cursor &place, int i) {
    const int group = threadIdx.x % 32 / 4, first = threadIdx.x % 4 * 2;
    const uint4 *column = place.weights(i / 2)[i % 2 * 8 + group],
                pieces[] = {column[first ^ group], column[(first + 1) ^ group]};
    words = bit_cast<Vec<u32, 8>>(pieces);
#if BITS
    UNROLLED (int b = 0; b < BLOCKS; b++) {
      const auto &from = SHARED.words[place.slot][i][b];
      blocks[b].scale = element_in(from[0][threadIdx.x], scale_at(p, i / 2, place.own_column(i % 2), place.block(b)));
#if HAS_ZEROS
      blocks[b].zero = element_in(from[1][threadIdx.x], zero_at(p, i / 2, place.own_column(i % 2), place.block(b)));
#endif
    }
#endif
  }

  // The four registers that meet one piece of the rows.
  INLINE uint4 left_factor(int piece) const {
    Vec<u32, 4> found;
#if BITS
    constexpr int PER_WORD = PIECES / 2;  // registers that one word of codes fills
    const BlockScale &block = blocks[piece * BLOCKS / PIECES];
    if constexpr (INTERLEAVED) {
      const u32 word = words[piece];
      return {block.pair<0>(word), block.pair<4>(word), block.pair<0>(word >> 8), block.pair<4>(word >> 8)};
    }
    UNROLLED (int i = 0; i < 4; i++)
      found[i] = unpack<Element>(block, words[(piece * 4 + i) / PER_WORD], (piece * 4 + i) % PER_WORD);
#else
    UNROLLED (int i = 0; i < 4; i++) found[i] = words[piece * 4 + i];
#endif
    return bit_cast<uint4>(found);
  }
};

INLINE uint4 right_factor(const Cursor &place, int block, int piece) {
  const u32 row = (block * 8 + threadIdx.x % 32 / 4) % ROW_TILE, within = piece * 4 + threadIdx.x % 4;
#if STAGED
  return SHARED.rows[row][place.unit * 4 * PIECES + within];
#else
  return as_right_factor(SHARED.rows[place.slot][threadIdx.x / 32][row][within ^ row % 2 * 4]);
#endif
}

// Two sets of sums, so that one product need not wait for the last.
INLINE void multiply(const Params &p, float (&sums)[2][PARTS][ROW_BLOCKS][4], const Cursor &place) {
  Column columns[2 * PARTS];
  UNROLLED (int i = 0; i < 2 * PARTS; i++) columns[i].read(p, place, i);
  UNROLLED (int piece = 0; piece < PIECES; piece++) {
    uint4 right[ROW_BLOCKS];
    UNROLLED (int r = 0; r < ROW_BLOCKS; r++) right[r] = right_factor(place, r, piece);
    UNROLLED (int part = 0; part < PARTS; part++) {
      const uint4 upper = columns[2 * part].left_factor(piece), lower = columns[2 * part + 1].left_factor(piece);
      UNROLLED (int r = 0; r < ROW_BLOCKS; r++) {
        mma<Element>(sums[0][part][r], {upper.x, lower.x, upper.y, lower.y}, right[r].x, right[r].y);
        mma<Element>(sums[ROW_BLOCKS == 1][part][r], {upper.z, lower.z, upper.w, lower.w}, right[r].z, right[r].w);
      }
    }
  }
}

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
    auto &shares = SHARED.sums[turn % SUM_SETS];
    if (SUM_SETS == 1) __syncthreads();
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
  let_next_kernel_start();

#if BULK_COPIES
  if (threadIdx.x % 32 < RING) init_barrier(Cursor(0, threadIdx.x % 32).barrier(), 1), publish_shared();
  __syncwarp();
#endif
  Stager stager;
  stager.load_constants(p);
  ROLLED (int i = 0; i < RING; i++) fetch_weights(p, Cursor(first_tile, i));

  await_previous_kernel();
  ROLLED (int i = 0; i < RING; i++) fetch_rows(p, Cursor(first_tile, i), first_row);
  Ending ending(p, first_row, first_tile);
  if (STAGED) stager.stage(p, first_row, !first_tile), __syncthreads();

  const u32 units = own_units();
  ROLLED (u32 turn = 0;; turn++) {
    float sums[2][PARTS][ROW_BLOCKS][4] = {};
    ROLLED (u32 step = turn * units; step < (turn + 1) * units; step++) {
      const Cursor place(first_tile, step), next(first_tile, step + RING);
      await_unit(place, step);
      multiply(p, sums, place);
      __syncwarp();
      if constexpr ((TILES + TILE_STEP - 1) / TILE_STEP * UNITS > RING) fetch_weights(p, next);
      fetch_rows(p, next, first_row);
    }
    ending.finish(p, sums, turn);
    const int next_tile = first_tile + (turn + 1) * TILE_STEP;
    if (next_tile >= TILES) return;
    ending = Ending(p, first_row, next_tile);
  }
}
