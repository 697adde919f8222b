// Depthwise convolution of 8-bit integers, on tensor cores.
//
// A product's rows are 16 pixels, its depth is a group of 16 channels under one or two taps, and its weights are 0 off
// the diagonal. That wastes most of the multiplier, and still beats converting and multiplying each element.
//
// A block takes GROUPS groups of one of the PARTS of OWN_IMAGES images, each in ROUNDS regions. A region is REGION_Y by
// REGION_X tiles of TILE_Y by 8 pixels, and its input is a patch in shared memory. A warp keeps the weights of one
// group, and walks down two tiles at once. With GATHERS_STORES its results pass through shared memory, so that whole
// sectors are stored. With CHUNKS > 0 it computes its own patches, from the pointwise convolution before it: see
// byte_expansion.cuh. With HIDDEN > 0 it also starts a squeeze-excite.
#include "mma.cuh"
#if HIDDEN
#include "squeeze.cuh"
#endif

constexpr int BLOCK_CHANNELS = 16 * GROUPS, CHANNEL_BLOCKS = (CHANNELS + BLOCK_CHANNELS - 1) / BLOCK_CHANNELS;
constexpr int TEAMS = REGION_Y * REGION_X / 2, HEIGHT = REGION_Y * TILE_Y, WIDTH = REGION_X * 8;
constexpr int SPAN_Y = (TILE_Y - 1) * STRIDE_Y + (WINDOW_Y - 1) * DILATION_Y + 1;
constexpr int PATCH_Y = (HEIGHT - TILE_Y) * STRIDE_Y + SPAN_Y;
constexpr int PATCH_X = (WIDTH - 1) * STRIDE_X + (WINDOW_X - 1) * DILATION_X + 1;
constexpr int PHASE_X = (PATCH_X + STRIDE_X - 1) / STRIDE_X, PITCH = PHASE_X * STRIDE_X;
static_assert(THREADS == 32 * GROUPS * TEAMS && Epilogue::WIDTH == 4);

// A row of the patch is sorted by the phase of the stride, so that the pixels under one tap are neighbours.
constexpr u32 position_in_row(u32 x) { return x % STRIDE_X * PHASE_X + x / STRIDE_X; }

INLINE u32 zero_points(const Params &p) { return u8(ZERO_POINT) * 0x01010101u; }

struct Shared {
  uint4 patch[GROUPS][PATCH_PLANE];
#if GATHERS_STORES
  uint4 results[GROUPS][RESULT_PLANE];
#endif
#if CHUNKS
  uint4 narrow[CHUNKS][NARROW_PLANE];  // a chunk is 16 channels
  u16 places[NARROW_PIXELS];
#endif
#if HIDDEN
  Squeeze<TEAMS, BLOCK_CHANNELS> squeeze;
#endif
};
extern __shared__ __align__(128) char shared_bytes[];
static_assert(sizeof(Shared) <= SHARED_BYTES);

// What a block takes in one round.
struct Region {
  int image, y, x;

  INLINE Region(const Params &p, int image, u32 index) : image(image) {
    const u32 across = max((OUT_X + WIDTH - 1) / WIDTH, 1);
    y = index / across * HEIGHT, x = index % across * WIDTH;
  }

  // What depends on this is computed in each round, so that it holds no registers in between.
  INLINE int opaque_zero() const {
    int zero;
    asm("shr.s32 %0, %1, 31;" : "=r"(zero) : "r"(image));
    return zero;
  }
};

// Shares out a copy. SHARERS neighbouring threads take one pixel, and each keeps to its columns, so that its addresses
// differ by constants. For each of them: visit(x, its first row, how many rows it steps by).
template <int COLUMNS, int SHARERS, class Visit> INLINE void each_column(Visit visit) {
  constexpr int PIXELS = THREADS / SHARERS, ACROSS = COLUMNS < PIXELS ? COLUMNS : PIXELS, DOWN = PIXELS / ACROSS;
  u32 pixel = threadIdx.x / SHARERS;
  asm volatile("" : "+r"(pixel));  // or all that follows from it would wait in registers
  if (pixel >= DOWN * ACROSS) return;
  UNROLLED (int first = 0; first < COLUMNS; first += ACROSS)
    if (first + pixel % ACROSS < COLUMNS) visit(first + pixel % ACROSS, pixel / ACROSS, DOWN);
}

