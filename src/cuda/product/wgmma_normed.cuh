// Where later stages read the prelude's result too, the loader's warp stores it, once it has no more tiles to ask for.
// Rows are dealt out to the blocks, so those of a short kernel are done before its products are.
#pragma once

#if STORES_NORMED
struct NormedRows {
  static constexpr int HELD = (CHANNELS + 255) / 256, TOGETHER = 2;
  Normalised::Fixed fixed[HELD];
  Raw::Loaded raw[TOGETHER][HELD];

  // visit(i, channel) for this thread's vectors of a row.
  template <class Visit> static INLINE void each(Visit visit) {
    UNROLLED (int i = 0; i < HELD; i++)
      if (const int channel = (i * 32 + threadIdx.x % 32) * 8; CHANNELS % 256 == 0 || channel < CHANNELS)
        visit(i, channel);
  }

  template <class Term> static INLINE float mean_of(const Vec<float, 8> (&x)[HELD], Term term) {
    float total = 0;
    each([&](int i, int) {
      UNROLLED (int v = 0; v < 8; v++) total += term(x[i][v]);
    });
    UNROLLED (int mask = 1; mask < 32; mask *= 2) total += shuffle_xor(total, mask);
    return total * (1.0f / CHANNELS);
  }

  INLINE void load_constants(const Params &p) {
    each([&](int i, int channel) { fixed[i] = Normalised::fixed(p, channel); });
  }

  INLINE void load(const Params &p, int first_row = blockIdx.x) {
    UNROLLED (int r = 0; r < TOGETHER; r++)
      if (const int row = first_row + r * gridDim.x; row < ROWS)
        each([&](int i, int channel) { raw[r][i] = Raw::load(p, row, channel); });
  }

  INLINE void finish_row(const Params &p, int row, const Raw::Loaded (&loaded)[HELD]) const {
    Vec<float, 8> x[HELD];
    each([&](int i, int channel) { x[i] = Raw::finish(p, row, channel, Raw::fixed(p, channel), loaded[i]); });
    const float mean = PRELUDE_CENTRED ? mean_of(x, [](float x) { return x; }) : 0;
    const float scale = rsqrtf(mean_of(x, [&](float x) { return square(x - mean); }) + PRELUDE_EPSILON);
    each([&](int i, int channel) {
      UNROLLED (int v = 0; v < 8; v++) x[i][v] = (x[i][v] - mean) * scale;
      Normalised::finish(p, row, channel, fixed[i], Normalised::load(p, row, channel), x[i]);
    });
  }

  INLINE void finish(const Params &p) {
    __syncwarp();
    ROLLED (int first = blockIdx.x; first < ROWS; load(p, first += TOGETHER * gridDim.x))
      UNROLLED (int r = 0; r < TOGETHER; r++)
        if (const int row = first + r * gridDim.x; row < ROWS) finish_row(p, row, raw[r]);
  }
};
#else
struct NormedRows {
  INLINE void load_constants(const Params &) {}
  INLINE void load(const Params &) {}
  INLINE void finish(const Params &) {}
};
#endif
