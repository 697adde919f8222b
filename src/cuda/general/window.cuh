// The general pool and convolution, of any rank: a thread for each output pixel and vector of channels.
#include "combine.cuh"

// The input pixel that a tap of an output pixel meets, counted within one image; -1 if it is padding.
INLINE Index pixel_under(const Params &p, Index pixel, int tap) {
  constexpr int size[] = WINDOW, stride[] = STRIDE, dilation[] = DILATION;
  const Index before[] = BEFORE, inputs[] = INPUT_SIZES, outputs[] = OUTPUT_SIZES;
  Index found = 0, scale = 1;
  bool inside = true;
  UNROLLED (int i = RANK - 1; i >= 0; i--) {
    const Index here = pixel % outputs[i], shift = tap % size[i] * dilation[i] - before[i];
    const Index there = TRANSPOSED ? (here - shift) / stride[i] : here * stride[i] + shift;
    inside &= there >= 0 && there < inputs[i] && (!TRANSPOSED || (here - shift) % stride[i] == 0);
    found += there * scale;
    scale *= inputs[i];
    pixel /= outputs[i];
    tap /= size[i];
  }
  return inside ? found : -1;
}

KERNEL(THREADS) {
  begin_kernel();
  constexpr int V = Epilogue::WIDTH;
  const Index position = ((Index)BLOCK_INDEX * THREADS + threadIdx.x) * V;
  if (position >= COUNT) return;
  const Index channel = position % CHANNELS, pixel = position / CHANNELS % PIXELS, image = position / CHANNELS / PIXELS;
  Vec<Epilogue::Result, V> results = {};

#if POOL
  typedef Total<COMBINER, X::Value> Sum;
  constexpr int size[] = WINDOW, ROW = size[RANK - 1];
  constexpr int BATCH = TAPS <= 9 ? TAPS : ROW <= 13 ? ROW : 1;  // taps whose loads are in flight together
  Vec<Sum, V> sums = splat<V>(Sum{IDENTITY, -1});
  int count = 0;
  for (int first = 0; first < TAPS; first += BATCH) {
    Index from[BATCH];
    X::Loaded loaded[BATCH];
    UNROLLED (int i = 0; i < BATCH; i++)
      if ((from[i] = pixel_under(p, pixel, first + i)) >= 0) loaded[i] = X::load(p, image, from[i], channel);
    UNROLLED (int i = 0; i < BATCH; i++) {
      if (from[i] < 0) continue;
      const auto x = X::finish(p, image, from[i], channel, X::fixed(p, channel), loaded[i]);
      UNROLLED (int v = 0; v < V; v++) sums[v].add(x[v], from[i]);
      count++;
    }
  }
  UNROLLED (int v = 0; v < V; v++) results[v] = COMBINER == MEAN ? sums[v].result() / max(count, 1) : sums[v].result();
#else
  typedef Epilogue::Result T;
  const Index first_channel = channel / GROUP_FILTERS * GROUP_CHANNELS;
  for (int tap = 0; tap < TAPS; tap++) {
    const Index from = pixel_under(p, pixel, tap);
    for (Index c = 0; from >= 0 && c < GROUP_CHANNELS; c++)
      results[0] =
          fn_add(results[0], fn_mul(T(X::run(p, image, from, first_channel + c)[0]), T(W::run(p, channel, tap, c)[0])));
  }
#endif
  Epilogue::run(p, image, pixel, channel, results);
}
