// The sequel that normalises each row of a product's result. A cluster spans all the columns.
//
// Each block finds the moments of its part of a row and mails them to all the others. A warp has two mailboxes, which
// is enough because no warp can get two tiles ahead of its peers.
#pragma once

struct Ending : PlainEnding<> {
  static constexpr int BARRIERS = 8 * CONSUMERS, CLUSTER_SIZE = COLUMN_TILES;
  static constexpr int LETTER_BYTES = 16 * sizeof(float2);  // the moments of a warp's rows in one band
  static constexpr int MAILBOX_BYTES = COLUMN_TILES * BANDS * LETTER_BYTES;

  // Again for each tile, since the norm's constants take their registers in between.
  INLINE void load_constants(const Params &p, const Place &place) { strips.load_constants(p, place.column); }

  INLINE void finish(const Params &p, const Place &place, Sums &sums) {
    PlainEnding::finish(p, place, sums, [&](int s, int r, int c, const auto &values) {
      UNROLLED (int v = 0; v < Epilogue::WIDTH; v++) sums.in_strip(s, r, c + v) = values[v];
    });
    const Memory memory;
    const int box = (place.group * 4 + place.warp) * 2 + place.round % 2, lane = place.lane;
    const u32 mail = Memory::ROOM_AT + box * MAILBOX_BYTES + lane / 4 * 16;
    if (CLUSTERED && !lane) expect_bytes(memory.sequels(box), MAILBOX_BYTES);
    float mean[2 * BANDS] = {}, squares[2 * BANDS] = {};
    UNROLLED (int r = 0; r < 2 * BANDS; r++) {
      UNROLLED (int i = 0; i < 8 * STRIPS && CENTRED; i++) mean[r] += sums.in_strip(i / 8, r, i % 8);
      mean[r] = across_quad(mean[r]) * (1.0f / TILE_COLUMNS);
      UNROLLED (int i = 0; i < 8 * STRIPS; i++) squares[r] += square(sums.in_strip(i / 8, r, i % 8) - mean[r]);
      squares[r] = across_quad(squares[r]);
    }
    UNROLLED (int band = 0; band < BANDS && CLUSTERED; band++)
      for (int peer = lane % 4; peer < COLUMN_TILES; peer += 4)
        send_to(peer, memory.base + mail + (band * COLUMN_TILES + blockIdx.x % COLUMN_TILES) * LETTER_BYTES,
                mean[2 * band], squares[2 * band], mean[2 * band + 1], squares[2 * band + 1], memory.sequels(box));

    Strips<Normed, 2 * BANDS, STRIPS, SPARE_REGISTERS> normed;
    normed.load_constants(p, place.column);
    normed.load(p, place.rows, place.column);
    if (CLUSTERED) await(memory.sequels(box), place.round / 2 % 2);
    float scale[2 * BANDS];
    UNROLLED (int r = 0; r < 2 * BANDS; r++) {
      const float2 *parts = (const float2 *)(shared + mail + r / 2 * COLUMN_TILES * LETTER_BYTES) + r % 2;
      if (CLUSTERED) {
        mean[r] = squares[r] = 0;
        UNROLLED (int i = 0; i < COLUMN_TILES; i++) mean[r] += parts[i * 16].x * (1.0f / COLUMN_TILES);
        UNROLLED (int i = 0; i < COLUMN_TILES; i++)
          squares[r] += parts[i * 16].y + TILE_COLUMNS * square(parts[i * 16].x - mean[r]);
      }
      scale[r] = rsqrtf(squares[r] * (1.0f / COLUMNS) + EPSILON);
    }
    normed.finish(p, place.rows, place.column,
                  [&](int s, int r, int c) { return (sums.in_strip(s, r, c) - mean[r]) * scale[r]; });
  }
};
