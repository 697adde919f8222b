// Which rows a block of a product takes: up to ROW_TILE, which with GROUPS all have the same weights.
#pragma once

struct RowTile {
  int first_row, end_row, group = 0;
  u32 rest;  // of the block's index, for its columns

  // The blocks that read the same weights are neighbours, so that all but one find them in the cache.
  INLINE RowTile(const Params &p, u32 index) {
    const u32 tiles = ROW_TILES;
    rest = index / tiles;
#ifdef GROUPS
    await_previous_kernel();
    find(p, index % tiles);
#else
    first_row = index % tiles * ROW_TILE, end_row = ROWS;
#endif
  }

#ifdef GROUPS
  static INLINE int start_of(const Params &p, int group) {
    return !group ? 0 : group >= GROUPS ? ROWS : min(max(Starts::run(p, group)[0], 0ll), (i64)ROWS);
  }

  // Each lane counts the tiles of one group at a time. A tile beyond them all has no rows.
  INLINE void find(const Params &p, int tile) {
    const int lane = threadIdx.x % 32;
    first_row = end_row = 0;
    UNROLLED_BY (4, int first = 0; first < GROUPS; first += 32) {
      const int start = start_of(p, first + lane), end = start_of(p, first + lane + 1);
      const int own = (max(end - start, 0) + ROW_TILE - 1) / ROW_TILE;
      int so_far = own;
      UNROLLED (int lanes = 1; lanes < 32; lanes *= 2) {
        const int earlier = __shfl_up_sync(~0u, so_far, lanes);
        if (lane >= lanes) so_far += earlier;
      }
      if (tile >= so_far - own && tile < so_far)
        first_row = start + (tile - so_far + own) * ROW_TILE, end_row = end, group = first + lane;
      tile -= __shfl_sync(~0u, so_far, 31);
    }
    const int finder = max(__ffs(__ballot_sync(~0u, end_row)) - 1, 0);
    first_row = __shfl_sync(~0u, first_row, finder), end_row = __shfl_sync(~0u, end_row, finder);
    group = __shfl_sync(~0u, group, finder);
  }
  INLINE bool is_empty() const { return !end_row; }
#else
  INLINE bool is_empty() const { return false; }
#endif
};
