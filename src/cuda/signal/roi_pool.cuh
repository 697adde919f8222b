// Pools over regions. The bins are those of graph/roi.h, rounded at the same steps.

enum { ROI_MEAN, ROI_MAX_SAMPLE, ROI_MAX_CORNER, ROI_MAX_PIXEL };
constexpr int V = Epilogue::WIDTH;
typedef Vec<float, V> Lanes;

struct Bin {
  float start, size, samples, first;
  int count;

  INLINE Bin(float box_start, float extent, int bin, int bins, int length) {
    size = __fdiv_rn(extent, bins);
    start = box_start + __fmul_rn(bin, size);
    samples = SAMPLES ? SAMPLES : ceilf(size);
    first = SAMPLES ? 0 : fmaxf(floorf((-1 - start) * samples / size) - 1, 0);
    count = SAMPLES ? SAMPLES : samples - first > 0 ? (int)fminf(samples - first, 2.0f * length + 8) : 0;
  }
};

struct Taps {
  bool inside;
  int index[2];
  float weight[2];

  INLINE Taps(const Bin &bin, int sample, int length) {
    const float position = bin.start + __fdiv_rn((bin.first + sample + 0.5f) * bin.size, bin.samples);
    const float confined = fminf(fmaxf(position, 0), length - 1);
    inside = position >= -1 && position <= length && length;
    index[0] = (int)confined;
    index[1] = min(index[0] + 1, length - 1);
    weight[1] = confined - index[0];
    weight[0] = 1 - weight[1];
  }
};

INLINE int pixel_bound(float start, float extent, int bin, int bins, int length, bool after) {
  const float offset = (bin + after) * __fdiv_rn(extent, bins);
  return (int)fminf(fmaxf(start + (after ? ceilf(offset) : floorf(offset)), 0), length);
}

INLINE Lanes largest_pixels(const Params &p, Index image, Index channel, const float *box, int bin_row,
                            int bin_column) {
  const int top = pixel_bound(box[0], box[2], bin_row, BIN_ROWS, HEIGHT, false);
  const int bottom = pixel_bound(box[0], box[2], bin_row, BIN_ROWS, HEIGHT, true);
  const int left = pixel_bound(box[1], box[3], bin_column, BIN_COLUMNS, WIDE, false);
  const int right = pixel_bound(box[1], box[3], bin_column, BIN_COLUMNS, WIDE, true);
  Lanes totals = splat<V>(top < bottom && left < right ? -INFINITE : 0.0f);
  for (int row = top; row < bottom; row++)
    for (int column = left; column < right; column++) {
      const auto x = X::run(p, image, row, column, channel);
      UNROLLED (int v = 0; v < V; v++) totals[v] = fn_max(totals[v], x[v]);
    }
  return totals;
}

INLINE Lanes sample_value(const Params &p, Index image, Index channel, const Taps &rows, const Taps &columns) {
  if (!rows.inside || !columns.inside) return splat<V>(0.0f);
  Lanes totals = splat<V>(METHOD == ROI_MAX_CORNER ? -INFINITE : 0.0f);
  UNROLLED (int i = 0; i < 4; i++) {
    const auto x = X::run(p, image, rows.index[i / 2], columns.index[i % 2], channel);
    const float weight = rows.weight[i / 2] * columns.weight[i % 2];
    UNROLLED (int v = 0; v < V; v++)
      totals[v] = METHOD == ROI_MAX_CORNER ? fn_max(totals[v], weight * x[v]) : totals[v] + weight * x[v];
  }
  return totals;
}

INLINE Lanes combine_samples(const Params &p, Index image, Index channel, const float *box, int bin_row,
                             int bin_column) {
  const Bin rows(box[0], box[2], bin_row, BIN_ROWS, HEIGHT), columns(box[1], box[3], bin_column, BIN_COLUMNS, WIDE);
  if (!rows.count || !columns.count) return splat<V>(0.0f);
  const bool skips = rows.count < rows.samples || columns.count < columns.samples;
  Lanes totals = splat<V>(METHOD == ROI_MEAN || skips ? 0.0f : -INFINITE);
  for (int y = 0; y < rows.count; y++)
    for (int x = 0; x < columns.count; x++) {
      const Lanes found = sample_value(p, image, channel, Taps(rows, y, HEIGHT), Taps(columns, x, WIDE));
      UNROLLED (int v = 0; v < V; v++)
        totals[v] = METHOD == ROI_MEAN ? totals[v] + found[v] : fn_max(totals[v], found[v]);
    }
  const float share = METHOD == ROI_MEAN ? 1 / (rows.samples * columns.samples) : 1;
  UNROLLED (int v = 0; v < V; v++) totals[v] *= share;
  return totals;
}

KERNEL(THREADS) {
  begin_kernel();
  const Index position = ((Index)blockIdx.x * THREADS + threadIdx.x) * V, bins = (Index)BIN_ROWS * BIN_COLUMNS;
  if (position >= COUNT) return;
  // Neighbouring threads read neighbouring memory.
  const Index channel = (CHANNELS_LAST ? position : position / bins) % CHANNELS, region = position / bins / CHANNELS;
  const int bin = (CHANNELS_LAST ? position / CHANNELS : position) % bins, row = bin / BIN_COLUMNS,
            column = bin % BIN_COLUMNS;
  const i64 image = checked_index(Owners::run(p, region)[0], IMAGES, FAULT);
  if (image < 0) return;
  float box[4];
  UNROLLED (int i = 0; i < 4; i++) box[i] = Boxes::run(p, region, i)[0];
  Epilogue::run(p, region, row, column, channel,
                METHOD == ROI_MAX_PIXEL ? largest_pixels(p, image, channel, box, row, column)
                                        : combine_samples(p, image, channel, box, row, column));
}
