// The IR as text, for people and for tests. It cannot be read back.
#pragma once

#include "graph/graph.h"

// A line for each node, such as `%3: float32[batch,8] = map.add %1, %2  # 'bias' (Add)`, with bodies indented.
void module_print(text *out, const module *module);
// Such as "float32[batch,8]" or "optional sequence of int64[?]".
const char *type_format(arena *arena, const value_type *type);
