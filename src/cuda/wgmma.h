// The Hopper routine for matrix products and convolutions, shared between its search and its writer.
// kernels/wgmma.cuh explains the terms.
#pragma once

#include "cuda/routine.h"

typedef enum feed { FEED_MATRIX, FEED_IM2COL, FEED_PATCH } feed;

// A stage as [rows, taps * channels] x [taps * channels, columns].
typedef struct product {
  stoker_type type;  // of both operands, but that integer weights are signed; FLOAT32 is TF32
  dim rows;
  int64_t columns, channels, taps;
  // Groups are merged until they fill a tile, with zeros between them. Each tile then has `channels` of its own.
  int64_t merged_groups, group_columns;  // 0 where there are no groups
  int row_bytes;
  coordinate row_axes, column_axis;  // of the result

  const window *window;  // NULL where the activations are a plain matrix
  view activations;      // [rows, channels], or with a window [N, H, W, channels]
  view weights;          // [columns, channels, taps]
  const term *staged;    // where the operand is an expression, the load in it that `activations` is
  bool unfolds;          // windows that tile the image are first copied out as a matrix, to scratch
} product;

// False if the routine cannot run the stage.
bool describe_product(const plan *of, const stage *work, product *found);

typedef struct tiling {
  int feed, columns, bands, consumers, alternate, resident, paired, split, slots, blocks_per_sm;
  enum { NO_NORM, NORM_TOO, NORM_ONLY } norm;  // whether it covers the next stage too, and leaves out what is between
} tiling;

static inline int tile_rows(const tiling *of) { return 64 * of->bands * (of->alternate ? 1 : of->consumers); }
static inline int64_t product_chunks(const product *of) {
  return ceil_div(of->channels * type_size(of->type), of->row_bytes);
}
static inline int64_t tile_steps(const product *problem, const tiling *of) {
  return product_chunks(problem) * (of->feed == FEED_PATCH ? 1 : problem->taps);
}
// Pixels along axis 0 (down) or 1 (across) of a tile's patch.
static inline int64_t patch_size(const product *problem, const tiling *of, int axis) {
  return (axis ? 8 : tile_rows(of) / 8) + (problem->window->size[axis] - 1) * problem->window->dilation[axis];
}

// Whether `norm` normalises whole rows of what the product stores.
bool norm_follows(const stage *work, const product *problem, const stage *norm);
// How many blocks run at once.
int64_t resident_blocks(const target *gpu, const product *problem, const tiling *of);
// Tiles of rows, counting a pair as one, times tiles of columns.
dim tile_count(const stage *work, const product *problem, const tiling *of);
int64_t slot_bytes(const product *problem, const tiling *of);
int64_t tiling_shared_bytes(const product *problem, const tiling *of);
// How many registers a consumer thread may have, and whether it must take some from the producer for that.
int consumer_registers(const tiling *of, bool *borrowed);
