// The input of depthwise.cuh, where a pointwise convolution makes it from DEPTH channels, as in an inverted residual.
//
// Each round takes a region of REGION_Y by REGION_X tiles. Tensor cores first compute the block's 32 channels of the
// patch under it, into shared memory, so the widest tensor of the network is never stored.
#pragma once
#include "mma.cuh"

constexpr int PATCH_Y = (REGION_Y - 1) * TILE_Y * STRIDE_Y + SPAN_Y;
constexpr int PATCH_X = (REGION_X - 1) * TILE_X * STRIDE_X + SPAN_X;
constexpr int PIXELS = PATCH_Y * PATCH_X, PIXEL_BYTES = 64, STEPS = (DEPTH + 15) / 16;
// Each warp takes every so many pieces of 32 pixels, and loads a batch of them at once.
constexpr int WARPS = THREADS / 32, PIECES = ((PIXELS + 31) / 32 + WARPS - 1) / WARPS;
constexpr int BATCH = STEPS > 3 ? 1 : 6 / STEPS;

struct Source {
  struct Shared {
    uint4 weights[STEPS][2][32];
    char patch[PATCH_Y * PATCH_PITCH];
  };
  static INLINE Shared &shared() {
    __shared__ Shared memory;
    return memory;
  }

  int lane = threadIdx.x % 32;
  int column;  // threads past the last eight channels compute those again, and nothing reads their results
  Expansion::Fixed fixed;

  INLINE Source(const Params &p, int channel_block) : column(min(channel_block * 32 + lane % 4 * 8, CHANNELS - 8)) {
    copy_together<STEPS * 64>(shared().weights, EXPANSION_WEIGHTS + channel_block * STEPS * 64);
    commit_copies();
    fixed = Expansion::fixed(p, column);
  }

  INLINE u32 pixel_of(int piece, int r) const { return (piece * WARPS + threadIdx.x / 32) * 32 + r * 8 + lane / 4; }

  // Pixels of the padding are computed as the image's first one, which takes no branches, and then zeroed.
  struct Piece {
    Index rows[4];
    bool inside[4];
    uint2 units[4][STEPS];
  };

  INLINE Piece read(const Params &p, int image, int top, int left, int piece) const {
    Piece read;
    UNROLLED (int r = 0; r < 4; r++) {
      const u32 pixel = pixel_of(piece, r), y = top + pixel / PATCH_X, x = left + pixel % PATCH_X;
      read.inside[r] = y < IN_Y && x < IN_X;
      read.rows[r] = image * IN_Y * IN_X + (read.inside[r] ? y * IN_X + x : 0);
      __builtin_assume(read.rows[r] >= 0);
      const uint2 *units = (const uint2 *)narrow_at(p, read.rows[r]) + lane % 4;
      UNROLLED (int step = 0; step < STEPS; step++)
        read.units[r][step] = 16 * step + lane % 4 * 4 < DEPTH && IN_Y * IN_X > 0 ? units[4 * step] : uint2{};
    }
    return read;
  }

  template <class Watch> INLINE void expand(const Params &p, const Piece &from, int piece, Watch &&watch) {
    if (piece == PIECES - 1 && pixel_of(piece, 0) - lane / 4 >= PIXELS) return;
    float sums[2][4][4] = {};
    UNROLLED (int step = 0; step < STEPS; step++) {
      u32 a[2][4];
      UNROLLED (int band = 0; band < 2; band++)
        interleave_rows(a[band], from.units[2 * band][step], from.units[2 * band + 1][step]);
      UNROLLED (int pair = 0; pair < 2; pair++) {
        const uint4 b = shared().weights[step][pair][lane];
        UNROLLED (int band = 0; band < 2; band++) {
          mma<Element>(sums[band][2 * pair], a[band], b.x, b.y);
          mma<Element>(sums[band][2 * pair + 1], a[band], b.z, b.w);
        }
      }
    }
    Expansion::Loaded loaded[4];
    UNROLLED (int r = 0; r < 4; r++) loaded[r] = Expansion::load(p, from.rows[r], column);
    Vec<Element, 8> results[4];
    UNROLLED (int r = 0; r < 4; r++) {
      Vec<float, 8> sum;
      UNROLLED (int c = 0; c < 8; c++) sum[c] = sums[r / 2][c / 2][r % 2 * 2 + c % 2];
      const auto stored = Expansion::finish(p, from.rows[r], column, fixed, loaded[r], sum, watch);
      results[r] = from.inside[r] ? stored : Vec<Element, 8>{};
    }
    if (!watch.STORES) return;
    UNROLLED (int r = 0; r < 4; r++) {
      const u32 pixel = pixel_of(piece, r);
      char *to = shared().patch + pixel * PIXEL_BYTES + pixel / PATCH_X * (PATCH_PITCH - PATCH_X * PIXEL_BYTES);
      if (piece < PIECES - 1 || pixel < PIXELS) store_lanes<8>((Element *)to + lane % 4 * 8, results[r]);
    }
  }

  INLINE void filter(const Params &p, Filter &filter, int image, u32 region, int channel, bool works) {
    const u32 across = (OUT_X + REGION_X * TILE_X - 1) / (REGION_X * TILE_X);
    const int first_y = region / across * (REGION_Y * TILE_Y), first_x = region % across * (REGION_X * TILE_X);
    if (first_y >= OUT_Y) return;
    const int top = first_y * STRIDE_Y - BEFORE_Y, left = first_x * STRIDE_X - BEFORE_X;
    Suspicion suspicion;
    UNROLLED (int first = 0; first < PIECES; first += BATCH) {
      Piece pieces[BATCH];
      UNROLLED (int i = 0; i < BATCH && first + i < PIECES; i++) pieces[i] = read(p, image, top, left, first + i);
      if (!first) await_copies<0>(), __syncthreads();
      UNROLLED (int i = 0; i < BATCH && first + i < PIECES; i++) expand(p, pieces[i], first + i, suspicion);
    }
    if (__any_sync(~0u, suspicion.is_raised()))
      ROLLED (int piece = 0; piece < PIECES; piece++) expand(p, read(p, image, top, left, piece), piece, Inspection());
    __syncthreads();

    // Neighbouring tiles lie one above the other, which PATCH_PITCH puts in different banks.
    const int y = threadIdx.x / ACROSS % REGION_Y * TILE_Y, x = threadIdx.x / ACROSS / REGION_Y * TILE_X;
    const char *corner = shared().patch + y * STRIDE_Y * PATCH_PITCH + x * STRIDE_X * PIXEL_BYTES;
    if (!works || first_y + y >= OUT_Y || first_x + x >= OUT_X) return;
    filter.apply(p, image, first_y + y, first_x + x, channel, [&](int row, int i) {
      return load_lanes<V>((const Element *)(corner + row * PATCH_PITCH + i * PIXEL_BYTES) + threadIdx.x % ACROSS * V);
    });
  }
};
