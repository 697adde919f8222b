// Finds every box's rivals for nms.cuh. A block compares THREADS boxes with 32 earlier ones.
#include "boxes.cuh"

KERNEL(THREADS) {
  begin_kernel();
  const u32 tiles = (LENGTH + THREADS - 1) / THREADS, tile = blockIdx.x % tiles;
  const Index word = blockIdx.x / tiles % (u32)WORDS, group = blockIdx.x / tiles / (u32)WORDS;
  if (32 * word >= (tile + 1) * THREADS) return;

  __shared__ Box earlier[32];
  if (threadIdx.x < 32 && 32 * word + threadIdx.x < LENGTH)
    earlier[threadIdx.x] = Box::load_box(p, group, 32 * word + threadIdx.x);
  __syncthreads();
  const Index box = tile * THREADS + threadIdx.x, distance = box - 32 * word;
  if (box >= LENGTH || distance < 0 || !Eligible::run(p, group, box)[0]) return;
  mask_of(p, group, word, box) =
      Box::load_box(p, group, box).rivals(earlier, distance < 32 ? (1u << distance) - 1 : ~0u, Threshold::run(p, 0)[0]);
}
