// Changing a graph by local rules.
#pragma once

#include "graph/graph.h"

// Sees each node in order, bodies included and host ops excepted, with its inputs already rewritten and every
// use_count exact. It returns NULL to keep the node, which discards whatever it built, or else the value that replaces
// the result. The nodes that it built in `g` then take this one's place, and the rule sees them next.
// A replacement whose shape is not provably the same is declined.
typedef value *rewrite_rule(graph *g, node *node, void *context);

// One sweep, after which the module is swept clean. Returns how many nodes were replaced.
int rewrite(module *module, rewrite_rule *rule, void *context);

// Drops the nodes that nothing needs, and brings each value's use_count, only_user and owner up to date.
void remove_dead_nodes(module *module);

// Whether a rule may take `x` apart for its one user in `g`, with no work repeated or moved into a loop.
static inline bool is_private(const graph *g, const value *x) { return x->use_count == 1 && x->owner == g; }
