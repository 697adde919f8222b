// Depthwise convolution of 8-bit integers, on tensor cores.
//
// A product's rows are 16 pixels, its depth is a group of 16 channels under one or two taps, and its weights are 0 off
// the diagonal. That wastes most of the multiplier, and still beats converting and multiplying each element.
//
// A block takes GROUPS groups of one of an image's PARTS, in ROUNDS regions. A region is REGION_Y by REGION_X tiles of
// TILE_Y by 8 pixels, and its input is a patch in shared memory. A warp keeps the weights of one group, and walks down
// two tiles at once. With GATHERS_STORES its results pass through shared memory, so that whole sectors are stored.
// With HIDDEN > 0 it also starts a squeeze-excite.
#include "depthwise_common.cuh"
#include "mma.cuh"

constexpr int BLOCK_CHANNELS = 16 * GROUPS, CHANNEL_BLOCKS = (CHANNELS + BLOCK_CHANNELS - 1) / BLOCK_CHANNELS;
constexpr int TEAMS = REGION_Y * REGION_X / 2, HEIGHT = REGION_Y * TILE_Y, WIDTH = REGION_X * 8;
constexpr int SPAN_Y = (TILE_Y - 1) * STRIDE_Y + (WINDOW_Y - 1) * DILATION_Y + 1;
constexpr int PATCH_Y = (HEIGHT - TILE_Y) * STRIDE_Y + SPAN_Y;
constexpr int PATCH_X = (WIDTH - 1) * STRIDE_X + (WINDOW_X - 1) * DILATION_X + 1;
constexpr int PHASE_X = (PATCH_X + STRIDE_X - 1) / STRIDE_X, PITCH = PHASE_X * STRIDE_X;
static_assert(THREADS == 32 * GROUPS * TEAMS && Epilogue::WIDTH == 4);

// A row of the patch is sorted by the phase of the stride, so that the pixels under one tap are neighbours.
constexpr u32 position_in_row(u32 x) { return x % STRIDE_X * PHASE_X + x / STRIDE_X; }

struct Shared {
  uint4 patch[GROUPS][PATCH_PLANE];
#if GATHERS_STORES
  uint4 results[GROUPS][RESULT_PLANE];
#endif
#if HIDDEN
  Squeeze<TEAMS, BLOCK_CHANNELS> squeeze;
#endif
};
extern __shared__ __align__(128) char shared_bytes[];
static_assert(sizeof(Shared) <= SHARED_BYTES);

// Where a block is. For copies, neighbouring threads take the groups of one pixel.
struct Block {
  const Params &p;
  Shared &shared = *(Shared *)shared_bytes;
  int channel_block = BLOCK_INDEX % CHANNEL_BLOCKS, image = BLOCK_INDEX / CHANNEL_BLOCKS / PARTS;
  int group = threadIdx.x % GROUPS, channel = channel_block * BLOCK_CHANNELS + 16 * group;

  // visit(y, x) for this thread's pixels of so many.
  template <int DOWN, int ACROSS, class Visit> INLINE void each_pixel(Visit visit) const {
    constexpr int STEP = THREADS / GROUPS;
    UNROLLED (int first = 0; first < DOWN * ACROSS; first += STEP) {
      const u32 pixel = first + threadIdx.x / GROUPS;
      if (first + STEP <= DOWN * ACROSS || pixel < DOWN * ACROSS) visit(pixel / ACROSS, pixel % ACROSS);
    }
  }

  INLINE void fetch_patch(int2 corner) const {
    const u32 padding = u8(ZERO_POINT) * 0x01010101u;
    const int top = corner.y * STRIDE_Y - BEFORE_Y, left = corner.x * STRIDE_X - BEFORE_X;
    if (CHANNELS % BLOCK_CHANNELS == 0 || channel < CHANNELS)
      each_pixel<PATCH_Y, PATCH_X>([&](u32 y, u32 x) {
        uint4 &to = shared.patch[group][y * PITCH + position_in_row(x)];
        if (top + y < IN_Y && left + x < IN_X)
          copy_async(&to, input_at(p, image, top + y, left + x) + channel);
        else
          to = {padding, padding, padding, padding};
      });
    commit_copies();
  }

