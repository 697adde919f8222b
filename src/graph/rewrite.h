// Changing a graph by local rules.
#pragma once

#include "graph/graph.h"

// Sees each node in order, bodies included, with its inputs already rewritten. It may build nodes in `g`, which land
// before this one, and returns the value that replaces the node's result, or NULL to keep it. For a node with
// several results, it sets each one's `replacement` and returns NULL.
typedef value *rewrite_rule(graph *g, node *node, void *context);

// One sweep, after which the module is swept clean. Returns how many nodes were replaced.
int rewrite(module *module, rewrite_rule *rule, void *context);

// Drops the nodes that nothing needs, and brings each value's use_count and only_user up to date.
void remove_dead_nodes(module *module);
