// Depthwise convolution. A thread keeps one vector of channels, with its weights in registers, and computes tiles of
// TILE_Y by TILE_X pixels. A block is ACROSS vectors wide and takes one of an image's PARTS.
//
// With EXPANDED it first computes its own input, from the pointwise convolution before it: see expansion.cuh.
// With HIDDEN > 0 it also starts a squeeze-excite.
#if HIDDEN
#include "squeeze.cuh"
#endif

constexpr int V = Epilogue::WIDTH, DOWN = THREADS / ACROSS, BLOCK_CHANNELS = ACROSS * V;
constexpr int CHANNEL_BLOCKS = (CHANNELS + BLOCK_CHANNELS - 1) / BLOCK_CHANNELS;
constexpr int SPAN_Y = (TILE_Y - 1) * STRIDE_Y + (WINDOW_Y - 1) * DILATION_Y + 1;
constexpr int SPAN_X = (TILE_X - 1) * STRIDE_X + (WINDOW_X - 1) * DILATION_X + 1;

// The tap by which an output, counted within the tile, meets an input; -1 for none.
constexpr int tap_between(int output, int input, int size, int stride, int dilation) {
  const int reach = input - output * stride;
  return reach >= 0 && reach % dilation == 0 && reach / dilation < size ? reach / dilation : -1;
}

struct Filter {
  Vec<float, V> taps[WINDOW_Y][WINDOW_X];
  Epilogue::Fixed fixed;
  Vec<float, V> total = {};

  // input(row, column) counts from the tile's first window.
  template <class Input> INLINE void apply(const Params &p, int image, int y, int x, int channel, Input input) {
    Vec<float, V> sums[TILE_Y * TILE_X] = {};
    UNROLLED (int row = 0; row < SPAN_Y; row++) {
      Vec<Element, V> inputs[SPAN_X];
      UNROLLED (int i = 0; i < SPAN_X; i++) inputs[i] = input(row, i);
      UNROLLED (int i = 0; i < SPAN_X; i++)
        UNROLLED (int out = 0; out < TILE_Y * TILE_X; out++) {
          const int tap_y = tap_between(out / TILE_X, row, WINDOW_Y, STRIDE_Y, DILATION_Y);
          const int tap_x = tap_between(out % TILE_X, i, WINDOW_X, STRIDE_X, DILATION_X);
          UNROLLED (int v = 0; v < V; v++)
            if (tap_y >= 0 && tap_x >= 0) sums[out][v] += widen(inputs[i][v]) * taps[tap_y][tap_x][v];
        }
    }
    const auto finish = [&](int out, const Vec<float, V> &sum, auto &&watch) {
      const int to_y = y + out / TILE_X, to_x = x + out % TILE_X;
      if ((OUT_Y % TILE_Y && to_y >= OUT_Y) || (OUT_X % TILE_X && to_x >= OUT_X)) return;
      const auto value = Epilogue::finish(p, image, to_y, to_x, channel, fixed,
                                          Epilogue::load(p, image, to_y, to_x, channel), sum, watch);
      if (watch.STORES)
        UNROLLED (int v = 0; v < V; v++) total[v] += value[v];
    };
    Suspicion suspicion;
    UNROLLED (int out = 0; out < TILE_Y * TILE_X; out++) finish(out, sums[out], suspicion);
    if (suspicion.is_raised()) inspect_each(sums, [&](int out, const auto &sum) { finish(out, sum, Inspection()); });
  }
};

#if EXPANDED
#include "expansion.cuh"
#else
// Reads the input where it lies. Tiles are numbered row by row, and each round takes the next DOWN of them.
struct Source {
  INLINE Source(const Params &, int) {}

  INLINE void filter(const Params &p, Filter &filter, int image, u32 round, int channel, bool works) {
    const u32 across = (OUT_X + TILE_X - 1) / TILE_X, tile = round * DOWN + threadIdx.x / ACROSS;
    const int y = tile / across * TILE_Y, x = tile % across * TILE_X;
    if (!works || y >= OUT_Y) return;
    filter.apply(p, image, y, x, channel, [&](int row, int column) {
      const int from_y = y * STRIDE_Y - BEFORE_Y + row, from_x = x * STRIDE_X - BEFORE_X + column;
      Vec<Element, V> lanes = {};
      if ((u32)from_y < IN_Y && (u32)from_x < IN_X) lanes = load_lanes<V>(input_at(p, image, from_y, from_x) + channel);
      return lanes;
    });
  }
};
#endif

KERNEL(THREADS, BLOCKS_PER_SM) {
  let_next_kernel_start();
  const int channel_block = BLOCK_INDEX % CHANNEL_BLOCKS;
  const int channel = channel_block * BLOCK_CHANNELS + threadIdx.x % ACROSS * V;
  const int part = BLOCK_INDEX / CHANNEL_BLOCKS % PARTS, image = BLOCK_INDEX / CHANNEL_BLOCKS / PARTS;
  const bool works = channel < CHANNELS && threadIdx.x < DOWN * ACROSS;
#if HIDDEN
  __shared__ __align__(16) Squeeze<DOWN, BLOCK_CHANNELS> squeeze;
  squeeze.fetch(p, channel_block);
#endif
  Filter filter;
  if (works) {
    UNROLLED (int tap = 0; tap < WINDOW_Y * WINDOW_X; tap++)
      filter.taps[tap / WINDOW_X][tap % WINDOW_X] = load_lanes<V, V, CONSTANT>(WEIGHTS + tap * CHANNELS + channel);
    filter.fixed = Epilogue::fixed(p, channel);
  }
  Source source(p, channel_block);

  await_previous_kernel();
  // An empty image has a block too, for its mean.
  ROLLED (int round = 0; round < ROUNDS && OUT_X > 0; round++)
    source.filter(p, filter, image, part * ROUNDS + round, channel, works);
#if HIDDEN
  if (threadIdx.x < DOWN * ACROSS)
    store_lanes<V>(&squeeze.sums[threadIdx.x / ACROSS][threadIdx.x % ACROSS * V], filter.total);
  await_copies<0>();
  squeeze.finish(p, image, channel_block, BLOCK_INDEX);
#endif
}