// Copies to and from shared memory.
struct Copier {
  const Params &p;
  Shared &shared;
  int channel_block;
  int group = threadIdx.x % GROUPS, channel = channel_block * BLOCK_CHANNELS + 16 * group;
  bool works = CHANNELS % BLOCK_CHANNELS == 0 || channel < CHANNELS;

  INLINE void fetch_patch(const Region &region) const {
#if !CHUNKS
    const u32 padding = zero_points(p);
    const i64 pitch = input_at(p, 0, 1, 0) - input_at(p, 0, 0, 0);
    each_column<PATCH_X, GROUPS>([&](u32 x, int y, int step) {
      if (!works) return;
      const int top = region.y * STRIDE_Y - BEFORE_Y + y, from_x = region.x * STRIDE_X - BEFORE_X + x;
      const u32 height = (u32)from_x < IN_X ? IN_Y : 0;
      const Element *from = input_at(p, region.image, 0, height ? from_x : 0) + top * pitch + channel;
      uint4 *to = &shared.patch[group][y * PITCH + position_in_row(x)];
      UNROLLED (int row = 0; row < PATCH_Y; row += step) {
        if (row + step > PATCH_Y && row + y >= PATCH_Y) continue;
        if ((u32)(top + row) < height)
          copy_async(to + row * PITCH, from + row * pitch);
        else
          to[row * PITCH] = {padding, padding, padding, padding};
      }
    });
    commit_copies();
#endif
  }

  INLINE void store_results(const Region &region) const {
#if GATHERS_STORES
    const i64 pitch = output_at(p, 0, 1, 0) - output_at(p, 0, 0, 0);
    each_column<WIDTH, GROUPS>([&](u32 x, int y, int step) {
      if (!works || (OUT_X % WIDTH && region.x + x >= OUT_X)) return;
      const int rows = (OUT_Y % HEIGHT ? min(OUT_Y - region.y, HEIGHT) : HEIGHT) - y;
      const auto *to = output_at(p, region.image, region.y + y, region.x + x) + channel;
      UNROLLED (int row = 0; row < HEIGHT; row += step)
        if (row < rows) *(uint4 *)(to + row * pitch) = shared.results[group][(y + row) * WIDTH + x];
    });
#endif
  }
};

// Who a thread is.
struct Seat {
  int channel_block;
  int lane = threadIdx.x % 32, group = threadIdx.x / 32 % GROUPS, team = threadIdx.x / 32 / GROUPS;
  int channel = channel_block * BLOCK_CHANNELS + 16 * group + lane % 4 * 4;
  bool works = CHANNELS % BLOCK_CHANNELS == 0 || channel < CHANNELS;
};

// A thread gets four channels of two pixels: two channels from each half of the weights.
struct Sums {
  i32 halves[2][4];

  INLINE Vec<i32, 4> of_pixel(int which) const {
    return {halves[0][2 * which], halves[0][2 * which + 1], halves[1][2 * which], halves[1][2 * which + 1]};
  }
};

#if CHUNKS
#include "byte_expansion.cuh"
#endif

// A thread's two pixels are one column of each tile.
struct Filter : Seat {
  static constexpr int PAIRS = WINDOW_X / 2, LAST = WINDOW_X - 1;
  const Params &p;
  Shared &shared;
  u32 taps[WINDOW_Y * WINDOW_X];  // of its four channels
  u32 weights[WINDOW_Y][2][WINDOW_X];
  Epilogue::Fixed fixed;
  Vec<float, 4> total = {};
  Sums start = {};  // what cancels the zero point

  // The pixels of both tiles in one row of the input, under each pair of taps and under an odd one.
  struct Inputs {
    u32 pairs[PAIRS ? PAIRS : 1][4], single[2];
  };

