// The sequel that multiplies again, where the first product is wider than a tile, as in an MLP. A block SWEEPS through
// all the columns of its rows. Each tile's result is one stretch of the next product's depth, as it lies in registers.
#pragma once

constexpr int NEXT_WIDTH = (NEXT_COLUMNS + 31) / 32 * 32, NEXT_CHUNK_BYTES = NEXT_WIDTH * NEXT_ROW_BYTES;

struct Ending : PlainEnding<SPARE_REGISTERS - (NEXT_WIDTH / 2 + 8 * STRIPS) * BANDS> {
  static constexpr bool NEEDS_REGISTERS = true;
  static constexpr int BARRIERS = 1;
  Accumulators<decltype(+widen(NextElement())), NEXT_WIDTH, NEXT_SPAN> next_sums = {};

  static INLINE const char *room_contents(const Params &p) { return NEXT_WEIGHTS; }

  INLINE void multiply(const Place &place, const u32 (&factors)[2 * STRIPS][BANDS][4]) {
    const u32 weights = Memory().room() + place.tile.column * sizeof(NextElement) / NEXT_ROW_BYTES * NEXT_CHUNK_BYTES;
    if constexpr (!BY_WARPS) begin_products();
    UNROLLED (int k = 0; k < 2 * STRIPS; k++) {
      const int chunk = k * 32 / NEXT_ROW_BYTES * NEXT_CHUNK_BYTES, depth = k * 32 % NEXT_ROW_BYTES;
#if BY_WARPS
      next_sums.template add<NextElement, NEXT_ROW_BYTES>(factors[k], weights + chunk, depth);
#else
      UNROLLED (int band = 0; band < BANDS; band++)
        next_wgmma(next_sums.bands[band], factors[k][band],
                   describe_operand<NEXT_ROW_BYTES>(weights) + (chunk + depth) / 16, true);
#endif
    }
    if constexpr (!BY_WARPS) commit_products();
  }

  INLINE void finish(const Params &p, const Place &place, Sums &sums) {
    typedef Packed<NextElement, THREAD_COLUMNS> Lanes;
    Lanes results[STRIPS][2 * BANDS] = {};
    PlainEnding::finish(p, place, sums,
                        [&](int s, int r, int, const auto &stored) { results[s][r] = bit_cast<Lanes>(stored); });
    u32 factors[2 * STRIPS][BANDS][4];
    UNROLLED (int i = 0; i < 2 * STRIPS * BANDS; i++) {
      const int k = i / BANDS, band = i % BANDS;
      as_left_factor(factors[k][band], results[k / 2][2 * band], results[k / 2][2 * band + 1], k % 2);
    }
    if (!COPIES && !place.round) await(Memory().sequels(0), 0);
    multiply(place, factors);
    next_sums.await_all();
    if (place.tile.column + TILE_COLUMNS < COLUMNS) return;

    Strips<Next, 2 * BANDS, NEXT_WIDTH / (4 * NEXT_SPAN), 48, Adjacent<NEXT_SPAN, NEXT_COLUMNS, 4 * NEXT_SPAN>> next;
    const int column = place.lane % 4 * NEXT_SPAN;
    next.load_constants(p, column);
    next.load(p, place.rows, column);
    next.finish(p, place.rows, column, next_sums.reader());
    next_sums = {};
  }
};
