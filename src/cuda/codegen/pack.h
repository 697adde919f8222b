// What the GPU's packers share.
#pragma once

#include "cuda/codegen/writer.h"
#include "graph/arrangement.h"

// Whether the view is of constants and wholly static, so that it can be packed.
bool is_packable(const view *view);

// Where a column of weights goes, so that each thread's accumulators hold `span` consecutive ones: see strip.cuh.
static inline int64_t shuffled_column(int64_t column, int64_t span) {
  const int64_t within = column % (4 * span), thread = within / span, pair = within % span / 2;
  return column - within + 8 * pair + 2 * thread + column % 2;
}

// A list of 32-bit elements, of which threads read 16 each. As [64 elements][piece][thread][4], so that the pieces that
// four neighbours read at once lie in different banks of L1.
buffer *pack_for_quads(writer *w, const view *list);

// A 2-D convolution's filters for mma.sync, where a thread's share of each step's depth is one unit: 8 bytes of one
// tap's channels. As [tile of `columns`][step][pair of 8 columns][lane][2][unit].
buffer *pack_fragments(writer *w, const view *filters, stoker_type type, int64_t columns);
