// What is known about a value before any run.
#pragma once

#include "graph/graph.h"
#include "graph/recipe.h"

// How a constant follows from the model's weights.
const recipe *value_recipe(module *module, value *x);
// The dense elements of a constant; NULL for any other value. They may be unaligned. They are computed on first use
// and kept, so large ones are better read from their recipe.
const void *value_data(module *module, value *x);
// A new OP_CONSTANT.
value *ir_from_recipe(graph *g, const recipe *made);
// One that a packer makes of other constants.
value *ir_pack(graph *g, packing how, value_type type, value *const *inputs, int count);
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
