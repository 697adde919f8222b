// The epilogue of a transposed convolution. Its phases lie side by side in the product, PHASE_COLUMNS apart.
#pragma once
#include "phases.cuh"

struct Epilogue : PixelEpilogue {
  static INLINE int filter(u32 column) { return column % PHASE_COLUMNS; }
  static INLINE bool has_filter(u32 column) { return FILTERS == PHASE_COLUMNS || filter(column) < FILTERS; }
  static INLINE int pixel(const Params &p, int row, u32 column) {
    return has_filter(column) ? pixel_of_phase(p, row, column / PHASE_COLUMNS) : -1;
  }

  static INLINE Fixed fixed(const Params &p, int column) {
    return PixelEpilogue::fixed(p, has_filter(column) ? filter(column) : 0);
  }

  static INLINE Loaded load(const Params &p, int row, int column) {
    Loaded loaded;
    if (const int at = pixel(p, row, column); at >= 0) loaded = PixelEpilogue::load(p, at, filter(column));
    return loaded;
  }

  template <class Watch>
  static INLINE bool finish(const Params &p, int row, int column, const Fixed &fixed, const Loaded &loaded,
                            const Vec<Result, WIDTH> &result, Watch &&watch) {
    const int at = pixel(p, row, column);
    if (at >= 0) PixelEpilogue::finish(p, at, filter(column), fixed, loaded, result, watch);
    return at >= 0;
  }
};
