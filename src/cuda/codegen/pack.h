// Reading constant weights on the host, and writing them in the types that tensor cores take.
#pragma once

#include "cuda/codegen/writer.h"

// A constant view with its sizes as plain numbers.
typedef struct weights {
  const char *data;
  stoker_type type;
  int64_t sizes[MAX_RANK], strides[MAX_RANK];
} weights;

// Whether the view is of constants and wholly static, so that it can be packed.
bool is_packable(const view *view);
weights weights_of(const view *view);

// `offset` counts elements from the view's first.
static inline float weight_at(const weights *weights, int64_t offset) {
  if (weights->type != STOKER_FLOAT32) return (float)scalar_load(weights->type, weights->data, offset).f;
  float value;
  memcpy(&value, weights->data + offset * 4, sizeof value);
  return value;
}

// Stores a value as FLOAT16, as BFLOAT16, or for FLOAT32 rounded to TF32.
void pack_weight(stoker_type type, void *elements, int64_t index, float value);

// Where a column of weights goes, so that each thread's accumulators hold `span` consecutive ones: see strip.cuh.
static inline int64_t shuffled_column(int64_t column, int64_t span) {
  const int64_t within = column % (4 * span), thread = within / span, pair = within % span / 2;
  return column - within + 8 * pair + 2 * thread + column % 2;
}

// A 2-D convolution's filters for mma.sync, where a thread's share of each step's depth is one unit: 8 bytes of one
// tap's channels. As [tile of `columns`][step][pair of 8 columns][lane][2][unit].
buffer *pack_fragments(writer *w, const view *filters, stoker_type type, int64_t columns);
