// The sequel that keeps the highest of each two by two pixels. In a patch's tile, a thread has two pixels that lie one
// above the other, and the thread four lanes away has the two beside them.
#pragma once

struct Ending : PlainEnding<SPARE_REGISTERS - 8 * BANDS> {
  typedef Vec<Between, 8> Lanes;

  INLINE void pool(const Params &p, const Place &place, int strip, const Lanes (&results)[2 * BANDS]) const {
    UNROLLED (int band = 0; band < BANDS; band++) {
      const Lanes own = higher_lanes(results[2 * band], results[2 * band + 1]);
      Lanes beside;
      UNROLLED (int i = 0; i < 4; i++) beside.words[i] = shuffle_xor(own.words[i], 4);
      const int y = (place.tile.y + place.first_row / 8 + band * 8) / 2 + place.warp,
                x = (place.tile.x + place.lane / 4) / 2;
      const int column = place.column + 32 * strip;
      if (place.lane / 4 % 2 == strip % 2 && y < POOL_OUT_Y && x < POOL_OUT_X && column < COLUMNS)
        Pooled::run(p, (place.tile.image * POOL_OUT_Y + y) * POOL_OUT_X + x, column,
                    widen_all(higher_lanes(own, beside)));
    }
  }

  INLINE void finish(const Params &p, const Place &place, Sums &sums) {
    Lanes results[2 * BANDS];
    strips.finish(
        p, place.rows, place.column, sums.reader(), [&](int, int r, int, const auto &stored) { results[r] = stored; },
        [&](int strip) {
          if (strip) pool(p, place, strip - 1, results);
          UNROLLED (int r = 0; r < 2 * BANDS; r++) results[r] = narrow_all<Between>(splat<8>(-INFINITE));
        });
    pool(p, place, STRIPS - 1, results);
  }
};
