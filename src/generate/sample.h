// The choice of each sequence's next token, as part of the graph.
#pragma once

#include "graph/build.h"

typedef enum sampling_way { TAKE_LIKELIEST, DRAW_FROM_ALL, DRAW_FROM_BEST, SAMPLING_WAYS } sampling_way;

// Each way has its own nodes, over all the rows or none of them, so that those not in use launch nothing.
typedef struct sampler {
  dim is_used[SAMPLING_WAYS];  // 1 for one of them, and 0 for the others
  dim candidates;              // how many are the best
  value *temperature, *top_p;  // FLOAT32 scalars
  value *seeds;                // integers [batch, 1], which differ from draw to draw
} sampler;

// INT64 [batch, 1], from logits [batch, vocabulary].
value *choose_tokens(graph *g, value *logits, const sampler *how);
