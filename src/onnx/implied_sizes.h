// A dynamic size of an input that the graph allows only one value for, such as a cache's `kv_cache_dim`, is static.
#pragma once

#include "graph/graph.h"
#include "onnx/model.h"

// Writes such sizes into the declarations of the inputs that `main` was imported from. False if there are none.
bool fix_implied_sizes(arena *arena, port_list inputs, const graph *main);
