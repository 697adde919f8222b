#pragma once

#include "graph/graph.h"

// A product with packed weights as one of rank 2, with its batch as more rows; NULL if it is one already.
value *flatten_packed_matmul(graph *g, const node *product);
