// Checks what every pass may assume of a module, and must leave true.
#pragma once

#include "graph/graph.h"

// Values and symbols are defined once, before their uses and in a graph that encloses them, and each node's operands
// and results fit its op. Sizes that are checked at run time need only be able to be equal. A failure is an internal
// error that names the node.
void module_verify(const module *module);
