// Windows at known sizes. Images are matrices with a row for each pixel and a column for each channel, and a line is
// the pixels that differ only along the last axis.
#pragma once

#include "cpu/formula.h"

typedef struct sliding {
  int rank;
  bool transposed;
  int64_t input[MAX_WINDOW_RANK], output[MAX_WINDOW_RANK];
  int64_t size[MAX_WINDOW_RANK], stride[MAX_WINDOW_RANK], dilation[MAX_WINDOW_RANK], before[MAX_WINDOW_RANK];
  int64_t images, taps;
  int64_t lines, width;  // of the output, over all images
} sliding;

// For a conv or pool stage.
sliding sliding_of(const recorder *in, const stage *stage);
// The axes that make an image's rows.
static inline axis_list pixel_axes(int rank) { return list_axes(axes_between(0, rank) & ~AXIS(1)); }

// And those of a convolution's weights, which have a column for each filter: the taps, then the channels.
static inline axis_list weight_rows(int rank) {
  return axes_joined(list_axes(axes_between(2, rank)), list_axes(AXIS(1)));
}
// Whether an operand is an image of FP32 in memory that is such a matrix, at any sizes.
bool is_dense_image(const expression *operand);
// Likewise, of INT8 or UINT8.
bool is_byte_image(const expression *operand);

// Which of some output pixels have an input pixel under a tap.
typedef struct reach {
  range pixels;       // counted from the first that was asked about
  int64_t input_row;  // of the first of them
  int64_t row_step;
} reach;

// Asks about `count` pixels of a line from `x` on: consecutive ones, or one in every `stride` if it is transposed.
reach sliding_reach(const sliding *sliding, int64_t line, int64_t x, int64_t count, int64_t tap);

static inline region region_reached(reach reach, range channels) {
  return (region){{reach.input_row, reach.pixels.count}, channels, reach.row_step};
}
