// A pointwise convolution of 8-bit integers whose time goes to memory and to its expressions, and not to products.
//
// A warp reads the whole depth of BANDS of 16 pixels straight into registers, and then goes through the block's STRIPS
// of 32 columns, whose weights stay in shared memory. With MAPS, it computes those codes from the map before it, as
// the gate of a squeeze-excite is.
#include "mma.cuh"
#include "strip.cuh"

constexpr int STEPS = (DEPTH + 31) / 32, HEIGHT = 2 * BANDS, WARPS = THREADS / 32;
constexpr int ALL_STRIPS = (COLUMNS + 31) / 32, COLUMN_BLOCKS = (ALL_STRIPS + STRIPS - 1) / STRIPS;

struct Pixels {
  Index rows[HEIGHT];  // -1 past the last
  u32 factors[BANDS][STEPS][4];

  // Past the last row or channel it reads that one again, which takes no branch. The weights there are 0.
  INLINE Pixels(const Params &p, int first_row) {
    const int lane = threadIdx.x % 32;
    uint2 units[HEIGHT][STEPS];
    UNROLLED (int r = 0; r < HEIGHT; r++) {
      const int row = first_row + 8 * r + lane / 4, read = min(row, ROWS - 1);
      rows[r] = row < ROWS ? row : -1;
      UNROLLED (int step = 0; step < STEPS; step++) {
        const int channel =
            32 * step + (32 * step + 32 <= DEPTH ? lane % 4 * 8 : min(lane % 4 * 8, (DEPTH - 1) % 32 / 8 * 8));
#if MAPS
        units[r][step] = bit_cast<uint2>(Codes::run(p, read, channel));
#else
        units[r][step] = *(const uint2 *)(codes_at(p, read) + channel);
#endif
      }
    }
    UNROLLED (int band = 0; band < BANDS; band++)
      UNROLLED (int step = 0; step < STEPS; step++) {
        const uint2 upper = units[2 * band][step], lower = units[2 * band + 1][step];
        u32(&a)[4] = factors[band][step];
        if (MAPS)  // computed words can be put anywhere
          a[0] = upper.x, a[1] = lower.x, a[2] = upper.y, a[3] = lower.y;
        else
          interleave_rows(a, upper, lower);
      }
  }
};

extern __shared__ __align__(16) char shared_bytes[];

KERNEL(THREADS, BLOCKS_PER_SM) {
  let_next_kernel_start();
  auto &weights = *(uint4(*)[STRIPS][STEPS][2][32])shared_bytes;
  const int first_strip = BLOCK_INDEX % COLUMN_BLOCKS * STRIPS, strips = min(ALL_STRIPS - first_strip, STRIPS);
  for (int i = threadIdx.x; i < strips * STEPS * 64; i += THREADS)
    copy_async(&weights[0][0][0][0] + i, WEIGHTS + first_strip * STEPS * 64 + i);
  commit_copies();
  await_copies<0>();
  __syncthreads();
  await_previous_kernel();

  const int lane = threadIdx.x % 32, first_tile = BLOCK_INDEX / COLUMN_BLOCKS * ROUNDS * WARPS + threadIdx.x / 32;
  ROLLED (int round = 0; round < ROUNDS; round++) {
    const int first_row = (first_tile + round * WARPS) * 16 * BANDS;
    if (first_row >= ROWS) return;
    const Pixels pixels(p, first_row);
    ROLLED (int strip = 0; strip < strips; strip++) {
      const int column = (first_strip + strip) * 32 + lane % 4 * 8;
      Strips<Epilogue, HEIGHT, 1, 1 << 10, Adjacent<8, COLUMNS, 32>> ending;
      ending.load_constants(p, column);
      ending.load(p, pixels.rows, column);
      i32 sums[BANDS][4][4] = {};
      UNROLLED (int step = 0; step < STEPS; step++)
        UNROLLED (int pair = 0; pair < 2; pair++) {
          const uint4 b = weights[strip][step][pair][lane];
          UNROLLED (int band = 0; band < BANDS; band++) {
            mma<Element>(sums[band][2 * pair], pixels.factors[band][step], b.x, b.y);
            mma<Element>(sums[band][2 * pair + 1], pixels.factors[band][step], b.z, b.w);
          }
        }
      ending.finish(p, pixels.rows, column, [&](int, int r, int c) { return sums[r / 2][c / 2][r % 2 * 2 + c % 2]; });
    }
  }
}
