// A tile of a product (see gemm.h), through a ring of STAGES steps of its depth in shared memory.
//
// Warps hold blocks of 16 by 16 results, interleaved, in mma.sync's layout whichever cores multiply. The results then
// pass through shared memory, where the warps that split the depth are added up, to reach the epilogue in whole
// vectors.
#include "gemm_factor.cuh"
#if MENDS
#include "mend.cuh"
#endif

typedef Factor<LeftSource, LeftRow, TILE_ROWS> Left;
typedef Factor<RightSource, RightRow, TILE_COLUMNS> Right;
constexpr int STAGE_BYTES = Left::BYTES + Right::BYTES;
constexpr int DOWN = TILE_ROWS / ROW_WARPS / 16, ALONG = TILE_COLUMNS / COLUMN_WARPS / 16;

// A warp's share of the tile.
struct Sums {
  Sum sums[DOWN][2 * ALONG][4] = {};

  static INLINE int lane() { return threadIdx.x % 32; }
  static INLINE int layer() { return DEPTH_WARPS > 1 ? threadIdx.x / 32 / (ROW_WARPS * COLUMN_WARPS) : 0; }
  static INLINE int row(int i) { return (i * ROW_WARPS + threadIdx.x / 32 / COLUMN_WARPS % ROW_WARPS) * 16; }
  static INLINE int column(int j) { return (j / 2 * COLUMN_WARPS + threadIdx.x / 32 % COLUMN_WARPS) * 16 + j % 2 * 8; }

#if TENSOR_CORES
  const u32 left = Left::fragment_offset<false>(row(0), layer()),
            right = Right::fragment_offset<true>(column(0), layer());

  INLINE void add_step(int tile) {
    UNROLLED (int first = 0; first < STEP_BYTES / 32; first += DEPTH_WARPS) {
      Vec<u32, 4> a[DOWN], b[ALONG];
      UNROLLED (int i = 0; i < DOWN; i++) a[i] = Left::fragment(tile, left, i * ROW_WARPS * 16, first);
      UNROLLED (int j = 0; j < ALONG; j++)
        b[j] = Right::fragment(tile + Left::BYTES, right, j * COLUMN_WARPS * 16, first);
      UNROLLED (int i = 0; i < DOWN; i++)
        UNROLLED (int j = 0; j < 2 * ALONG; j++)
          mma<Element>(sums[i][j], a[i].lanes, b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
    }
  }
#else
  INLINE void add_step(int tile) {
    ROLLED (int first = 0; first < STEP_BYTES / 16; first += DEPTH_WARPS) {
      float4 b[4 * ALONG];
      UNROLLED (int j = 0; j < 4 * ALONG; j++)
        b[j] = Right::quad(tile + Left::BYTES, column(j / 2), lane() % 4 * 2 + j % 2, first + layer());
      UNROLLED (int i = 0; i < 2 * DOWN; i++) {
        const float4 a = Left::quad(tile, row(i / 2) + i % 2 * 8, lane() / 4, first + layer());
        UNROLLED (int j = 0; j < 4 * ALONG; j++) {
          float &sum = sums[i / 2][j / 2][i % 2 * 2 + j % 2];
          sum = fmaf(a.w, b[j].w, fmaf(a.z, b[j].z, fmaf(a.y, b[j].y, fmaf(a.x, b[j].x, sum))));
        }
      }
    }
  }
#endif

  INLINE void stage(int band, Sum *staging) const {
    constexpr int BAND_ROWS = TILE_ROWS / BANDS;
    UNROLLED (int i = 0; i < DOWN; i++) {
      if (i / (DOWN / BANDS) != band) continue;
      Sum *first =
          staging + (layer() * BAND_ROWS + row(i % (DOWN / BANDS)) + lane() / 4) * STAGING_PITCH + lane() % 4 * 2;
      UNROLLED (int j = 0; j < 2 * ALONG; j++)
        UNROLLED (int half = 0; half < 2; half++)
          store_lanes<2>(first + half * 8 * STAGING_PITCH + column(j),
                         Vec<Sum, 2>{sums[i][j][2 * half], sums[i][j][2 * half + 1]});
    }
  }
};

// A thread's vectors of the result. It takes them a BUNCH at a time, and loads for a bunch before it needs the sums.
struct Output {
  static constexpr int WIDTH = Epilogue::WIDTH, BAND_ROWS = TILE_ROWS / BANDS,
                       VECTORS = BAND_ROWS * TILE_COLUMNS / WIDTH;
  static constexpr int PER_BAND = (VECTORS + THREADS - 1) / THREADS, BUNCH = PER_BAND < 4 ? PER_BAND : 4;
  static constexpr int ABREAST = RESULT_ACROSS ? BAND_ROWS : TILE_COLUMNS / WIDTH;
  static constexpr bool ONE_COLUMN = !RESULT_ACROSS && THREADS % ABREAST == 0;