  INLINE void add_row(Sums &sums, const Inputs &inputs, int tap_y) const {
    UNROLLED (int half = 0; half < 2; half++) {
      const auto &row = weights[tap_y][half];
      UNROLLED (int i = 0; i < PAIRS; i++) mma<Element>(sums.halves[half], inputs.pairs[i], row[2 * i], row[2 * i + 1]);
      if (WINDOW_X % 2) mma<Element>(sums.halves[half], inputs.single, row[LAST]);
    }
  }

  INLINE void load_constants() {
    const u32 *own = WEIGHTS + (works ? channel / 4 : 0);
    UNROLLED (int tap = 0; tap < WINDOW_Y * WINDOW_X; tap++) taps[tap] = read_constant(own + tap * (CHANNELS / 4));
    fixed = Epilogue::fixed(p, works ? channel : 0);
  }

  // Makes the weights, which take twice the registers of the taps.
  INLINE void keep_diagonals(u32 zero = 0) {
    const u32 first_byte = works && lane / 8 == lane % 4 ? 0xffu << lane / 4 % 2 * 8 : zero;
    UNROLLED (int tap = 0; tap < WINDOW_Y * WINDOW_X; tap++)
      UNROLLED (int half = 0; half < 2; half++)
        weights[tap / WINDOW_X][half][tap % WINDOW_X] = taps[tap] & first_byte << 16 * half;
  }

  INLINE void cancel_zero_point() {
    Inputs zeros;
    UNROLLED (int i = 0; i < 4 * PAIRS; i++) zeros.pairs[i / 4][i % 4] = zero_points(p);
    zeros.single[0] = zeros.single[1] = zero_points(p);
    UNROLLED (int tap_y = 0; tap_y < WINDOW_Y; tap_y++) add_row(start, zeros, tap_y);
    UNROLLED (int i = 0; i < 8; i++) start.halves[i / 4][i % 4] *= -1;
  }

  // Within the region, of the first or the second of the warp's tiles.
  INLINE int2 tile_corner(int which) const {
    const u32 tile = 2 * team + which;
    return {int(tile % REGION_X * 8), int(tile / REGION_X * TILE_Y)};
  }

  INLINE void finish_row(const Region &region, int row, const Sums &sums) {
    UNROLLED (int which = 0; which < 2; which++) {
      const int down = tile_corner(which).y + row, across = tile_corner(which).x + lane / 4;
      const int y = region.y + down, x = region.x + across;
      const bool exists = works && (OUT_Y % HEIGHT == 0 || y < OUT_Y) && (OUT_X % WIDTH == 0 || x < OUT_X);
      // What touches only shared memory may as well be computed, which saves a branch.
      if (!exists && !GATHERS_STORES) continue;
      const Vec<i32, 4> result = sums.of_pixel(which);
      const auto loaded = Epilogue::load(p, region.image, y, x, channel);
      const auto stored = Epilogue::finish(p, region.image, y, x, channel, fixed, loaded, result);
#if GATHERS_STORES
      u32 *column = (u32 *)&shared.results[group][tile_corner(which).y * WIDTH + across] + lane % 4;
      column[row * WIDTH * 4] = stored.words[0];
#endif
#if HIDDEN
      // It has the epilogue's terms, so the compiler computes them once.
      const auto value = Squeezed::finish(p, region.image, y, x, channel, bit_cast<Squeezed::Fixed>(fixed),
                                          bit_cast<Squeezed::Loaded>(loaded), result);
      UNROLLED (int v = 0; v < 4; v++)
        if (exists) total[v] += value[v];
#endif
    }
  }

  // The row of results that a row of the input reaches by a tap; or -1.
  static constexpr int reached(int row, int tap_y) {
    const int first = row - tap_y * DILATION_Y;
    return first >= 0 && first % STRIDE_Y == 0 && first / STRIDE_Y < TILE_Y ? first / STRIDE_Y : -1;
  }

