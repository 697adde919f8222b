// Bands: the left operand of a batch-reduce product, copied so that each tap of a convolution is only an offset.
//
// A band holds the padded input that some lines of the output see, as consecutive positions of BRGEMM_BYTES each, once
// for each chunk of the channels. The product's rows are those positions, so the few between the end of one line and
// the start of the next give results that nobody wants. A stride splits the input into a plane for each phase. A matmul
// or a pointwise convolution is one long line with one tap.
#pragma once

#include "cpu/sliding.h"

// How a product's depth is cut into steps. It depends on no size that may change, so the weights can be packed for it.
typedef struct band_depth {
  stoker_type type;        // BF16, INT8 or UINT8
  bool folded;             // the channels are so few that a position holds all those under a row of the window
  int64_t taps, row_taps;  // in all, and in a row of the window
  int64_t run, chunks;     // each tap is a run of elements, in chunks. Steps go by chunk, and then by tap.
} band_depth;

// `channels` are those of one group.
band_depth band_depth_of(const stage *product, int64_t channels);

typedef struct band_axis {
  bool shared;  // taps of one phase share a plane, with a halo; otherwise each has its own
  int64_t planes, halo;
  int64_t input, stride, dilation, before;
  partition outputs;
} band_axis;

typedef struct band {
  const instruction_set *isa;
  band_depth depth;
  int64_t channels, images;
  band_axis down, across;  // the caller cuts their outputs into blocks, before band_reserve

  matrix input;
  const formula *computed;  // if it is not a matrix of the right type
  primitive *narrow;

  int64_t pitch, chunk_bytes;  // positions from line to line, and bytes from chunk to chunk
  const int64_t *offsets;      // by step
  int64_t piece;               // how many pixels are computed at once
  int64_t band_at, wide_at, narrow_at;
} band;

// The output pixels of a block.
typedef struct band_block {
  int64_t image;
  range lines, pixels;
} band_block;

band band_of(recorder *in, const stage *product, int64_t channels);
// Of the largest block, as the outputs are now cut.
int64_t band_bytes(const band *band);
void band_reserve(recorder *in, band *band);

static inline int64_t band_block_count(const band *band) {
  return band->images * band->down.outputs.parts * band->across.outputs.parts;
}
band_block band_block_at(const band *band, int64_t index);
// At `band_at` in the worker's memory.
void band_fill(const band *band, const worker *self, band_block block, int64_t group);
