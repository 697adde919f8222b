// The MEASURERS of wgmma.cuh: warps that follow the ring to measure 32 rows each for the prelude. A consumer that did
// so itself would wait for each step's products first, which doubles the time of a short kernel.
#pragma once

INLINE float2 &posted_moments(int row) { return ((float2 *)(shared + SHARED_BYTES))[row - TILE_ROWS]; }
// Once when the moments have been posted, and again when they have been read.
INLINE void meet_measurers() { asm volatile("bar.sync 3, %0;" ::"n"(128 * CONSUMERS + 32 * MEASURERS) : "memory"); }

INLINE void measure(const Params &p, Memory memory, int first_row) {
  const Share share;
  const int lane = threadIdx.x % 32;
  Ring<SLOTS> ring;
  for (int index = share.first_tile; index < share.end_tile(p); index += share.tile_step) {
    Diagonals<2> found = {};
    ROLLED (int step = 0; step < STEPS; step++, ring.advance()) {
      const u32 own = memory.activations(Step(step), ring.slot) + (first_row + lane % 16) * ROW_BYTES + lane / 16 * 16;
      u32 words[2 * SLICES][4];
      await(memory.full(ring.slot), ring.phase);
      UNROLLED (int i = 0; i < 2 * SLICES; i++)
        load_matrices(words[i], swizzled<ROW_BYTES>(own + i % 2 * 16 * ROW_BYTES) ^ i / 2 * 32);
      // The copy engine could otherwise overtake those reads.
      publish_shared(), __syncwarp();
      if (!lane) arrive(memory.empty(ring.slot));
      UNROLLED (int i = 0; i < 2 * SLICES; i++) found.add(i % 2, words[i]);
    }
    UNROLLED (int r = 0; r < 4; r++) posted_moments(first_row + r * 8 + lane / 4) = found.moments(r);
    meet_measurers();
    meet_measurers();
  }
}
