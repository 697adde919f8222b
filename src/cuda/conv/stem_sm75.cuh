// Convolution of an image with few channels, on tensor cores, and with POOLED the max-pool after it.
//
// A block reads a patch of the input, in any layout and type, into shared memory as units of 8 bytes of channels.
// A thread's share of an instruction's depth is then exactly one unit, of one tap, so no im2col copy is made.
#include "stem_common.cuh"

constexpr int GROUPS = (CHANNELS + UNIT - 1) / UNIT;
constexpr int UNITS = WINDOW_Y * WINDOW_X * GROUPS, STEPS = (UNITS + 3) / 4;
constexpr int STRIPS = TILE_COLUMNS / 32, COLUMN_TILES = (COLUMNS + TILE_COLUMNS - 1) / TILE_COLUMNS;
// TILE counts final results, CONV the convolution's under them, and PATCH the input's under those.
constexpr int CONV_Y = (TILE_Y - 1) * POOL_STRIDE_Y + POOL_WINDOW_Y;
constexpr int CONV_X = (TILE_X - 1) * POOL_STRIDE_X + POOL_WINDOW_X;
constexpr int PATCH_Y = (CONV_Y - 1) * STRIDE_Y + (WINDOW_Y - 1) * DILATION_Y + 1;
constexpr int PATCH_X = (CONV_X - 1) * STRIDE_X + (WINDOW_X - 1) * DILATION_X + 1;
constexpr int PATCH_UNITS = PATCH_Y * PATCH_X * GROUPS, PASSES = (PATCH_UNITS + THREADS - 1) / THREADS;
constexpr int WEIGHT_VECTORS = STEPS * TILE_COLUMNS * 2, CONV_PITCH = TILE_COLUMNS + 16 / sizeof(Element);

struct Shared {
  uint4 weights[WEIGHT_VECTORS];  // [step][pair of 8 columns][lane]
  uint2 patch[(PATCH_UNITS + 1) / 2 * 2];
  Element conv[POOLED ? CONV_Y * CONV_X : 1][CONV_PITCH];
};
extern __shared__ __align__(16) char shared_bytes[];

struct Tile {
  int image, y, x, conv_y, conv_x;
  INLINE Tile(const Params &p, u32 turn) {
    const u32 index = in_direction(turn, TILES, BACKWARD);
    const u32 across = ((POOLED ? POOL_OUT_X : OUT_X) + TILE_X - 1) / TILE_X;
    const u32 down = ((POOLED ? POOL_OUT_Y : OUT_Y) + TILE_Y - 1) / TILE_Y;
    x = index % across * TILE_X;
    y = index / across % down * TILE_Y;
    image = index / across / down;
    conv_y = y * POOL_STRIDE_Y - POOL_BEFORE_Y;
    conv_x = x * POOL_STRIDE_X - POOL_BEFORE_X;
  }
};

// A patch on its way through registers, so that the next one loads while this one is used.
struct Patch {
  Vec<float, UNIT> units[PASSES];

  INLINE void read(const Params &p, const Tile &tile) {
    UNROLLED (int pass = 0; pass < PASSES; pass++) {
      const u32 i = pass * THREADS + threadIdx.x, pixel = i / GROUPS;
      const int y = tile.conv_y * STRIDE_Y - BEFORE_Y + pixel / PATCH_X;
      const int x = tile.conv_x * STRIDE_X - BEFORE_X + pixel % PATCH_X;
      units[pass] = read_unit(p, tile.image, i < PATCH_UNITS ? y : -1, x, i % GROUPS * UNIT);
    }
  }

  INLINE void write(const Params &p, Shared &shared) const {
    check_units(p, bit_cast<Vec<float, PASSES * UNIT>>(units));
    UNROLLED (int pass = 0; pass < PASSES; pass++) {
      uint2 unit = bit_cast<uint2>(narrow_all<Element>(units[pass]));
      if (same<Element, float>) unit = {round_to_tf32(unit.x), round_to_tf32(unit.y)};
      if (pass * THREADS + threadIdx.x < PATCH_UNITS) shared.patch[pass * THREADS + threadIdx.x] = unit;
    }
  }
};

