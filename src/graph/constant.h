// What is known about a value before any run.
#pragma once

#include "graph/graph.h"
#include "graph/reference.h"

// The dense elements of a constant, computed on first use; NULL for any other value. They may be unaligned.
const void *value_data(module *module, value *x);
// The elements that are at hand; none if they have not been computed.
span value_bytes(const value *x);
// The elements of a small integer or bool tensor as dimensions, or NULL where they are not known.
const dim *value_dims(module *module, value *x);
// Whether all of x's elements are one known number, and which.
bool value_is_uniform(module *module, value *x, scalar *number);

// For builders: the simplest known form of the result of the node just appended.
value *fold(graph *g, node *fresh);
bool node_has_dynamic_attributes(const node *node);
// Whether to evaluate a node of static shapes would take a large tensor, and one far larger than its operands store.
bool node_is_overgrown(const node *node);
// False for such a node, unless it is a view; and for a skeleton that would keep the evaluator busy for seconds.
// A back end runs it instead.
bool node_is_cheap_to_fold(const node *node);
// `data` seen as a tensor with x's static shape.
tensor static_tensor(const value *x, stoker_type type, const void *data);
