// Where later stages read the prelude's result too, each tile of columns stores a share of its rows' channels.
#pragma once

#if STORES_NORMED
struct NormedRows {
  // A quad takes four vectors in a pass. A short kernel asks for the first ones before it multiplies.
  static constexpr int SHARE = (CHANNELS / 8 + COLUMN_TILES - 1) / COLUMN_TILES, PASSES = (SHARE + 3) / 4;
  struct Layout : Adjacent<> {
    static INLINE bool has(int channel) { return channel < CHANNELS; }
  };
  Strips<Normalised, 2 * BANDS, 1, 1 << 10, Layout> strip;
  Vec<Element, 8> raw[2 * BANDS];

  static INLINE int channel_of(const Place &place, int pass) {
    const int vector = 4 * pass + place.lane % 4;
    return vector < SHARE ? (place.tile.column / TILE_COLUMNS * SHARE + vector) * 8 : CHANNELS;
  }

  INLINE void load_pass(const Params &p, const Place &place, int channel) {
    strip.load(p, place.rows, channel);
    UNROLLED (int r = 0; r < 2 * BANDS; r++)
      raw[r] = load_lanes<8>(raw_at(p, max(place.rows[r], 0), min(channel, CHANNELS - 8)));
  }

  INLINE void load_constants(const Params &p, const Place &place) {
    if (UNROLLS) strip.load_constants(p, channel_of(place, 0));
  }
  INLINE void load(const Params &p, const Place &place) {
    if (UNROLLS) load_pass(p, place, channel_of(place, 0));
  }

  INLINE void finish(const Params &p, const Place &place, const RowNorm *norms) {
    ROLLED (int pass = 0; pass < PASSES; pass++) {
      const int channel = channel_of(place, pass);
      if (pass || !UNROLLS) strip.load_constants(p, channel), load_pass(p, place, channel);
      strip.finish(p, place.rows, channel,
                   [&](int, int r, int c) { return (widen(raw[r][c]) - norms[r].mean) * norms[r].scale; });
    }
  }
};
#else
struct NormedRows {
  INLINE void load_constants(const Params &, const Place &) {}
  INLINE void load(const Params &, const Place &) {}
  INLINE void finish(const Params &, const Place &, const RowNorm *) {}
};
#endif
