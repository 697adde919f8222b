// The general non-maximum suppression: a block for each group. The result starts as the eligible boxes, and each box
// that is still there in its turn strikes out the later ones that it overlaps.

INLINE Vec<float, 4> box_at(const Params &p, Index box) {
  Vec<float, 4> corners;
  UNROLLED (int i = 0; i < 4; i++) corners[i] = Boxes::run(p, blockIdx.x, box, i)[0];
  return corners;
}

// Not contracted into FMAs, so that an IoU at the threshold falls on the same side as on the CPU.
INLINE float overlap(const Vec<float, 4> &a, const Vec<float, 4> &b) {
  const float height = fminf(a[2], b[2]) - fmaxf(a[0], b[0]), width = fminf(a[3], b[3]) - fmaxf(a[1], b[1]);
  const float common =
      height < 0 || width < 0 ? PIXEL_OVERLAP : __fmul_rn(height + PIXEL_OVERLAP, width + PIXEL_OVERLAP);
  const float both = __fmul_rn(a[2] - a[0] + PIXEL_AREAS, a[3] - a[1] + PIXEL_AREAS) +
                     __fmul_rn(b[2] - b[0] + PIXEL_AREAS, b[3] - b[1] + PIXEL_AREAS);
  return common > 0 ? common / (both - common) : 0;
}

KERNEL(THREADS) {
  begin_kernel();
  const Index group = blockIdx.x;
  const float threshold = Threshold::run(p, 0)[0];
  for (Index box = threadIdx.x; box < LENGTH; box += THREADS)
    Epilogue::run(p, group, box, Eligible::run(p, group, box));
  __syncthreads();
  for (Index box = 0; box < LENGTH; box++) {
    // Most boxes are usually out already, so they are passed over 32 at a time.
    const Index mine = box + threadIdx.x % 32;
    if (box % 32 == 0 && !__any_sync(~0u, mine < LENGTH && Target::run(p, group, mine)[0])) {
      box += 31;
      continue;
    }
    if (!Target::run(p, group, box)[0]) continue;
    const auto corners = box_at(p, box);
    const auto category = Classes::run(p, group, box)[0];
    for (Index later = box + 1 + threadIdx.x; later < LENGTH; later += THREADS) {
      if (Classes::run(p, group, later)[0] != category) continue;
      const float iou = overlap(corners, box_at(p, later));
      if (AT_THRESHOLD_TOO ? iou >= threshold : iou > threshold) Epilogue::run(p, group, later, {false});
    }
    __syncthreads();
  }
}
