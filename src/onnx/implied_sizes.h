// A dynamic size of an input that the graph allows only one value for, such as a cache's `kv_cache_dim`, is static.
#pragma once

#include "onnx/import.h"

typedef struct implied_size {
  int input, axis;
  int64_t size;
} implied_size;
typedef VEC(implied_size) implied_list;

// Those that the checks of an imported graph show, unless the pins' examples have other sizes there.
implied_list find_implied_sizes(arena *arena, const import_request *request, const graph *main);
// Whether one of them was found for a symbol that several axes share, so that it may hold for only some of them.
bool rests_on_a_name(implied_list found, const graph *main);
