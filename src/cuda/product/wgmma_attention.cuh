// The sequel that attends: a tile is one head's queries, keys and values for one whole sequence, and none is stored.
//
// Queries stay in registers. Keys and values go to shared memory in the order of their accumulators, which matches the
// queries' depth, and leaves each thread with eight consecutive columns of the result.
#pragma once
#include "softmax.cuh"

constexpr int HEAD_BYTES = 2 * DEPTH, HEAD_STRIPS = DEPTH / 32, KEY_TILE = (KEYS + 15) / 16 * 16;

// Where the tile's three parts lie in the product's result.
struct ThreeParts : Adjacent<> {
  static INLINE int start(int strip) { return strip / HEAD_STRIPS * (COLUMNS / 3) + strip % HEAD_STRIPS * 32; }
};

struct Ending : PlainEnding<SPARE_REGISTERS, ThreeParts> {
  static constexpr bool NEEDS_REGISTERS = true;
  Vec<HeadElement, 8> parts[3][HEAD_STRIPS][2 * BANDS];

  static INLINE int column(const Place &place) { return place.tile.column / 3 + place.lane % 4 * 8; }
  static INLINE u32 keys(const Place &place) {
    return Memory().room() + (ALTERNATE ? place.group : 0) * 2 * KEY_TILE * HEAD_BYTES;
  }
  static INLINE u32 values(const Place &place) { return keys(place) + KEY_TILE * HEAD_BYTES; }
  static INLINE void meet(const Place &place) { sync_warpgroups(ALTERNATE ? place.group : 0, SHARERS); }

  INLINE void load_constants(const Params &p, const Place &place) { strips.load_constants(p, column(place)); }
  INLINE void load(const Params &p, const Place &place) { strips.load(p, place.rows, column(place)); }

  INLINE void share(const Place &place, int part, u32 to) const {
    UNROLLED (int r = 0; r < 2 * BANDS; r++) {
      const int first = place.first_row + r / 2 * 64 + place.warp * 16 + r % 2 * 8;
      UNROLLED (int s = 0; s < HEAD_STRIPS; s++)
        if (KEY_TILE == TILE_ROWS || first < KEY_TILE)
          store_matrices(
              to + swizzled<HEAD_BYTES>((first + place.lane % 8) * HEAD_BYTES + s * 64 + place.lane / 8 * 16),
              parts[part][s][r].words);
    }
  }

  INLINE void attend(const Params &p, const Place &place, int band) {
    // The second block of the last pair may have no sequence, but still reads a mask.
    const int head = min(place.tile.row, ROWS - QUERIES) / QUERIES * COLUMN_TILES + place.tile.column / TILE_COLUMNS;
    const int first_query = place.first_row + band * 64 + place.warp * 16;
    const MaskTile<KEY_TILE> mask(p, Rows::from(head, first_query), 0);
    u32 queries[2 * HEAD_STRIPS][4];
    UNROLLED (int k = 0; k < 2 * HEAD_STRIPS; k++)
      as_left_factor(queries[k], parts[QUERY_PART][k / 2][2 * band], parts[QUERY_PART][k / 2][2 * band + 1], k % 2);
    if (!band) meet(place);

    float flat[KEY_TILE / 2], sums[DEPTH / 2];
    auto &scores = (float(&)[KEY_TILE / 8][4]) flat;
    begin_products();
    UNROLLED (int k = 0; k < 2 * HEAD_STRIPS; k++)
      score(flat, queries[k], describe_operand<HEAD_BYTES>(keys(place)) + 2 * k, k);
    commit_products();
    await_products<0>();
    UNROLLED (int i = 0; i < KEY_TILE / 2; i++) pin(flat[i]);

    mask.apply(scores);
    if (KEYS % 16 || LIMITED) drop_unseen(scores, Sight(p, head), Rows::from(head, first_query), 0);
    RunningSoftmax softmax;
    UNROLLED (int row = 0; row < 2; row++) softmax.weigh(scores, row);
    u32 weights[KEY_TILE / 16][4];
    UNROLLED (int k = 0; k < KEY_TILE / 16; k++) pack_weights<HeadElement>(weights[k], scores, 2 * k);
    UNROLLED (int i = 0; i < KEY_TILE / 4; i++) pin(weights[i / 4][i % 4]);

    begin_products();
    UNROLLED (int k = 0; k < KEY_TILE / 16; k++)
      gather(sums, weights[k], describe_operand<HEAD_BYTES>(values(place)) + k * HEAD_BYTES, k);
    commit_products();
    await_products<0>();
    UNROLLED (int i = 0; i < DEPTH / 2; i++) pin(sums[i]);

    UNROLLED (int row = 0; row < 2; row++) {
      const float scale = softmax.final_scale(row);
      UNROLLED (int s = 0; s < HEAD_STRIPS; s++) {
        Vec<float, 8> result;
        UNROLLED (int c = 0; c < 8; c++) result[c] = sums[s * 16 + c / 2 * 4 + 2 * row + c % 2] * scale;
        if (place.rows[2 * band + row] >= 0)
          Attended::run(p, head, first_query + row * 8 + place.lane / 4, s * 32 + place.lane % 4 * 8, result);
      }
    }
  }

  INLINE void finish(const Params &p, const Place &place, Sums &sums) {
    strips.template finish<true>(
        p, place.rows, column(place), sums.reader(),
        [&](int s, int r, int, const auto &stored) { parts[s / HEAD_STRIPS][s % HEAD_STRIPS][r] = stored; },
        [&](int s) {
          UNROLLED (int r = 0; r < 2 * BANDS; r++) parts[s / HEAD_STRIPS][s % HEAD_STRIPS][r] = {};
        });
    meet(place);  // the last tile's keys and values have been read
    share(place, KEY_PART, keys(place));
    share(place, VALUE_PART, values(place));
    publish_shared();
    UNROLLED (int band = 0; band < BANDS; band++) attend(p, place, band);
  }
};
