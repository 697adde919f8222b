// The sequel that measures an image for the GroupNorm or InstanceNorm after it, so that the norm is left with one pass.
//
// It sums the stored elements and their squares, for each UNIT of neighbouring channels. A block keeps to one tile of
// columns, and meets the images in order. So each warp can add its tiles up in shared memory, and a warpgroup writes
// one part for each image.
#pragma once

struct Ending : PlainEnding<SPARE_REGISTERS - 16 / UNIT - 4> {
  static constexpr int OWN = 16 / UNIT;                   // a thread's sums in one strip
  static constexpr int TOTALS = 2 * TILE_COLUMNS / UNIT;  // a warp's
  int images_done = 0;

  static INLINE float *totals_of(int warp) { return (float *)(shared + Memory::ROOM_AT) + warp * TOTALS; }

  INLINE Ending() {
    for (int i = threadIdx.x % 32; i < TOTALS; i += 32) totals_of(threadIdx.x / 32)[i] = 0;
    __syncwarp();
  }

  // Eight lanes have the same columns. At each step, a lane gives away half of its sums, and adds to the other half.
  template <int COUNT, int MASK> static INLINE void add_across_rows(float (&sums)[OWN], float *totals) {
    const bool upper = threadIdx.x & MASK;
    if constexpr (MASK < 4) {
      UNROLLED (int i = 0; i < COUNT; i++)
        if (totals) totals[i] += sums[i];
    } else if constexpr (COUNT == 1) {
      sums[0] += shuffle_xor(sums[0], MASK);
      add_across_rows<1, MASK / 2>(sums, upper ? nullptr : totals);
    } else {
      UNROLLED (int i = 0; i < COUNT / 2; i++) {
        const float low = sums[i], high = sums[i + COUNT / 2];
        sums[i] = (upper ? high : low) + shuffle_xor(upper ? low : high, MASK);
      }
      add_across_rows<COUNT / 2, MASK / 2>(sums, totals + upper * (COUNT / 2));
    }
  }

  // Writes the parts of the images before the one that comes `turn`th.
  INLINE void advance_to(const Params &p, const Seat &seat, int turn) {
    const Share share;
    const int first_unit = share.first_tile % COLUMN_TILES * (TILE_COLUMNS / UNIT);
    const int part = (share.first_tile / COLUMN_TILES * PAIR + share.rank) * CONSUMERS + seat.group;
    ROLLED (; images_done < turn; images_done++) {
      const i64 image = in_direction(images_done, IMAGES, BACKWARD);
      sync_warpgroups(CONSUMERS + seat.group, 1);
      for (int unit = threadIdx.x % 128; unit < TILE_COLUMNS / UNIT; unit += 128) {
        float2 total = {};
        UNROLLED (int warp = 0; warp < 4; warp++) {
          float2 &own = ((float2 *)totals_of(4 * seat.group + warp))[unit];
          total = {total.x + own.x, total.y + own.y};
          own = {};
        }
        if (first_unit + unit < COLUMNS / UNIT)
          SUMS[(image * (COLUMNS / UNIT) + first_unit + unit) * PARTS + part] = total;
      }
      sync_warpgroups(CONSUMERS + seat.group, 1);
    }
  }

  INLINE void finish(const Params &p, const Place &place, Sums &sums) {
    // One of a pair may be past the last image.
    const int image = min(FEED == PATCH ? (u32)place.tile.image / OUT_Z : (u32)place.tile.row / PIXELS, IMAGES - 1);
    advance_to(p, place, in_direction(image, IMAGES, BACKWARD));
    float own[OWN];
    const auto add_strip = [&](int strip) {
      add_across_rows<OWN, 16>(own, totals_of(threadIdx.x / 32) + (4 * strip + place.lane % 4) * OWN);
    };
    strips.finish(
        p, place.rows, place.column, sums.reader(),
        [&](int, int, int, const auto &stored) {
          UNROLLED (int c = 0; c < 8; c++) {
            const float x = widen(stored[c]);
            own[c / UNIT * 2] += x;
            own[c / UNIT * 2 + 1] += x * x;
          }
        },
        [&](int strip) {
          if (strip) add_strip(strip - 1);
          UNROLLED (int i = 0; i < OWN; i++) own[i] = 0;
        });
    add_strip(STRIPS - 1);
  }

  INLINE void close(const Params &p, const Seat &seat) {
    await_previous_kernel();
    advance_to(p, seat, IMAGES);
  }
};
