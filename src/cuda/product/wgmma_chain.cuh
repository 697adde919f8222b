// The sequel that multiplies again: a tile spans all the columns, so its result is the next product's left factor, as
// it lies in registers. That product's weights stay in shared memory, and it is done NEXT_TILE columns at a time.
#pragma once

constexpr int NEXT_STRIPS = (NEXT_COLUMNS + 4 * NEXT_SPAN - 1) / (4 * NEXT_SPAN);
constexpr int TILE_STRIPS = NEXT_TILE / (4 * NEXT_SPAN);
constexpr int NEXT_CHUNK_BYTES = (NEXT_COLUMNS + 31) / 32 * 32 * NEXT_ROW_BYTES;
// The registers go to the epilogue that has more than constants to read.
constexpr bool NEXT_READS = sizeof(Next::Loaded) > 1;

struct Ending : PlainEnding<NEXT_READS ? 16 : SPARE_REGISTERS - 16> {
  static constexpr bool NEEDS_REGISTERS = true;
  static constexpr int BARRIERS = 1;
  Strips<Next, 2 * BANDS, NEXT_STRIPS, NEXT_READS ? SPARE_REGISTERS - 8 * STRIPS * BANDS - 16 : 32,
         Adjacent<NEXT_SPAN, NEXT_COLUMNS, 4 * NEXT_SPAN>>
      next;

  static INLINE const char *room_contents(const Params &p) { return NEXT_WEIGHTS; }

  INLINE void load(const Params &p, const Place &place) {
    PlainEnding::load(p, place);
    next.load(p, place.rows, place.lane % 4 * NEXT_SPAN);
  }

  INLINE void finish(const Params &p, const Place &place, Sums &sums) {
    const Memory memory;
    typedef Packed<NextElement, THREAD_COLUMNS> Lanes;
    Lanes results[STRIPS][2 * BANDS] = {};
    PlainEnding::finish(p, place, sums,
                        [&](int s, int r, int, const auto &stored) { results[s][r] = bit_cast<Lanes>(stored); });
#ifdef FULL_X
    // Later stages may need only the even rows and columns of the first result.
    UNROLLED (int r = 0; r < 2 * BANDS; r++) {
      const u32 row = place.rows[r], x = row % FULL_X, y = row / FULL_X % FULL_Y;
      UNROLLED (int s = 0; s < STRIPS; s++) {
        const int column = place.column + 4 * THREAD_COLUMNS * s;
        const auto stored = bit_cast<Vec<NextElement, THREAD_COLUMNS>>(results[s][r]);
        Vec<Subsampled::Value, THREAD_COLUMNS> values;
        UNROLLED (int c = 0; c < THREAD_COLUMNS; c++) values[c] = widen(stored[c]);
        if (place.rows[r] >= 0 && (x | y) % 2 == 0 && column < COLUMNS)
          Subsampled::run(p, row / FULL_X / FULL_Y, y / 2, x / 2, column, values);
      }
    }
#endif
    u32 factors[2 * STRIPS][BANDS][4];
    UNROLLED (int band = 0; band < BANDS; band++)
      UNROLLED (int k = 0; k < 2 * STRIPS; k++)
        as_left_factor(factors[k][band], results[k / 2][2 * band], results[k / 2][2 * band + 1], k % 2);
    next.load_constants(p, place.lane % 4 * NEXT_SPAN);
    if (!COPIES && !place.round) await(memory.sequels(0), 0);

    Accumulators<decltype(+widen(NextElement())), NEXT_TILE, NEXT_SPAN> next_sums;
    const auto multiply = [&](int strip) {
      if (strip % TILE_STRIPS) return;
      const u32 weights = memory.room() + strip * 4 * NEXT_SPAN * NEXT_ROW_BYTES;
#if BY_WARPS
      next_sums = {};
      UNROLLED (int k = 0; k < 2 * STRIPS; k++)
        next_sums.template add<NextElement, NEXT_ROW_BYTES>(
            factors[k], weights + k * 32 / NEXT_ROW_BYTES * NEXT_CHUNK_BYTES, k * 32 % NEXT_ROW_BYTES);
#else
      const u64 b = describe_operand<NEXT_ROW_BYTES>(weights);
      begin_products();
      UNROLLED (int k = 0; k < 2 * STRIPS; k++)
        UNROLLED (int band = 0; band < BANDS; band++)
          next_wgmma(next_sums.bands[band], factors[k][band],
                     b + (k * 32 / NEXT_ROW_BYTES * NEXT_CHUNK_BYTES + k * 32 % NEXT_ROW_BYTES) / 16, k);
      commit_products();
      next_sums.await_all();
#endif
    };
    next.template finish<true>(
        p, place.rows, place.lane % 4 * NEXT_SPAN,
        [&](int s, int r, int c) { return next_sums.in_strip(s % TILE_STRIPS, r, c); }, Ignore(), multiply);
  }
};
