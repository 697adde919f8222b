// The Ending of a product that a norm and another product follow: it leaves the sum and the squares of each row, for
// the prelude of the second. A part of a row is a tile's columns, or a unit's if the tile is SPLIT. MOMENTS is
// [row][MOMENT_PARTS], filled up with zeros, so that the second product's code need not know how the first was tiled.
#pragma once

struct PartialMoments {
  float sum = 0, squares = 0;

  INLINE void add(const Vec<Epilogue::Value, Epilogue::WIDTH> &values) {
    UNROLLED (int v = 0; v < Epilogue::WIDTH; v++) sum += values[v], squares = fmaf(values[v], values[v], squares);
  }

  INLINE void store(const Params &p, Index row, u32 column) const {
    constexpr int LENGTH = SPLIT > 1 ? 32 : TILE_COLUMNS, PARTS = (COLUMNS + LENGTH - 1) / LENGTH;
    const float2 total = {CENTRED ? across_quad(sum) : 0, across_quad(squares)};
    const int own = column / LENGTH;
    UNROLLED (int first = 0; first < MOMENT_PARTS; first += 4 * PARTS) {
      const int part = first + threadIdx.x % 4 * PARTS + own;
      if (row >= 0 && own < PARTS && part < MOMENT_PARTS)
        MOMENTS[(i64)row * MOMENT_PARTS + part] = part == own ? total : float2{};
    }
  }
};

struct Ending : PlainEnding<SPARE_REGISTERS - 4 * BANDS> {
  INLINE void finish(const Params &p, const Place &place, Sums &sums) {
    PartialMoments moments[2 * BANDS];
    strips.finish(p, place.rows, place.column, sums.reader(),
                  [&](int, int r, int, const auto &values) { moments[r].add(values); });
    UNROLLED (int r = 0; r < 2 * BANDS; r++) moments[r].store(p, place.rows[r], place.tile.column);
  }

  template <class Unit>
  static INLINE void finish_unit(const Params &p, Unit &unit, Index row, int column, Accumulator (&sums)[8]) {
    PartialMoments moments;
    PlainEnding::finish_unit(p, unit, row, column, sums,
                             [&](int, int, int, const auto &values) { moments.add(values); });
    moments.store(p, row, column);
  }
};
