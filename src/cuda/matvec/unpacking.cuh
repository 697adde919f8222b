// Products of many rows with packed weights, which are unpacked in registers on their way to the tensor cores.
//
// The weights are the left factor, since only that may come from registers on Hopper. Each warp has BANDS times 16
// columns, and all of the block's ROW_TILE rows. Rows and codes go through a ring in shared memory, 128 bytes of a
// row's depth at a step.
#include "codes.cuh"
#include "groups.cuh"
#include "mma.cuh"
#if WGMMA
#include "sm90.cuh"
#endif

constexpr int VECTOR = 16 / sizeof(Element), STEP = 8 * VECTOR, STEPS = (DEPTH + STEP - 1) / STEP;
constexpr int BAND = THREADS / 2, COLUMN_TILE = BANDS * BAND, CODE_PIECES = STEP * BITS / 128;
constexpr int BLOCKS = STEP > BLOCK ? STEP / BLOCK : 1, PER_WORD = 8 * sizeof(Element) / BITS;
constexpr int WORDS = PER_WORD < 4 ? 8 : 32 / PER_WORD;  // that a thread needs of a column, for a step
// Products of one step may still be running during the next.
constexpr int LEAD = SLOTS - 1 - WGMMA;

struct Slot {
  uint4 rows[ROW_TILE][8];  // swizzled
  uint4 codes[COLUMN_TILE][CODE_PIECES];
};

union Shared {
  Slot ring[SLOTS];
  float results[ROW_TILE][BAND + 4];
};
extern __shared__ __align__(1024) char memory[];
#define SHARED (*(Shared *)memory)

INLINE u32 rows_barrier(int step) { return shared_address(memory) + sizeof(Shared) + 8 * (step % SLOTS); }

struct Block : RowTile {
  const Params &p;
  int first_column = rest * COLUMN_TILE;
  float sums[BANDS][ROW_TILE / 2] = {};

  INLINE u32 stored_column(int within) const { return group * COLUMNS + min(first_column + within, COLUMNS - 1); }
  static INLINE int own_column(int band, int half) {
    return band * BAND + threadIdx.x / 32 * 16 + half * 8 + threadIdx.x % 32 / 4;
  }

  INLINE void fetch_codes(int step) const {
    UNROLLED (int first = 0; first < COLUMN_TILE * CODE_PIECES && step < STEPS; first += THREADS) {
      const u32 i = first + threadIdx.x, column = i / CODE_PIECES, piece = step * CODE_PIECES + i % CODE_PIECES;
      const bool exists = DEPTH % STEP == 0 || piece * 128 < DEPTH * BITS;
      if (column < COLUMN_TILE)
        copy_async(&SHARED.ring[step % SLOTS].codes[column][i % CODE_PIECES],
                   weights_of(p, 0) + (i64)stored_column(column) * COLUMN_BYTES + (exists ? piece * 16 : 0), exists);
    }
  }

  INLINE void fetch_rows(int step) const {
#if WGMMA
    if (!threadIdx.x && step < STEPS) {
      expect_bytes(rows_barrier(step), sizeof(Slot::rows));
      load_box(shared_address(SHARED.ring[step % SLOTS].rows), ROW_MAP, step * STEP, first_row, rows_barrier(step),
               false);
    }
#else
    UNROLLED (int first = 0; first < ROW_TILE && step < STEPS; first += THREADS / 8) {
      const int row = first + threadIdx.x / 8, piece = threadIdx.x % 8, depth = step * STEP + piece * VECTOR;
      const bool exists = DEPTH % STEP == 0 || depth < DEPTH;
      copy_async(&SHARED.ring[step % SLOTS].rows[row][piece ^ row % 8],
                 row_at(p, min(first_row + row, ROWS - 1)) + (exists ? depth : 0), exists);
    }
#endif
    commit_copies();
  }

  INLINE void load_scales(BlockScale (&blocks)[BANDS][2][BLOCKS], int step) const {
    UNROLLED (int i = 0; i < BANDS * 2 * BLOCKS; i++) {
      const int band = i / BLOCKS / 2, half = i / BLOCKS % 2;
      const u32 column = stored_column(own_column(band, half));
      const u32 block = min((u32)step * STEP / BLOCK + i % BLOCKS, DEPTH / BLOCK - 1);
      blocks[band][half][i % BLOCKS].scale = load_lanes<1, 1, CONSTANT>(scale_at(p, 0, column, block))[0];
#if HAS_ZEROS
      blocks[band][half][i % BLOCKS].zero = load_lanes<1, 1, CONSTANT>(zero_at(p, 0, column, block))[0];
#endif
    }
  }

  // A step is four slices of 32 bytes, and a thread has four bytes of each 16.
  INLINE void unpack_slice(u32 (&left)[BANDS][4], const u32 (&words)[BANDS][2][WORDS], int slice,
                           const BlockScale (&blocks)[BANDS][2][BLOCKS]) const {
    UNROLLED (int i = 0; i < BANDS * 4; i++) {
      const int band = i / 4, half = i % 2, piece = slice * 2 + i / 2 % 2;
      left[band][i % 4] = unpack<Element>(blocks[band][half][piece * BLOCKS / 8], words[band][half][piece * WORDS / 8],
                                          (piece * 4 + threadIdx.x % 4) % PER_WORD);
    }
  }