  INLINE void store_results(int2 corner) const {
#if GATHERS_STORES
    if (CHANNELS % BLOCK_CHANNELS == 0 || channel < CHANNELS)
      each_pixel<HEIGHT, WIDTH>([&](u32 y, u32 x) {
        if ((OUT_Y % HEIGHT == 0 || corner.y + y < OUT_Y) && (OUT_X % WIDTH == 0 || corner.x + x < OUT_X))
          *(uint4 *)(output_at(p, image, corner.y + y, corner.x + x) + channel) = shared.results[group][y * WIDTH + x];
      });
#endif
  }
};

// A thread gets four channels of one column of each tile: two from each half of the weights.
struct Filter {
  const Params &p;
  const Block &block;
  int lane = threadIdx.x % 32, group = threadIdx.x / 32 % GROUPS, team = threadIdx.x / 32 / GROUPS;
  int channel = block.channel_block * BLOCK_CHANNELS + 16 * group + lane % 4 * 4;
  bool works = CHANNELS % BLOCK_CHANNELS == 0 || channel < CHANNELS;
  u32 weights[WINDOW_Y][2][WINDOW_X];
  i32 offsets[4] = {};  // what cancels the zero point
  Epilogue::Fixed fixed;
  Vec<float, 4> total = {};

  INLINE void load_constants() {
    const u32 first_byte = works && lane / 8 == lane % 4 ? 0xffu << lane / 4 % 2 * 8 : 0;
    UNROLLED (int tap = 0; tap < WINDOW_Y * WINDOW_X; tap++) {
      const u32 four = read_constant(WEIGHTS + tap * (CHANNELS / 4) + (works ? channel / 4 : 0));
      UNROLLED (int half = 0; half < 2; half++)
        weights[tap / WINDOW_X][half][tap % WINDOW_X] = four & first_byte << 16 * half;
      UNROLLED (int v = 0; v < 4; v++) offsets[v] = __dp4a((i32)four, 1 << 8 * v, offsets[v]);
    }
    UNROLLED (int v = 0; v < 4; v++) offsets[v] *= -(i32)ZERO_POINT;
    fixed = Epilogue::fixed(p, works ? channel : 0);
  }

  // Within the region, of the first or the second of the warp's tiles.
  INLINE int2 tile_corner(int which) const {
    const u32 tile = 2 * team + which;
    return {int(tile % REGION_X * 8), int(tile / REGION_X * TILE_Y)};
  }

  INLINE void finish_row(int2 corner, int row, const i32 (&sums)[2][4]) {
    UNROLLED (int which = 0; which < 2; which++) {
      const int down = tile_corner(which).y + row, across = tile_corner(which).x + lane / 4;
      const int y = corner.y + down, x = corner.x + across;
      if (!works || (OUT_Y % HEIGHT && y >= OUT_Y) || (OUT_X % WIDTH && x >= OUT_X)) continue;
      const Vec<i32, 4> result = {sums[0][2 * which], sums[0][2 * which + 1], sums[1][2 * which],
                                  sums[1][2 * which + 1]};
      const auto loaded = Epilogue::load(p, block.image, y, x, channel);
      const auto stored = Epilogue::finish(p, block.image, y, x, channel, fixed, loaded, result);
#if GATHERS_STORES
      ((u32 *)&block.shared.results[group][down * WIDTH + across])[lane % 4] = stored.words[0];
#endif
#if HIDDEN
      // It has the epilogue's terms, so the compiler computes them once.
      const auto value = Squeezed::finish(p, block.image, y, x, channel, bit_cast<Squeezed::Fixed>(fixed),
                                          bit_cast<Squeezed::Loaded>(loaded), result);
      UNROLLED (int v = 0; v < 4; v++) total[v] += value[v];
#endif
    }
  }

