// Common subexpressions: nodes that compute the same are kept once.
#pragma once

#include "graph/graph.h"

// For a rewrite rule, on a node that it would otherwise keep. Returns an earlier value that equals the node's result,
// or NULL after adding the node to `known`.
value *find_twin(table *known, graph *g, const node *current);

// Everything that tells one node from another, as words.
typedef VEC(int64_t) signature;
void sign_attributes(arena *arena, signature *to, const node *node);
