// The general pool, of any rank: a thread for each output pixel and vector of channels.
#include "combine.cuh"
#include "direct.cuh"

KERNEL(THREADS) {
  begin_kernel();
  constexpr int V = Epilogue::WIDTH;
  const Index position = ((Index)BLOCK_INDEX * THREADS + threadIdx.x) * V;
  if (position >= COUNT) return;
  // Neighbouring threads read neighbouring memory.
  const Index channel = PLANAR ? position / V / GIVEN_PIXELS * V % CHANNELS : position % CHANNELS;
  const Index pixel = position / (PLANAR ? V : CHANNELS) % GIVEN_PIXELS, image = position / CHANNELS / GIVEN_PIXELS;
  Vec<Epilogue::Result, V> results = {};

  typedef Total<COMBINER, X::Value> Sum;
  constexpr int size[] = GIVEN_WINDOW, ROW = size[GIVEN_RANK - 1];
  constexpr int BATCH = GIVEN_TAPS <= 9 ? GIVEN_TAPS : ROW <= 13 ? ROW : 1;  // taps whose loads are in flight together
  Vec<Sum, V> sums = splat<V>(Sum{IDENTITY, -1});
  int count = 0;
  for (int first = 0; first < GIVEN_TAPS; first += BATCH) {
    Index from[BATCH];
    X::Loaded loaded[BATCH];
    UNROLLED (int i = 0; i < BATCH; i++)
      if ((from[i] = pixel_under(p, pixel, first + i)) >= 0) loaded[i] = X::load(p, image, from[i], channel);
    UNROLLED (int i = 0; i < BATCH; i++) {
      if (from[i] < 0) continue;
      const auto x = X::finish(p, image, from[i], channel, X::fixed<CONSTANT>(p, channel), loaded[i]);
      UNROLLED (int v = 0; v < V; v++) sums[v].add(x[v], from[i]);
      count++;
    }
  }
  UNROLLED (int v = 0; v < V; v++) results[v] = COMBINER == MEAN ? sums[v].result() / max(count, 1) : sums[v].result();
  Epilogue::run(p, image, pixel, channel, results);
}