  // Each row of the input is read once, and added to all the rows of results that it reaches.
  INLINE void apply(int2 corner) {
    constexpr int PAIRS = WINDOW_X / 2, LAST = WINDOW_X - 1;
    const int2 tile = tile_corner(lane / 8 % 2);
    const u32 start = shared_address(&block.shared.patch[group][tile.y * STRIDE_Y * PITCH + tile.x + lane % 8]);
    i32 sums[TILE_Y][2][4];
    UNROLLED (int i = 0; i < 8 * TILE_Y; i++) sums[i / 8][i / 4 % 2][i % 4] = offsets[i / 4 % 2 * 2 + i % 2];
    UNROLLED (int row = 0; row < SPAN_Y; row++) {
      u32 pairs[PAIRS ? PAIRS : 1][4], single[2];
      UNROLLED (int i = 0; i < PAIRS; i++) {
        const u32 x = lane < 16 ? position_in_row(2 * i * DILATION_X) : position_in_row((2 * i + 1) * DILATION_X);
        load_matrices(pairs[i], start + 16 * (row * PITCH + x));
      }
      if (WINDOW_X % 2) load_matrices(single, start + 16 * (row * PITCH + position_in_row(LAST * DILATION_X)));
      UNROLLED (int out = 0; out < TILE_Y; out++) {
        const int tap = tap_between(out, row, WINDOW_Y, STRIDE_Y, DILATION_Y);
        UNROLLED (int half = 0; half < 2 && tap >= 0; half++) {
          const auto &taps = weights[tap][half];
          UNROLLED (int i = 0; i < PAIRS; i++) mma<Element>(sums[out][half], pairs[i], taps[2 * i], taps[2 * i + 1]);
          if (WINDOW_X % 2) mma<Element>(sums[out][half], single, taps[LAST]);
        }
        if (tap == WINDOW_Y - 1) finish_row(corner, out, sums[out]);
      }
    }
  }
};

INLINE int2 region_corner(const Params &p, u32 region) {
  const u32 across = max((OUT_X + WIDTH - 1) / WIDTH, 1);
  return {int(region % across * WIDTH), int(region / across * HEIGHT)};
}

KERNEL(THREADS, BLOCKS_PER_SM) {
  let_next_kernel_start();
  const Block block = {p};
#if HIDDEN
  block.shared.squeeze.fetch(p, block.channel_block);
#endif
  Filter filter = {p, block};
  filter.load_constants();
  const u32 first = BLOCK_INDEX / CHANNEL_BLOCKS % PARTS * ROUNDS;
  int2 corner = region_corner(p, first);
  await_previous_kernel();

  // An empty image has a block too, for its mean.
  bool goes_on = OUT_X > 0 && OUT_Y > 0;
  if (goes_on) block.fetch_patch(corner);
  ROLLED (int round = 1; goes_on; round++) {
    await_copies<0>();
    __syncthreads();
    filter.apply(corner);
    const int2 next = region_corner(p, first + round);
    goes_on = ROUNDS > 1 && round < ROUNDS && next.y < OUT_Y;
    if (GATHERS_STORES || goes_on) __syncthreads();
    if (goes_on) block.fetch_patch(next);
    block.store_results(corner);
    corner = next;
  }
#if HIDDEN
  UNROLLED (int i = 0; i < 12; i++) filter.total[i % 4] += shuffle_xor(filter.total[i % 4], 4 << i / 4);
  if (filter.lane < 4)
    store_lanes<4>(&block.shared.squeeze.sums[filter.team][16 * filter.group + 4 * filter.lane], filter.total);
  block.shared.squeeze.finish(p, block.image, block.channel_block);
#endif
}
