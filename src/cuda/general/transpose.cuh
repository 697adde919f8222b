// An epilogue alone, whose stores run ALONG one coordinate and whose loads run ACROSS another.
//
// A warp spans a few threads each way, so that every load and store uses whole sectors. The rest of each line is
// for the block's other warps, which find it in the nearest cache.

KERNEL(THREADS) {
  begin_kernel();
  constexpr int LANES_ALONG = 32 / LANES_ACROSS, WARPS_ACROSS = TILE_ACROSS / LANES_ACROSS;
  constexpr int STEP = THREADS / TILE_ACROSS * Epilogue::WIDTH;
  const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32, block = BLOCK_INDEX;
  const u32 tiles_across = (ACROSS + TILE_ACROSS - 1) / TILE_ACROSS,
            tiles_along = (ALONG + DEPTH * STEP - 1) / (DEPTH * STEP);
  const Index outer = block / tiles_along / tiles_across;
  const Index across = (Index)(block / tiles_along % tiles_across) * TILE_ACROSS + warp % WARPS_ACROSS * LANES_ACROSS +
                       lane / LANES_ALONG;
  const Index first = (Index)(block % tiles_along) * (DEPTH * STEP) +
                      (warp / WARPS_ACROSS * LANES_ALONG + lane % LANES_ALONG) * Epilogue::WIDTH;
  if (across >= ACROSS) return;
  Epilogue::Loaded loaded[DEPTH];
  UNROLLED (int i = 0; i < DEPTH; i++)
    if (first + i * STEP < ALONG) loaded[i] = Epilogue::load(p, outer, across, first + i * STEP);
  UNROLLED (int i = 0; i < DEPTH; i++)
    if (const Index along = first + i * STEP; along < ALONG)
      Epilogue::finish(p, outer, across, along, Epilogue::fixed<CONSTANT>(p, along), loaded[i]);
}
