// The precisions that the user, or an error budget, has set for single nodes.
#pragma once

#include "base/table.h"
#include "passes/passes.h"

typedef struct precision_pins {
  const pass_options *options;
  table raised;  // the names of options->raised_nodes
} precision_pins;

precision_pins pins_create(arena *arena, const pass_options *options);
// The last pattern that matches decides. The default if the node is not pinned.
stoker_precision pinned_precision(const precision_pins *pins, const node *node);
// Fails if a pattern matches no node. Call it before any node is merged into another.
void check_node_precisions(const module *module, const pass_options *options);
