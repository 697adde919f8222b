// The general convolution, of any rank: a thread for each filter and RUN output pixels.
#include "direct.cuh"

KERNEL(THREADS) {
  begin_kernel();
  const Index position = (Index)BLOCK_INDEX * THREADS + threadIdx.x, runs = (GIVEN_PIXELS + RUN - 1) / RUN;
  if (position >= COUNT) return;
  const Index filter = position % FILTERS, first = position / FILTERS % runs * RUN, image = position / FILTERS / runs;
  const auto sums = convolve_directly<Epilogue::Result, RUN>(p, image, first, filter);
  UNROLLED (int i = 0; i < RUN; i++)
    if (first + i < GIVEN_PIXELS) Epilogue::run(p, image, first + i, filter, {sums[i]});
}
