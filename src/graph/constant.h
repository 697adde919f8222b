// What is known about a value before any run.
#pragma once

#include "graph/graph.h"

// The dense elements of a constant, computed on first use; NULL for any other value. They may be unaligned.
const void *value_data(module *module, value *x);
// The elements of a small integer or bool tensor as dimensions, or NULL where they are not known.
const dim *value_dims(module *module, value *x);
// Whether all of x's elements are one known number, and which.
bool value_is_uniform(module *module, value *x, scalar *number);

// For builders: the simplest known form of the result of the node just appended.
value *fold(graph *g, node *fresh);
bool node_has_dynamic_attributes(const node *node);
