// The loader of wgmma.cuh where there is no TMA: all of the consumers' threads copy 16 bytes at a time, SLOTS - 1 steps
// ahead of their products, and on into the next tile. They fill shared memory just as TMA would.
#pragma once

struct Loader {
  static constexpr int ROW_VECTORS = ROW_BYTES / 16, PASS_BYTES = THREADS * 16;
  static constexpr int PASSES = FEED == PATCH ? 1 : TILE_ROWS * ROW_BYTES / PASS_BYTES;
  static_assert(SLOTS > 1 && (FEED != IM2COL || TAPS <= 32));

  const Params &p;
  const Memory memory;
  const u32 own = swizzled<ROW_BYTES>(threadIdx.x * 16);  // within each pass
  int index = blockIdx.x, next_step = 0, earlier = 0, slot = 0;
  Tile tile{p, Share(), index};
  // For each of this thread's rows: where its window starts, and which of its taps are inside the image.
  u32 corners[PASSES], inside[PASSES];

  // In units of 16 bytes, and wrapping.
  INLINE u32 offset_of(int image, int z, int y, int x) const {
    return image * (u32)IMAGE_PITCH + z * (u32)PITCH_Z + y * (u32)PITCH_Y + x * (u32)PITCH_X;
  }

  INLINE void enter_tile() {
    tile = Tile(p, Share(), index);
    UNROLLED (int pass = 0; pass < PASSES && FEED != PATCH; pass++) {
      const u32 row = tile.row + (pass * THREADS + threadIdx.x) / ROW_VECTORS, line = row / OUT_X, plane = line / OUT_Y;
      const int x = row % OUT_X * STRIDE_X - BEFORE_X, y = line % OUT_Y * STRIDE_Y - BEFORE_Y,
                z = plane % OUT_Z * STRIDE_Z - BEFORE_Z;
      corners[pass] = offset_of(plane / OUT_Z, z, y, x);
      inside[pass] = 0;
      UNROLLED (int tap = 0; tap < TAPS; tap++)
        inside[pass] |=
            (row < ROWS & (u32)(x + tap_x(tap)) < IN_X & (u32)(y + tap_y(tap)) < IN_Y & (u32)(z + tap_z(tap)) < IN_Z)
            << tap;
    }
  }

  static INLINE void copy_bytes(u32 to, const void *from, int bytes) {
    UNROLLED_BY (8, int done = 0; done < bytes; done += PASS_BYTES)
      if (done + PASS_BYTES <= bytes || done + threadIdx.x * 16 < bytes)
        copy_chunk<false>(to + done + threadIdx.x * 16, (const char *)from + done + threadIdx.x * 16, 16);
  }

  INLINE void copy_activations(const Step &step) const {
    constexpr int V = 16 / sizeof(Element);
    const u32 to = memory.activations(step, slot) + own;
    const int channel = first_channel(tile, step) + threadIdx.x % ROW_VECTORS * V;
    const int bytes = max(min(IN_CHANNELS - channel, V), 0) * sizeof(Element);
    const uint4 *from = (const uint4 *)(ACTIVATIONS + channel);
    if constexpr (FEED == PATCH) {
      const int z = (u32)tile.image % OUT_Z * STRIDE_Z - BEFORE_Z + tap_z(step.tap);
      UNROLLED_BY (2, u32 pass = 0, pixel = threadIdx.x / ROW_VECTORS; pixel < PATCH_X * PATCH_Y;
                   pass++, pixel += THREADS / ROW_VECTORS) {
        const int x = tile.x - BEFORE_X + pixel % PATCH_X, y = tile.y - BEFORE_Y + pixel / PATCH_X;
        const bool exists = (u32)x < IN_X & (u32)y < IN_Y & (u32)z < IN_Z;
        copy_chunk<false>(to + pass * PASS_BYTES, from + offset_of((u32)tile.image / OUT_Z, z, y, x),
                          exists ? bytes : 0);
      }
    } else {
      const u32 moved = offset_of(0, tap_z(step.tap), tap_y(step.tap), tap_x(step.tap));
      UNROLLED (int pass = 0; pass < PASSES; pass++)
        copy_chunk<false>(to + pass * PASS_BYTES, from + (corners[pass] + moved),
                          inside[pass] >> step.tap & 1 ? bytes : 0);
    }
  }

  INLINE void start_step() {
    if (index < Share().end_tile(p)) {
      if (!next_step) enter_tile();
      const Step step(next_step, earlier);
      if (step.loads_activations) copy_activations(step);
      if (!RESIDENT) copy_bytes(memory.weights(step, slot), weights_for(p, tile.column, step), B_BYTES);
      if (++next_step == STEPS) next_step = 0, earlier++, index += gridDim.x;
      slot = slot == SLOTS - 1 ? 0 : slot + 1;
    }
    commit_copies();
  }

  INLINE void begin() {
    ROLLED (int i = 0; RESIDENT && i < CHUNKS * TAPS; i++)
      copy_bytes(memory.weights(Step::of_weights(i), 0), weights_for(p, tile.column, Step::of_weights(i)), B_BYTES);
    if (const char *weights = Ending::room_contents(p)) copy_bytes(memory.room(), weights, ROOM_BYTES);
    await_previous_kernel();
    ROLLED (int i = 0; i < SLOTS - 1; i++) start_step();
  }

  // Once all threads are here, the slot of the step before is free too.
  INLINE void finish_step_and_start_another() {
    await_copies<SLOTS - 2>();
    __syncthreads();
    start_step();
  }
};
