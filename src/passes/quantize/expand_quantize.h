// Quantize and dequantize as plain maps, for those that no pass has absorbed into a product.
#pragma once

#include "graph/graph.h"

value *expand_quantize(graph *g, const node *quantize);
value *expand_dequantize(graph *g, const node *dequantize);
