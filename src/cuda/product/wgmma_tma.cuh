// The loader of wgmma.cuh where there is TMA: one thread of a warp of its own, which barriers keep in step.
#pragma once

INLINE void begin_step(const Params &p, Memory memory, const Share &share, const Tile &tile, const Step &step,
                       int slot) {
  expect_bytes(memory.full(slot), (step.loads_activations ? A_BYTES : 0) + (RESIDENT ? 0 : B_BYTES));
  const u32 to = memory.weights(step, slot), half = share.rank * (B_BYTES / 2);
  const char *from = weights_for(p, tile.column, step);
  if constexpr (PAIRED) load_bytes_for_pair(to + half, from + half, B_BYTES / 2, memory.full(slot));
  if (!PAIRED && !RESIDENT && FEED != BATCH) load_bytes(to, from, B_BYTES, memory.full(slot));
}

#ifdef FACTORS
INLINE void load_activations(const Params &p, Memory memory, const Tile &tile, const Step &step, int slot) {
  const auto load = [&](u32 to, const TensorMap *map, int repeats, int x, int y) {
    load_box(to, map, x, y, repeats & 1 ? 0 : (u32)tile.image % INNER_BATCH,
             repeats & 2 ? 0 : (u32)tile.image / INNER_BATCH, memory.full(slot), false);
  };
  const int depth = step.chunk * STEP_DEPTH;
  load(memory.activations(step, slot), ACTIVATIONS, ACTIVATIONS_REPEATS, depth, tile.y);
  if (!ACROSS) load(memory.weights(step, slot), FACTORS, FACTORS_REPEATS, depth, tile.column);
  UNROLLED (int i = 0; ACROSS && i < TILE_COLUMNS / 64; i++)
    load(memory.weights(step, slot) + i * STEP_DEPTH * 128, FACTORS, FACTORS_REPEATS, tile.column + 64 * i, depth);
}
#else
INLINE void load_activations(const Params &p, Memory memory, const Tile &tile, const Step &step, int slot) {
  if (!step.loads_activations) return;
  const u32 to = memory.activations(step, slot), barrier = memory.full(slot), tap = step.tap;
  const int channel = FIRST_CHANNEL + first_channel(tile, step);
  const int x = tile.x * STRIDE_X - BEFORE_X, y = tile.y * STRIDE_Y - BEFORE_Y;
  const int z = (u32)tile.image % OUT_Z * STRIDE_Z - BEFORE_Z, image = (u32)tile.image / OUT_Z;
  const int dx = tap_x(tap), dy = tap_y(tap), dz = tap_z(tap);
  if (FEED == MATRIX) load_box(to, ACTIVATIONS, channel, tile.row, barrier, SPENT_ROWS);
  if (FEED == PATCH && !VOLUME) load_box(to, ACTIVATIONS, channel, x, y, image, barrier, false);
  if (FEED == PATCH && VOLUME) load_slab(to, ACTIVATIONS, channel, x, y, z + dz, image, barrier);
  if (FEED == IM2COL && !VOLUME) load_tap(to, ACTIVATIONS, channel, x, y, image, dx, dy, barrier);
  if (FEED == IM2COL && VOLUME) load_tap(to, ACTIVATIONS, channel, x, y, z, image, dx, dy, dz, barrier);
}
#endif

// All the steps after the `early` ones.
INLINE void keep_loading(const Params &p, Memory memory, const Share &share, int early) {
  Ring<SLOTS> ring;
  ring.advance(early);
  int earlier = 0;
  for (int index = share.first_tile, done = early; index < share.end_tile(p);
       index += share.tile_step, done = 0, earlier++) {
    const Tile tile(p, share, index);
    share.each_step(ring, earlier, done, [&](int i, bool) {
      const Step step(i, earlier);
      await(memory.empty(ring.slot), ring.phase ^ 1);
      begin_step(p, memory, share, tile, step, ring.slot);
      load_activations(p, memory, tile, step, ring.slot);
    });
  }
  // A block must outlast the other's releases of its slots, which a cluster's barrier would not wait for.
  for (int i = 0; i < SLOTS && PAIRED; i++, ring.advance()) {
    if (UNROLLS) ring = Share::unrolled_ring(earlier, i);
    await(memory.empty(ring.slot), ring.phase ^ 1);
  }
}

// Weights do not depend on the previous kernel, so they come while it still runs: into the ring, or else into L2.
INLINE void load_weights_early(const Params &p, Memory memory, const Share &share, const Tile &first, int early) {
  if (RESIDENT) {
    expect_bytes(memory.delivered(), Memory::WEIGHT_BYTES);
    ROLLED (int i = 0; i < CHUNKS * TAPS; i++) {
      const Step step = Step::of_weights(i);
      load_bytes(memory.weights(step, 0), weights_for(p, first.column, step), B_BYTES, memory.delivered());
    }
  }
  ROLLED (int slot = 0; slot < early; slot++) begin_step(p, memory, share, first, Step(share.first_step + slot), slot);
  if (const char *weights = Ending::room_contents(p)) {
    expect_bytes(memory.sequels(0), ROOM_BYTES);
    load_bytes(memory.room(), weights, ROOM_BYTES, memory.sequels(0));
  }
  if (!RESIDENT && FEED != BATCH && share.first_tile < COLUMN_TILES)
    ROLLED (int step = share.first_step + early; step < share.end_step; step++)
      prefetch_bytes(weights_for(p, first.column, Step(step)), B_BYTES);
}

INLINE void produce(const Params &p, Memory memory) {
  const Share share;
  const Tile first(p, share, share.first_tile);
  const int early = min(SLOTS, STEPS % (SPLIT * Step::PER_PATCH) ? share.end_step - share.first_step : STEPS / SPLIT);
  load_weights_early(p, memory, share, first, early);
  await_previous_kernel();
  UNROLLED_BY (UNROLLS ? SLOTS : 1, int slot = 0; slot < early; slot++)
    load_activations(p, memory, first, Step(share.first_step + slot), slot);
  keep_loading(p, memory, share, early);
}
