// A convolution of up to four channels and the max-pool after it, both of stride 2, on Hopper.
//
// A warpgroup walks down a band of the image, and keeps the input's last few rows in a ring, at 8 bytes a pixel. Pairs
// of pixels go to two planes in turn, so that the windows of neighbouring pooled results start 16 bytes apart. That
// is a matrix to the tensor cores as it lies, with no im2col copy. Each of its rows gives the first two of the results
// that a pool's window covers, in two PHASES. The third is the next row's first, so groups of 8 rows overlap by one.
#include "sm90.cuh"
#include "stem_common.cuh"
#if MENDS
#include "mend.cuh"
#endif

constexpr int GROUP_WIDTH = 7, PHASES = 2, STRIPS = TILE_COLUMNS / 32, STEP_BYTES = TILE_COLUMNS * 32;
static_assert(BAND_WIDTH == 8 * GROUP_WIDTH && THREADS == 128);

// The ring is not last, since memcheck takes overlapping groups for separate ones, and would see them overrun it.
struct Shared {
  uint2 ring[RING_ROWS][2][PLANE_BYTES / 8];
  uint4 weights[2 * WINDOW_Y * STEP_BYTES / 16];
};
extern __shared__ __align__(128) char shared_bytes[];

// COUNT rows of the input on their way through registers.
template <int COUNT> struct InputRows {
  static constexpr int PIXELS = 2 * PLANE_BYTES / 8;
  Vec<float, UNIT> units[COUNT][2];

  INLINE void read(const Params &p, int image, int y, int x) {
    UNROLLED (int i = 0; i < 2 * COUNT; i++) {
      const int pixel = i % 2 * THREADS + threadIdx.x;
      units[i / 2][i % 2] = read_unit(p, image, pixel < PIXELS ? y + i / 2 : -1, x + pixel, 0);
    }
  }

  INLINE void write(const Params &p, Shared &shared, int y) const {
    check_units(p, bit_cast<Vec<float, 2 * COUNT * UNIT>>(units));
    UNROLLED (int i = 0; i < 2 * COUNT; i++) {
      const u32 pixel = i % 2 * THREADS + threadIdx.x;
      if (pixel < PIXELS)
        shared.ring[(u32)(y + i / 2) % RING_ROWS][pixel / 2 % 2][pixel / 4 * 2 + pixel % 2] =
            bit_cast<uint2>(narrow_all<Element>(units[i / 2][i % 2]));
    }
    publish_shared();
  }
};

// A thread's share of one line of results: eight channels of each strip, at two places.
struct Line {
  Vec<Element, 8> lanes[2][STRIPS];

  INLINE Line() {
    UNROLLED (int i = 0; i < 2 * STRIPS; i++) lanes[i % 2][i / 2] = narrow_all<Element>(splat<8>(-INFINITE));
  }
  INLINE void raise_to(const Line &other) {
    UNROLLED (int i = 0; i < 2 * STRIPS; i++)
      lanes[i % 2][i / 2] = higher_lanes(lanes[i % 2][i / 2], other.lanes[i % 2][i / 2]);
  }
  // What the thread one pooled result to the right has.
  INLINE Line next_place() const {
    Line next;
    UNROLLED (int i = 0; i < 8 * STRIPS; i++)
      next.lanes[i / 4 % 2][i / 8].words[i % 4] = __shfl_down_sync(~0u, lanes[i / 4 % 2][i / 8].words[i % 4], 4);
    return next;
  }
};

struct Walker {
  const Params &p;
  Shared &shared;
  Strips<Epilogue, 2, STRIPS> strips;
  int image, first_x;  // of the band, among the pooled results
  int column = threadIdx.x % 4 * 8;
  float sums[PHASES][TILE_COLUMNS / 2];

  INLINE int pooled_x(int place) const {
    return first_x + (threadIdx.x / 32 * 2 + place) * GROUP_WIDTH + threadIdx.x % 32 / 4;
  }

  INLINE void multiply(int input_y) {
    const u64 b = describe_blocks(shared_address(shared.weights), 128, 256);
    begin_products();
    UNROLLED (int y = 0; y < WINDOW_Y; y++) {
      const u64 a = describe_blocks(shared_address(shared.ring[(u32)(input_y + y) % RING_ROWS]), 16, GROUP_WIDTH * 16);
      UNROLLED (int step = 0; step < 2; step++)
        UNROLLED (int phase = 0; phase < PHASES; phase++)
          wgmma(sums[phase], a + (phase + step) % 2 * (PLANE_BYTES / 16) + (phase + step) / 2,
                b + (2 * y + step) * (STEP_BYTES / 16), y || step);
    }
    commit_products();
    await_products<0>();
    UNROLLED (int i = 0; i < TILE_COLUMNS; i++) pin(sums[i % PHASES][i / PHASES]);
  }