  INLINE void read_codes(u32 (&words)[BANDS][2][WORDS], const Slot &slot) const {
    UNROLLED (int i = 0; i < BANDS * 2 * WORDS; i++) {
      const int band = i / WORDS / 2, half = i / WORDS % 2, word = i % WORDS;
      const u32 *column = (const u32 *)slot.codes[own_column(band, half)];
      words[band][half][word] = column[PER_WORD < 4 ? (word * 4 + threadIdx.x % 4) / PER_WORD : word];
    }
  }

  // Each slice is unpacked while the tensor cores work on the one before.
  INLINE void multiply(u32 (&left)[4][BANDS][4], int step, const BlockScale (&blocks)[BANDS][2][BLOCKS]) {
    const Slot &slot = SHARED.ring[step % SLOTS];
    u32 words[BANDS][2][WORDS];
    read_codes(words, slot);
#if WGMMA
    await(rows_barrier(step), step / SLOTS % 2);
    UNROLLED (int slice = 0; slice < 4; slice++) {
      unpack_slice(left[slice], words, slice, blocks);
      UNROLLED (int i = 0; i < BANDS * 4; i++) pin(left[slice][i / 4][i % 4]);
      begin_products();
      UNROLLED (int band = 0; band < BANDS; band++)
        wgmma(sums[band], left[slice][band], describe_operand<128>(shared_address(slot.rows)) + slice * 2, true);
      commit_products();
      await_products<1>();
      if (!slice) fetch_codes(step + LEAD), fetch_rows(step + LEAD);
    }
#else
    fetch_codes(step + LEAD), fetch_rows(step + LEAD);
    UNROLLED (int slice = 0; slice < 4; slice++) unpack_slice(left[slice], words, slice, blocks);
    UNROLLED (int i = 0; i < ROW_TILE / 4; i++) {
      const int block = i % (ROW_TILE / 8), half = i / (ROW_TILE / 8), row = block * 8 + threadIdx.x % 8;
      u32 right[4];
      load_matrices(right, shared_address(&slot.rows[row][(half * 4 + threadIdx.x % 32 / 8) ^ row % 8]));
      UNROLLED (int k = 0; k < 2 * BANDS; k++)
        mma<Element>((float(&)[4])sums[k % BANDS][4 * block], left[2 * half + k / BANDS][k % BANDS],
                     right[k / BANDS * 2], right[k / BANDS * 2 + 1]);
    }
#endif
  }

  // Through shared memory, which turns columns into rows.
  INLINE void finish(int band) const {
    constexpr int V = Epilogue::WIDTH, ACROSS = BAND / V;
    __syncthreads();
    UNROLLED (int i = 0; i < ROW_TILE / 2; i++)
      SHARED.results[i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2][own_column(0, i / 2 % 2)] = sums[band][i];
    __syncthreads();
    const int column = threadIdx.x % ACROSS * V, whole_column = first_column + band * BAND + column;
    UNROLLED_BY (4, int row = threadIdx.x / ACROSS; row < ROW_TILE; row += THREADS / ACROSS)
      if (first_row + row < end_row && whole_column < COLUMNS)
        Epilogue::run(p, first_row + row, whole_column, load_lanes<V>(&SHARED.results[row][column]));
  }
};

KERNEL(THREADS, 1) {
  let_next_kernel_start();
  Block block = {{p, blockIdx.x}, p};
  if (block.is_empty()) return;
#if WGMMA
  if (threadIdx.x < SLOTS) init_barrier(rows_barrier(threadIdx.x), 1), publish_shared();
  __syncthreads();
#endif
  BlockScale scales[2][BANDS][2][BLOCKS];
  UNROLLED (int step = 0; step < 2; step++) block.load_scales(scales[step], step);
  UNROLLED (int step = 0; step < LEAD; step++) block.fetch_codes(step);
  await_previous_kernel();
  UNROLLED (int step = 0; step < LEAD; step++) block.fetch_rows(step);

  u32 left[4][BANDS][4];
  const auto take = [&](int step, int turn) {
    await_copies<LEAD - 1>();
    __syncthreads();
    block.multiply(left, step, scales[turn]);
    block.load_scales(scales[turn], step + 2);
  };
  ROLLED (int step = 0; step + 1 < STEPS; step += 2) take(step, 0), take(step + 1, 1);
  if (STEPS % 2) take(STEPS - 1, 0);
#if WGMMA
  await_products<0>();
  UNROLLED (int i = 0; i < BANDS * ROW_TILE / 2; i++) pin(block.sums[i / (ROW_TILE / 2)][i % (ROW_TILE / 2)]);
#endif
  UNROLLED (int band = 0; band < BANDS; band++) block.finish(band);
}
