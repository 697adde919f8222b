// The choice of each sequence's next token, as part of the graph.
#pragma once

#include "graph/build.h"

// Each way has its own nodes, over all the rows or none of them, so that those not in use launch nothing.
typedef struct sampler {
  dim draws, ranks;  // 0 or 1, and not both 1: to draw from all the tokens, or from the best. Otherwise it is greedy.
  dim candidates;    // how many are the best
  value *temperature, *top_p;  // FLOAT32 scalars
  value *seeds;                // integers [batch, 1], which differ from draw to draw
} sampler;

// INT64 [batch, 1], from logits [batch, vocabulary].
value *choose_tokens(graph *g, value *logits, const sampler *how);