  INLINE Index pixel_at(int y, int phase, int place) const {
    const int x = 2 * pooled_x(place) - POOL_BEFORE_X + phase;
    return (u32)y < OUT_Y && (u32)x < OUT_X ? (image * OUT_Y + y) * OUT_X + x : -1;
  }

  INLINE float &sum_at(int phase, int place, int strip, int c) {
    return sums[phase][strip * 16 + c / 2 * 4 + place * 2 + c % 2];
  }

  INLINE void mend_line(int y) {
#if MENDS
    mend<2 * PHASES, 8 * STRIPS>(
        p, [&](int r, int c) -> float & { return sum_at(r / 2, r % 2, c / 8, c % 8); },
        [&](int r, int c) {
          return ResultPlace{pixel_at(y, r / 2, r % 2), column + c / 8 * 32 + c % 8};
        });
#endif
  }

  INLINE Line finish_phase(int y, int phase) {
    const Index rows[] = {pixel_at(y, phase, 0), pixel_at(y, phase, 1)};
    Line results;
    strips.load(p, rows, column);
    strips.finish(
        p, rows, column, [&](int s, int r, int c) { return sum_at(phase, r, s, c); },
        [&](int s, int r, int, const auto &values) { results.lanes[r][s] = narrow_all<Element>(values); });
    return results;
  }

  INLINE void store(const Line &pooled, int y) const {
    UNROLLED (int i = 0; i < 2 * STRIPS; i++) {
      const int x = pooled_x(i % 2), filter = i / 2 * 32 + column;
      if (threadIdx.x % 32 < 4 * GROUP_WIDTH && x < POOL_OUT_X && filter < COLUMNS)
        Pooled::run(p, (image * POOL_OUT_Y + y) * POOL_OUT_X + x, filter, widen_all(pooled.lanes[i % 2][i / 2]));
    }
  }

  INLINE void walk(int first_line, int lines) {
    const int top = 2 * first_line - POOL_BEFORE_Y, input_x = 2 * (2 * first_x - POOL_BEFORE_X) - BEFORE_X;
    InputRows<WINDOW_Y> first_rows;
    first_rows.read(p, image, 2 * top - BEFORE_Y, input_x);
    __syncthreads();
    first_rows.write(p, shared, 2 * top - BEFORE_Y);
    Line highest;
    ROLLED (int i = 0; i < 2 * (lines - 1) + POOL_WINDOW_Y; i++) {
      const int input_y = 2 * (top + i) - BEFORE_Y;
      InputRows<2> next_rows;
      next_rows.read(p, image, input_y + WINDOW_Y, input_x);
      __syncthreads();
      multiply(input_y);
      mend_line(top + i);
      Line across = finish_phase(top + i, 0);
      if (POOL_WINDOW_X > 2) across.raise_to(across.next_place());
      across.raise_to(finish_phase(top + i, 1));
      highest.raise_to(across);
      next_rows.write(p, shared, input_y + WINDOW_Y);
      const int rows_before = i + 1 - POOL_WINDOW_Y;
      if (rows_before < 0 || rows_before % 2) continue;
      store(highest, first_line + rows_before / 2);
      highest = POOL_WINDOW_Y > 2 ? across : Line();
    }
  }
};

KERNEL(THREADS, BLOCKS_PER_SM) {
  let_next_kernel_start();
  Walker walker = {p, *(Shared *)shared_bytes};
  copy_together<sizeof(Shared::weights) / 16>(walker.shared.weights, WEIGHTS);
  commit_copies();
  walker.strips.load_constants(p, walker.column);
  await_previous_kernel();
  await_copies<0>();

  const u32 bands = (POOL_OUT_X + BAND_WIDTH - 1) / BAND_WIDTH;
  const u32 end = (u64)LINES * (BLOCK_INDEX + 1) / gridDim.x;
  for (u32 line = (u64)LINES * BLOCK_INDEX / gridDim.x; line < end;) {
    const u32 y = line % POOL_OUT_Y, band = line / POOL_OUT_Y, count = min(end - line, (u32)POOL_OUT_Y - y);
    walker.image = band / bands;
    walker.first_x = band % bands * BAND_WIDTH;
    walker.walk(y, count);
    line += count;
  }
}