  int batch, slice, first_row, first_column;
  Epilogue::Fixed fixed[ONE_COLUMN ? 1 : BUNCH];
  Epilogue::Loaded loaded[BUNCH];

  static INLINE u32 minor(u32 i) { return (threadIdx.x + (THREADS % ABREAST ? i * THREADS : 0)) % ABREAST; }
  static INLINE u32 major(u32 i) { return threadIdx.x / ABREAST + i * THREADS / ABREAST; }
  static INLINE int row(int i) { return RESULT_ACROSS ? minor(i) : major(i); }
  static INLINE int column(int i) { return (RESULT_ACROSS ? major(i) : minor(i)) * WIDTH; }

  INLINE Place place(const Params &p, int band, int i) const {
    Place position = result_place(p, batch, slice, first_row + band * BAND_ROWS + row(i), first_column + column(i));
    position.count &= VECTORS >= THREADS || threadIdx.x < VECTORS;
    return position;
  }

  INLINE void load_constants(const Params &p) {
    if (ONE_COLUMN && first_column + column(0) < COLUMNS) fixed[0] = Epilogue::fixed(p, place(p, 0, 0).depth);
  }

  INLINE void load(const Params &p, int band, int first) {
    UNROLLED (int i = 0; i < BUNCH; i++) {
      const Place position = place(p, band, first + i);
      if (!position.count) continue;
      if constexpr (!ONE_COLUMN) fixed[i] = Epilogue::fixed(p, position.depth);
      loaded[i] = Epilogue::load(p, position.batch, position.row, position.depth);
    }
  }

