// Products of a few rows with large weights, at the speed of memory.
//
// A block takes tiles of 16 columns, and its warps share each tile's depth. The weights are the tensor cores' left
// factor, so that the rows take the narrow side. A unit is 128 bytes of each of a tile's columns; both factors may take
// its depth in any order, so a thread has 32 adjacent bytes. Each warp streams its units through a ring of its own in
// shared memory, which is filled before the previous kernel has ended. matvec_rows.cuh has the rows' ways.
//
// The SPLIT blocks of a cluster share the depth too, so that each reads less of the rows. With GROUPS, each run of rows
// has weights of its own, as an expert does, and nothing can be fetched early.
// With NORMED, every block first normalises the rows for itself. With two PARTS, the second product's epilogue reads
// the first one's result, as in a gated layer.
#include "groups.cuh"
#include "mma.cuh"
#include "spread.cuh"
#if BITS
#include "codes.cuh"
#endif
#if BULK_COPIES
#include "sm90.cuh"
#endif

constexpr int WARPS = THREADS / 32, VECTOR = 16 / sizeof(Element), ROW_BLOCKS = (ROW_TILE + 7) / 8;
constexpr int SHARE = BITS ? 256 / (BITS + !BITS) : 2 * VECTOR;  // of a unit's depth, for one thread
constexpr int PIECES = SHARE / VECTOR;                           // of 16 bytes, that as much of a row takes
constexpr int SHARERS = SPLIT * WARPS, PADDED_DEPTH = SHARERS * UNITS * 4 * SHARE, UNIT_BYTES = 16 * 128;
constexpr int TURNS = (TILES + TILE_STEP - 1) / TILE_STEP;
constexpr int BLOCKS = BITS && SHARE > BLOCK ? SHARE / BLOCK : 1;
// Nibbles are cheapest to unpack as 0 4 1 5 2 6 3 7.
constexpr bool INTERLEAVED = BITS == 4 && same<Element, F16>;
// The words in which a thread's scales, or zeros, for one column lie.
constexpr int WORDS = BITS && PAIRED_BLOCKS ? BLOCKS / 2 : BLOCKS;

struct Shared {
  uint4 units[RING][WARPS][PARTS][16][8];  // swizzled
#if STAGED
  uint4 rows[ROW_TILE][PADDED_DEPTH / VECTOR + 4];  // see by_piece
#elif STREAMED
  uint4 rows[RING][WARPS][ROW_TILE][4 * PIECES];  // likewise, with halves swapped in odd rows
#endif
#if BITS
  u32 words[RING][2 * PARTS][WORDS][1 + HAS_ZEROS][THREADS];
#endif
  u64 barriers[RING][WARPS];
#if SUMS_CODES
  uint4 zeros;
#endif
  alignas(16) float sums[SUM_SETS][BATCH][WARPS][PARTS][ROW_TILE][16];
#if SPLIT > 1
  float mail[(TURNS + SPLIT - 1) / SPLIT][SPLIT][PARTS]
            [THREADS];  // the blocks' sums for the tiles that this one finishes
#endif
  float totals[1 + CENTRED][HELD ? ROW_TILE : 1][WARPS];
};
extern __shared__ __align__(1024) char memory[];
#define SHARED (*(Shared *)memory)

// Which of the warps that share a tile's depth this is.
INLINE u32 sharer() { return blockIdx.x % SPLIT * WARPS + threadIdx.x / 32; }

#include "matvec_rows.cuh"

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

template <class T> INLINE T element_in(u32 word, const T *element, int block) {
  const u32 byte = sizeof(T) == 4 ? 0 : PAIRED_BLOCKS ? block % 2 * 2 : (u32)(u64)element % 4;
  return bit_cast<T>((typename Word<sizeof(T)>::Type)(word >> byte * 8));
}

// Of each tile, for this warp.
INLINE u32 own_units() {
  return PADDED_DEPTH - DEPTH < 4 * SHARE || ((UNITS - 1) * SHARERS + sharer()) * 4 * SHARE < DEPTH ? UNITS : UNITS - 1;
}