  // Each row of the input is read once, and added to all the rows of results that it reaches.
  INLINE void apply(const Region &region) {
    const int2 tile = tile_corner(lane / 8 % 2);
    const u32 corner = shared_address(&shared.patch[group][tile.y * STRIDE_Y * PITCH + tile.x + lane % 8]);
    u32 columns[PAIRS + 1];
    UNROLLED (int i = 0; i <= PAIRS; i++) {
      const u32 even = position_in_row(2 * i * DILATION_X), odd = position_in_row((2 * i + 1) * DILATION_X);
      columns[i] = corner + 16 * (lane < 16 || i == PAIRS ? even : odd);
      asm volatile("" : "+r"(columns[i]));  // so that each row only adds a constant
    }
    Sums sums[TILE_Y];
    UNROLLED (int row = 0; row < SPAN_Y; row++) {
      Inputs inputs;
      UNROLLED (int i = 0; i < PAIRS; i++) load_matrices(inputs.pairs[i], columns[i] + 16 * PITCH * row);
      if (WINDOW_X % 2) load_matrices(inputs.single, columns[PAIRS] + 16 * PITCH * row);
      if (reached(row, 0) >= 0) sums[reached(row, 0)] = start;
      UNROLLED (int tap_y = WINDOW_Y - 1; tap_y >= 0; tap_y--)
        if (reached(row, tap_y) >= 0) add_row(sums[reached(row, tap_y)], inputs, tap_y);
      if (const int done = reached(row, WINDOW_Y - 1); done >= 0) finish_row(region, done, sums[done]);
    }
  }

  INLINE void finish_part(int image, int part) {
#if HIDDEN
    UNROLLED (int i = 0; i < 12; i++) total[i % 4] += shuffle_xor(total[i % 4], 4 << i / 4);
    if (lane < 4) store_lanes<4>(&shared.squeeze.sums[team][16 * group + 4 * lane], total);
    shared.squeeze.finish(p, image, channel_block, ((i64)image * PARTS + part) * CHANNEL_BLOCKS + channel_block);
    total = {};
#endif
  }
};

KERNEL(THREADS, BLOCKS_PER_SM) {
  let_next_kernel_start();
  Shared &shared = *(Shared *)shared_bytes;
  const int channel_block = BLOCK_INDEX % CHANNEL_BLOCKS, part = BLOCK_INDEX / CHANNEL_BLOCKS % PARTS;
  const int first_image = BLOCK_INDEX / CHANNEL_BLOCKS / PARTS * OWN_IMAGES;
  const Copier copier = {p, shared, channel_block};
  Filter filter = {{channel_block}, p, shared};
#if CHUNKS
  const Expander expander = {p, shared, filter};
#endif
#if HIDDEN
  shared.squeeze.fetch(p, channel_block);
#endif
  filter.load_constants();
  await_previous_kernel();

  // An empty image has a round too, for its mean.
  Region region(p, first_image, part * ROUNDS);
#if CHUNKS
  expander.fetch(region);
#else
  copier.fetch_patch(region);
#endif
  filter.keep_diagonals();
  filter.cancel_zero_point();
  ROLLED (int round = 1;; round++) {
    Region next(p, region.image, part * ROUNDS + round);
    const bool ends_part = ROUNDS == 1 || round == ROUNDS || next.y >= OUT_Y;
    if (ends_part) next = Region(p, region.image + 1, part * ROUNDS), round = 0;
    const bool goes_on = !ends_part || (OWN_IMAGES > 1 && next.image < min(first_image + OWN_IMAGES, IMAGES));
#if CHUNKS
    const auto constants = expander.load_constants(region);
    expander.pad(region);
#endif
    await_copies<0>();
    __syncthreads();
#if CHUNKS
    expander.expand(region, constants);
    __syncthreads();
    if (goes_on) expander.fetch(next);
    filter.keep_diagonals(region.opaque_zero());
#endif
    if (OUT_X > 0 && OUT_Y > 0) filter.apply(region);
    if (GATHERS_STORES || goes_on) __syncthreads();
    if (!CHUNKS && goes_on) copier.fetch_patch(next);
    if (OUT_X > 0 && OUT_Y > 0) copier.store_results(region);
    if (ends_part) filter.finish_part(region.image, part);
    if (!goes_on) return;
    region = next;
  }
}
