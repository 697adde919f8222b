// The patches of byte_depthwise.cuh, where a pointwise convolution makes them from DEPTH channels, as in an inverted
// residual. So the widest tensor of the network is never stored.
//
// The narrow pixels that are under a patch and inside the image are copied side by side, in rows of NARROW_X, each with
// its place in the patch. So the padding takes no work, and the products no coordinates. A warp makes the group that it
// will filter, and its team takes every so many pieces of 32 pixels.
#pragma once

struct Expander {
  static constexpr int STEPS = (CHUNKS + 1) / 2, NOWHERE = PATCH_Y * PITCH;
  const Params &p;
  Shared &shared;
  const Seat &seat;

  // The part of a region's patch that is inside the image: where it starts in both, and its size.
  struct Overlap {
    int y, x, down, across, rows, columns;

    INLINE Overlap(const Params &p, const Region &region) {
      const int top = region.y * STRIDE_Y - BEFORE_Y, left = region.x * STRIDE_X - BEFORE_X;
      y = max(top, 0), down = y - top, rows = max(min(top + PATCH_Y, IN_Y) - y, 0);
      x = max(left, 0), across = x - left, columns = max(min(left + PATCH_X, IN_X) - x, 0);
    }
  };

  INLINE void fetch(const Region &region) const {
    const Overlap inside(p, region);
    const i64 pitch = narrow_at(p, 0, 1, 0) - narrow_at(p, 0, 0, 0);
    const int chunk = threadIdx.x % CHUNKS;
    each_column<NARROW_X, CHUNKS>([&](int x, int y, int step) {
      const int rows = x < inside.columns ? inside.rows - y : 0;
      const Narrow *from = narrow_at(p, region.image, inside.y + y, inside.x + x) + 16 * chunk;
      UNROLLED (int row = 0; row < NARROW_Y; row += step)
        if (row < rows) copy_async(&shared.narrow[chunk][(y + row) * NARROW_X + x], from + row * pitch);
    });
    commit_copies();
    ROLLED (u32 i = threadIdx.x; i < NARROW_PIXELS; i += THREADS) {
      const int y = i / NARROW_X, x = i % NARROW_X;
      const bool exists = y < inside.rows && x < inside.columns;
      shared.places[i] = 16 * (exists ? (y + inside.down) * PITCH + position_in_row(x + inside.across) : NOWHERE);
    }
  }

  INLINE void pad(const Region &region) const {
    const Overlap inside(p, region);
    const uint4 padding = {zero_points(p), zero_points(p), zero_points(p), zero_points(p)};
    uint4 *const plane = shared.patch[seat.group];
    ROLLED (int i = seat.team; i < PATCH_Y - inside.rows; i += TEAMS) {
      uint4 *row = plane + (i < inside.down ? i : i + inside.rows) * PITCH + seat.lane;
      UNROLLED (int x = 0; x < PITCH; x += 32)
        if (x + seat.lane < PITCH) row[x] = padding;
    }
    ROLLED (int i = seat.team; i < PATCH_X - inside.columns; i += TEAMS) {
      uint4 *column = plane + position_in_row(i < inside.across ? i : i + inside.columns) + seat.lane * PITCH;
      UNROLLED (int y = 0; y < PATCH_Y; y += 32)
        if (y + seat.lane < PATCH_Y) column[y * PITCH] = padding;
    }
  }

  // They are read again for each region, since the filter needs their registers.
  struct Constants {
    uint4 weights[STEPS];  // two words for each half of the group
    Expansion::Fixed fixed;
  };

  INLINE Constants load_constants(const Region &region) const {
    Constants loaded;
    const int channel = min(seat.channel, CHANNELS - 4) + region.opaque_zero(), group = channel / 16;
    UNROLLED (int step = 0; step < STEPS; step++)
      loaded.weights[step] = read_constant(EXPANSION_WEIGHTS + (group * STEPS + step) * 32 + seat.lane);
    loaded.fixed = Expansion::fixed(p, channel);
    return loaded;
  }

  // Of 16 pixels. `address` is where this lane's row of the first two chunks is.
  static INLINE Sums multiply(const Constants &constants, u32 address) {
    Sums sums = {};
    UNROLLED (int step = 0; step < STEPS; step++, address += 2 * sizeof shared.narrow[0]) {
      const uint4 b = constants.weights[step];
      if (2 * step + 1 < CHUNKS) {
        u32 a[4];
        load_matrices(a, address);
        mma<Narrow>(sums.halves[0], a, b.x, b.y), mma<Narrow>(sums.halves[1], a, b.z, b.w);
      } else {
        u32 a[2];
        load_matrices(a, address);
        mma<Narrow>(sums.halves[0], a, b.x), mma<Narrow>(sums.halves[1], a, b.z);
      }
    }
    return sums;
  }

  INLINE void expand(const Region &region, const Constants &constants) const {
    const int pixels = Overlap(p, region).rows * NARROW_X, lane = seat.lane;
    const u32 own = shared_address(&shared.narrow[CHUNKS > 1 ? lane / 16 : 0][lane % 16]);
    char *const plane = (char *)shared.patch[seat.group] + lane % 4 * 4;
    ROLLED (int first = 32 * seat.team; first < pixels; first += 32 * TEAMS) {
      const Sums sums[2] = {multiply(constants, own + 16 * first), multiply(constants, own + 16 * (first + 16))};
      u32 places[4];
      UNROLLED (int r = 0; r < 4; r++) places[r] = shared.places[first + 8 * r + lane / 4];
      UNROLLED (int r = 0; r < 4; r++)
        *(u32 *)(plane + places[r]) =
            Expansion::finish(p, seat.channel, constants.fixed, {}, sums[r / 2].of_pixel(r % 2)).words[0];
    }
  }
};
