// A convolution of any rank as a product, for every kernel family.
//
// A row is a position of the window, a column a filter, and the depth runs through the channels of each tap. A
// transposed convolution is an ordinary one for each phase of its stride, with the taps that land on that phase.
#pragma once

#include "cuda/codegen/expression.h"

typedef struct convolution {
  const stage *work;
  window taps;      // as the product sees them; those of a transposed convolution run through its filters backward
  shape positions;  // [images, filters, space...]: the result's shape, unless there are phases
  int64_t phases;
  coordinate pixels;  // the images and the space
  dim rows;
} convolution;

convolution describe_convolution(const stage *work);

static inline int64_t tap_count(const convolution *conv) { return size_product(conv->taps.size, conv->taps.rank); }
// Whether some phases have fewer taps than the product gives them, so that zeros fill the gaps.
bool has_uneven_phases(const convolution *conv);

// For a packer's settings.
typedef struct tap_order {
  int64_t taps[MAX_WINDOW_RANK];                                       // as the product sees them
  int64_t phase_strides[MAX_WINDOW_RANK], dilations[MAX_WINDOW_RANK];  // 0 unless it is transposed
} tap_order;

tap_order order_of_taps(const convolution *conv);
// Where a tap of a phase lies in each of the filters, which are [filters, channels, window...]. False in a gap.
bool find_tap(const tap_order *order, const strided *filters, int64_t phase, int64_t tap, int64_t *offset);

// Defines what phases.cuh needs.
void define_phases(writer *w, const convolution *conv);
