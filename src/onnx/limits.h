// How large a model may be. docs/guides/models.md lists these.
#pragma once

#include "onnx/model.h"

enum { DEEPEST_NESTING = 64, MOST_IMPORTED_NODES = 1 << 20 };
// What a body adds to the count of nodes each time it is imported, for the memory that its graph takes.
enum { NODES_PER_BODY = 16 };
#define LARGEST_SPARSE_TENSOR ((int64_t)1 << 31)  // bytes, once it is dense

// Refuses a model that would pass the limits with its functions inlined, in time linear in the size of the file.
void check_expansion(arena *arena, const onnx_model *model);
_Noreturn void fail_too_many_nodes(void);
_Noreturn void fail_too_deep(void);

// The text by which a node finds its function.
const char *function_key(arena *arena, const char *domain, const char *name, const char *overload);