  INLINE void finish(const Params &p, int band, int first, const Sum *staging) const {
    UNROLLED (int i = 0; i < BUNCH; i++) {
      const Place position = place(p, band, first + i);
      if (!position.count) continue;
      const Sum *from = staging + row(first + i) * STAGING_PITCH + column(first + i);
      Vec<Sum, WIDTH> sum = load_lanes<WIDTH>(from);
      UNROLLED (int layer = 1; layer < DEPTH_WARPS; layer++) {
        const Vec<Sum, WIDTH> more = load_lanes<WIDTH>(from + layer * BAND_ROWS * STAGING_PITCH);
        UNROLLED (int v = 0; v < WIDTH; v++) sum[v] += more[v];
      }
#if MENDS
      mend<1, WIDTH>(
          p, [&](int, int v) -> Sum & { return sum[v]; },
          [&](int, int v) {
            return ResultPlace{position.row, position.depth + v};
          });
#endif
      Epilogue::finish(p, position.batch, position.row, position.depth, fixed[ONE_COLUMN ? 0 : i], loaded[i], sum);
    }
  }
};

// Brings the block's weights into L2 while the previous kernel runs. The blocks that share them take turns.
INLINE void prefetch_weights(const Params &p, const Output &out, int first_step, int steps) {
  constexpr int LINE = 128 / sizeof(Element);
  const u32 lines = (steps * STEP + LINE - 1) / LINE, sharers = (ROWS + TILE_ROWS - 1) / TILE_ROWS;
  for (u32 i = out.first_row / TILE_ROWS * THREADS + threadIdx.x; i < lines * TILE_COLUMNS; i += sharers * THREADS) {
    const int column = out.first_column + i % TILE_COLUMNS, depth = first_step * STEP + i / TILE_COLUMNS * LINE;
    if (column < COLUMNS && depth < DEPTH)
      asm volatile("prefetch.global.L2 [%0];" ::"l"(RightSource::address(p, out.batch, column, depth)));
  }
}

// Small tiles have registers to spare for the epilogue's loads during the whole product.
constexpr bool LOADS_EARLY = DOWN * ALONG <= 4, FITS_TWICE = Left::ASYNC && Right::ASYNC;

KERNEL(THREADS, FITS_TWICE ? 2 : 1) {
  let_next_kernel_start();
  const u32 column_tiles = (COLUMNS + TILE_COLUMNS - 1) / TILE_COLUMNS, row_tiles = (ROWS + TILE_ROWS - 1) / TILE_ROWS;
  const u32 outer = blockIdx.x / column_tiles / row_tiles;
  Output out;
  out.batch = outer % BATCHES, out.slice = SLICES > 1 ? outer / BATCHES : 0;
  out.first_row = blockIdx.x / column_tiles % row_tiles * TILE_ROWS,
  out.first_column = blockIdx.x % column_tiles * TILE_COLUMNS;
  const int all_steps = (DEPTH + STEP - 1) / STEP, first = all_steps * out.slice / SLICES;
  const int steps = all_steps * (out.slice + 1) / SLICES - first;

  Left left(p, out.batch, out.first_row, ROWS);
  Right right(p, out.batch, out.first_column, COLUMNS);
  constexpr bool RIGHT_IS_EARLY = RightSource::PACKED && Right::ASYNC;
  UNROLLED (int s = 0; s < STAGES - 1; s++)
    if (RIGHT_IS_EARLY && s < steps) right.fetch(p, first + s, s * STAGE_BYTES + Left::BYTES);
  if (PREFETCHES) prefetch_weights(p, out, first, steps);
  if (LOADS_EARLY) out.load_constants(p);
  await_previous_kernel();

  const auto fetch = [&](int s, int tile, bool both) {
    left.fetch(p, first + s, tile);
    if (both) right.fetch(p, first + s, tile + Left::BYTES);
  };
  const auto deposit = [&](int s, int tile) {
    left.deposit(p, first + s, tile);
    right.deposit(p, first + s, tile + Left::BYTES);
  };
  UNROLLED (int s = 0; s < STAGES - 1; s++) {
    if (s < steps) fetch(s, s * STAGE_BYTES, !RIGHT_IS_EARLY), deposit(s, s * STAGE_BYTES);
    commit_copies();
  }
  left.prepare_to_adjust(p, first), right.prepare_to_adjust(p, first);
  if (LOADS_EARLY) out.load(p, 0, 0);

  Sums mine;
  int tile = 0, spare = (STAGES - 1) * STAGE_BYTES;
  ROLLED (int s = 0; s < steps; s++) {
    await_copies<STAGES - 2>();
    left.adjust(p, first + s, tile), right.adjust(p, first + s, tile + Left::BYTES);
    __syncthreads();
    const int ahead = s + STAGES - 1;
    if (ahead < steps) fetch(ahead, spare, true);
    commit_copies();
    mine.add_step(tile);
    if (ahead < steps) deposit(ahead, spare);
    spare = tile;
    tile = tile == (STAGES - 1) * STAGE_BYTES ? 0 : tile + STAGE_BYTES;
  }

  if (!LOADS_EARLY) out.load_constants(p);
  ROLLED (int band = 0; band < BANDS; band++) {
    __syncthreads();
    mine.stage(band, (Sum *)shared);
    if (!LOADS_EARLY || band) out.load(p, band, 0);
    __syncthreads();
    ROLLED (int i = 0; i < Output::PER_BAND; i += Output::BUNCH) {
      if (i) out.load(p, band, i);
      out.finish(p, band, i, (const Sum *)shared);
    }
  }
}