// Where a thread is in its block's work. A step is one of its units, counted on through the block's tiles.
struct Cursor {
  int tile, unit, slot;
  u32 base;  // the first column of the group's weights

  INLINE Cursor(const RowTile &job, u32 step) : base(job.group * COLUMNS) {
    const u32 turn = own_units() == UNITS ? step / UNITS : UNITS > 1 ? step / max(UNITS - 1, 1) : TILES;
    tile = job.rest + turn * TILE_STEP;
    unit = (step - turn * own_units()) * SHARERS + sharer();
    slot = step % RING;
  }
  INLINE bool exists() const { return tile < TILES; }
  INLINE u32 depth() const { return (unit * 4 + threadIdx.x % 4) * SHARE; }
  INLINE u32 column(int within) const {
    return base + (STORED_COLUMNS % 16 ? min(tile * 16 + within, STORED_COLUMNS - 1) : tile * 16 + within);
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
    load_box(to, part ? LAST_MAP : FIRST_MAP, place.unit * 128, place.base + place.tile * 16, place.barrier(), true);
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
  UNROLLED (int i = 0; i < 2 * PARTS * WORDS; i++) {
    const int own = i / WORDS, b = i % WORDS * (BLOCKS / WORDS);
    auto &to = SHARED.words[place.slot][own][i % WORDS];
    copy_word(&to[0][threadIdx.x], scale_at(p, own / 2, place.own_column(own % 2), place.block(b)));
#if HAS_ZEROS
    copy_word(&to[1][threadIdx.x], zero_at(p, own / 2, place.own_column(own % 2), place.block(b)));
#endif
  }
#endif
}

INLINE void fetch_rows(const Params &p, const Cursor &place, int first_row) {
#if STREAMED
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
  if (!BULK_COPIES || STREAMED) __syncwarp();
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
      const auto &from = SHARED.words[place.slot][i][b * WORDS / BLOCKS];
      blocks[b].scale =
          element_in(from[0][threadIdx.x], scale_at(p, i / 2, place.own_column(i % 2), place.block(b)), b);
#if HAS_ZEROS
      blocks[b].zero = element_in(from[1][threadIdx.x], zero_at(p, i / 2, place.own_column(i % 2), place.block(b)), b);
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

// Two sets of sums, so that one product need not wait for the last.
typedef float Sums[2][PARTS][ROW_BLOCKS][4];

#if SUMS_CODES
// One row leaves seven of a product's columns spare, so each block of codes gets a column to itself, and is scaled
// after it has been summed. A nibble then needs no more than a mask: it is a subnormal number as it lies.
INLINE void multiply(const Params &p, Sums &sums, const Rows &rows, const Cursor &place, int index) {
  constexpr u32 LOW = 0xF000F, HIGH = LOW << 4, ONES = 0x3C003C00;
  Column columns[2 * PARTS];
  UNROLLED (int i = 0; i < 2 * PARTS; i++) columns[i].read(p, place, i);
  float low[PARTS][4] = {}, high[PARTS][4] = {}, plain[2][4] = {};
  UNROLLED (int piece = 0; piece < PIECES; piece++) {
    const bool is_own = threadIdx.x % 32 / 4 == threadIdx.x % 4 * 2 + piece * BLOCKS / PIECES;
    const uint4 x = *(is_own ? &rows.factor(place.slot, index, 0, piece) : &SHARED.zeros);
    UNROLLED (int part = 0; part < PARTS; part++) {
      const u32 a = columns[2 * part].words[piece], b = columns[2 * part + 1].words[piece];
      mma<F16>(low[part], {a & LOW, b & LOW, a >> 8 & LOW, b >> 8 & LOW}, x.x, x.z);
      mma<F16>(high[part], {a & HIGH, b & HIGH, a >> 8 & HIGH, b >> 8 & HIGH}, x.y, x.w);
    }
    mma<F16>(plain[0], {ONES, ONES, ONES, ONES}, x.x, x.z);
    mma<F16>(plain[1], {ONES, ONES, ONES, ONES}, x.y, x.w);
  }
  UNROLLED (int i = 0; i < 2 * PARTS * BLOCKS; i++) {
    const int part = i / BLOCKS / 2, half = i / BLOCKS % 2, b = i % BLOCKS, own = 2 * half + b;
    const BlockScale &block = columns[i / BLOCKS].blocks[b];
    const float codes = low[part][own] * 0x1p24f + high[part][own] * 0x1p20f, row = plain[0][b] + plain[1][b];
    sums[0][part][0][2 * half] += (codes - CENTRE * row) * widen(block.scale) + (HAS_ZEROS ? row * block.offset() : 0);
  }
}
#else
// `index` counts the warp's units within the tile.
INLINE void multiply(const Params &p, Sums &sums, const Rows &rows, const Cursor &place, int index) {
  Column columns[2 * PARTS];
  UNROLLED (int i = 0; i < 2 * PARTS; i++) columns[i].read(p, place, i);
  UNROLLED (int piece = 0; piece < PIECES; piece++) {
    uint4 right[ROW_BLOCKS];
    UNROLLED (int r = 0; r < ROW_BLOCKS; r++) right[r] = rows.factor(place.slot, index, r, piece);
    UNROLLED (int part = 0; part < PARTS; part++) {
      const uint4 upper = columns[2 * part].left_factor(piece), lower = columns[2 * part + 1].left_factor(piece);
      UNROLLED (int r = 0; r < ROW_BLOCKS; r++) {
        mma<Element>(sums[0][part][r], {upper.x, lower.x, upper.y, lower.y}, right[r].x, right[r].y);
        mma<Element>(sums[ROW_BLOCKS == 1][part][r], {upper.z, lower.z, upper.w, lower.w}, right[r].z, right[r].w);
      }
    }
  }
}
#endif

#include "matvec_results.cuh"

extern "C" __global__ void CLUSTER BOUNDS run(const __grid_constant__ Params p) {
  claim_registers();
  let_next_kernel_start();
  const RowTile job(p, blockIdx.x / SPLIT);
  const int first_row = job.first_row, first_tile = job.rest;
  const int first_to_finish = first_tile + blockIdx.x % SPLIT * TILE_STEP;
  if (job.is_empty()) return;

#if BULK_COPIES
  if (threadIdx.x % 32 < RING) init_barrier(Cursor(job, threadIdx.x % 32).barrier(), 1), publish_shared();
  __syncwarp();
#endif
  Rows rows;
  rows.load_constants(p);
  ROLLED (int i = 0; i < RING; i++) fetch_weights(p, Cursor(job, i));
#if SUMS_CODES
  if (!threadIdx.x) SHARED.zeros = {};
#endif
#if SPLIT > 1
  sync_cluster();  // the other blocks are there to be written to
#endif

  await_previous_kernel();
  ROLLED (int i = 0; i < RING; i++) fetch_rows(p, Cursor(job, i), first_row);
  Ending ending(p, job, first_to_finish);
  rows.load(p, first_row, !first_tile);

  const u32 units = own_units();
  ROLLED (u32 turn = 0; first_tile + turn * TILE_STEP < TILES; turn++) {
    if (turn && turn % BATCH == 0 && SPLIT == 1) ending = Ending(p, job, first_tile + turn * TILE_STEP);
    Sums sums = {};
    constexpr int UNROLLING = HELD ? UNITS : 1;
    UNROLLED_BY (UNROLLING, u32 i = 0; i < UNITS; i++) {
      if (i >= units) break;
      const u32 step = turn * units + i;
      const Cursor place(job, step), next(job, step + RING);
      await_unit(place, step);
      multiply(p, sums, rows, place, i);
      __syncwarp();
      if constexpr (TURNS * UNITS > RING) fetch_weights(p, next);
      fetch_rows(p, next, first_row);
    }
    hand_in(sums, turn);
    if ((turn + 1) % BATCH && first_tile + (turn + 1) * TILE_STEP < TILES) continue;
#if SPLIT > 1
    send_totals(Totals(turn), turn);
#else
    ending.finish(p, Totals(turn));
#endif
  }
#if SPLIT > 1
  finish_own_tiles(p, ending, job, first_to_finish);
#endif
}
