// Where the phases of a transposed convolution land: see convolution.h.
#pragma once

// The result's pixel, counted over all images, for a row of the product. -1 if it is cropped.
INLINE int pixel_of_phase(const Params &p, u32 row, u32 phase) {
#if PHASES > 1
  constexpr int counts[] = PHASE_COUNTS;
  const Index cropped[] = CROPPED, positions[] = POSITIONS, outputs[] = OUTPUT_SIZES;
  u32 pixel = 0, scale = 1;
  bool inside = true;
  UNROLLED (int i = RANK - 1; i >= 0; i--) {
    const u32 there = row % (u32)positions[i] * counts[i] + phase % counts[i] - cropped[i];
    inside &= there < outputs[i];
    pixel += there * scale;
    scale *= outputs[i];
    row /= (u32)positions[i];
    phase /= counts[i];
  }
  return inside ? pixel + row * scale : -1;
#else
  return row;
#endif
}
