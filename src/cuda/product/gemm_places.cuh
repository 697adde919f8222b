// From a product's (batch, row, depth) to the coordinates of its factors and result: see gemm.h.
#pragma once

// Coordinates for a source, and how many elements exist from there on along the depth.
struct Place {
  int batch, row, depth, count;
};

struct MatrixRow {
  int batch, row;
  INLINE void start(const Params &p, int of_batch, int index) { batch = of_batch, row = index; }
  INLINE Place place_at_depth(const Params &p, int depth) const { return {batch, row, depth, DEPTH - depth}; }
};

#ifndef RANK
typedef MatrixRow LeftRow;
typedef MatrixRow RightRow;

INLINE Place result_place(const Params &p, int batch, int slice, int row, int column) {
  return {slice * BATCHES + batch, row, column, row < ROWS && column < COLUMNS};
}
#else
#include "phases.cuh"

// An output pixel's window on the input.
struct LeftRow {
  int first_channel, pixel, corner[RANK];

  INLINE void start(const Params &p, int batch, u32 row) {
    constexpr int stride[] = STRIDE;
    const int before[] = BEFORE, inputs[] = INPUT_SIZES, positions[] = POSITIONS;
    first_channel = batch / PHASES * CHANNELS;
    pixel = POINTWISE ? row : 0;
    if (POINTWISE) return;
    int scale = 1;
    UNROLLED (int i = RANK - 1; i >= 0; i--) {
      corner[i] = row % positions[i] * stride[i] - before[i];
      pixel += corner[i] * scale;
      scale *= inputs[i];
      row /= positions[i];
    }
    pixel += row * scale;
  }

  INLINE Place place_at_depth(const Params &p, u32 depth) const {
    constexpr int size[] = WINDOW, dilation[] = DILATION;
    const int inputs[] = INPUT_SIZES, channel = DEPTH == CHANNEL_PITCH ? depth : depth % CHANNEL_PITCH;
    u32 tap = DEPTH == CHANNEL_PITCH ? 0 : depth / CHANNEL_PITCH;
    int moved = 0, scale = 1;
    bool inside = depth < DEPTH;
    UNROLLED (int i = RANK - 1; i >= 0 && !POINTWISE; i--) {
      const int shift = (int)(i ? tap % size[i] : tap) * dilation[i];
      if (PADDED) inside &= (u32)(corner[i] + shift) < (u32)inputs[i];
      moved += shift * scale;
      scale *= inputs[i];
      tap /= size[i];
    }
    return {0, pixel + moved, first_channel + channel, inside ? CHANNELS - channel : 0};
  }
};

struct RightRow : MatrixRow {
  INLINE Place place_at_depth(const Params &p, u32 depth) const {
    if (RightSource::PACKED) return MatrixRow::place_at_depth(p, depth);
    const int tap = depth / CHANNEL_PITCH, channel = depth % CHANNEL_PITCH;
    return {tap, batch * COLUMNS + row, channel, depth < DEPTH ? CHANNELS - channel : 0};
  }
};

INLINE Place result_place(const Params &p, int batch, int slice, u32 row, int column) {
  const int pixel = pixel_of_phase(p, row, batch % PHASES);
  return {slice, pixel, batch / PHASES * COLUMNS + column,
          row < ROWS && column < COLUMNS && (PHASES == 1 || pixel >= 0)};
}
#endif