// The 16 * BANDS pixels from `first` on.
INLINE void convolve(const Params &p, Shared &shared, const Tile &tile, int first, int column,
                     const int (&offsets)[STEPS], Strips<Epilogue, 2 * BANDS, STRIPS> &strips) {
  const int lane = threadIdx.x % 32;
  const uint2 *windows[2 * BANDS];
  Index rows[2 * BANDS];
  UNROLLED (int r = 0; r < 2 * BANDS; r++) {
    const u32 wanted = first + r * 8 + lane / 4, pixel = min(wanted, CONV_Y * CONV_X - 1);
    const int y = tile.conv_y + pixel / CONV_X, x = tile.conv_x + pixel % CONV_X;
    windows[r] = shared.patch + (pixel / CONV_X * STRIDE_Y * PATCH_X + pixel % CONV_X * STRIDE_X) * GROUPS;
    rows[r] = pixel == wanted && (u32)y < OUT_Y && (u32)x < OUT_X ? (tile.image * OUT_Y + y) * OUT_X + x : -1;
  }

  float sums[BANDS][4 * STRIPS][4] = {};
  UNROLLED (int step = 0; step < STEPS; step++) {
    u32 a[BANDS][4];
    const auto unit = [&](int r) {
      return 4 * step + 4 <= UNITS || 4 * step + lane % 4 < UNITS ? windows[r][offsets[step]] : uint2{};
    };
    UNROLLED (int band = 0; band < BANDS; band++) interleave_rows(a[band], unit(2 * band), unit(2 * band + 1));
    UNROLLED (int pair = 0; pair < 2 * STRIPS; pair++) {
      const uint4 b = shared.weights[(step * 2 * STRIPS + pair) * 32 + lane];
      UNROLLED (int band = 0; band < BANDS; band++) {
        mma<Element>(sums[band][2 * pair], a[band], b.x, b.y);
        mma<Element>(sums[band][2 * pair + 1], a[band], b.z, b.w);
      }
    }
  }

  const int within = lane % 4 * 8;
  strips.load(p, rows, column + within);
  strips.finish(
      p, rows, column + within, [&](int s, int r, int c) { return sums[r / 2][4 * s + c / 2][r % 2 * 2 + c % 2]; },
      [&](int s, int r, int c, const auto &value) {
        if constexpr (POOLED)
          store_lanes<Epilogue::WIDTH>(&shared.conv[first + r * 8 + lane / 4][32 * s + within + c],
                                       narrow_all<Element>(value));
      });
}

#if POOLED
INLINE void pool(const Params &p, const Shared &shared, const Tile &tile, int column) {
  constexpr int V = Pooled::WIDTH, ACROSS = (COLUMNS < TILE_COLUMNS ? COLUMNS : TILE_COLUMNS) / V;
  for (u32 i = threadIdx.x; i < TILE_Y * TILE_X * ACROSS; i += THREADS) {
    const int within = i % ACROSS * V, y = i / ACROSS / TILE_X, x = i / ACROSS % TILE_X;
    if (tile.y + y >= POOL_OUT_Y || tile.x + x >= POOL_OUT_X || column + within >= COLUMNS) continue;
    auto highest = narrow_all<Element>(splat<V>(-INFINITE));
    UNROLLED (int tap = 0; tap < POOL_WINDOW_Y * POOL_WINDOW_X; tap++) {
      const int from_y = y * POOL_STRIDE_Y + tap / POOL_WINDOW_X, from_x = x * POOL_STRIDE_X + tap % POOL_WINDOW_X;
      if ((u32)(tile.conv_y + from_y) >= OUT_Y || (u32)(tile.conv_x + from_x) >= OUT_X) continue;
      highest = higher_lanes(highest, load_lanes<V>(&shared.conv[from_y * CONV_X + from_x][within]));
    }
    Pooled::run(p, (tile.image * POOL_OUT_Y + tile.y + y) * POOL_OUT_X + tile.x + x, column + within,
                widen_all(highest));
  }
}
#endif

KERNEL(THREADS, BLOCKS_PER_SM) {
  let_next_kernel_start();
  Shared &shared = *(Shared *)shared_bytes;
  const int column = blockIdx.x % COLUMN_TILES * TILE_COLUMNS, step = gridDim.x / COLUMN_TILES, quad = threadIdx.x % 4;
  copy_together<WEIGHT_VECTORS>(shared.weights, WEIGHTS + blockIdx.x % COLUMN_TILES * WEIGHT_VECTORS);
  commit_copies();
  Strips<Epilogue, 2 * BANDS, STRIPS> strips;
  strips.load_constants(p, column + quad * 8);
  int offsets[STEPS];
  UNROLLED (int s = 0; s < STEPS; s++) {
    const u32 unit = min(4 * s + quad, UNITS - 1), tap = unit / GROUPS;
    offsets[s] = (tap / WINDOW_X * DILATION_Y * PATCH_X + tap % WINDOW_X * DILATION_X) * GROUPS + unit % GROUPS;
  }

  await_previous_kernel();
  Patch patch;
  patch.read(p, Tile(p, blockIdx.x / COLUMN_TILES));
  await_copies<0>();
  for (int index = blockIdx.x / COLUMN_TILES; index < TILES; index += step) {
    const Tile tile(p, index);
    patch.write(p, shared);
    __syncthreads();
    if (index + step < TILES) patch.read(p, Tile(p, index + step));
    ROLLED (int first = threadIdx.x / 32 * 16 * BANDS; first < CONV_Y * CONV_X; first += THREADS / 2 * BANDS)
      convolve(p, shared, tile, first, column, offsets, strips);
    __syncthreads();
#if POOLED
    pool(p, shared, tile, column);
#endif
  }
}
