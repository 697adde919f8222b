// Ranks that depend on data. To import the rest of a graph once for each rank would double it at every such node. So
// the node is postponed, as is each that uses it, until one gives the same rank either way. Only the nodes that lead
// to that one are imported both ways.
#pragma once

#include "onnx/importer.h"

// Of one scope.
typedef struct postponed {
  VEC(const onnx_node *) nodes;
  table outputs;  // by name
} postponed;

void postpone(arena *arena, postponed *waiting, const onnx_node *node);
bool uses_postponed(importer *importer, const postponed *waiting, const onnx_node *node);

// A graph of the postponed nodes and these, which stands within the scope that they are from.
const onnx_graph *make_excerpt(arena *arena, const postponed *waiting, const onnx_node *const *nodes, int count,
                               port_list outputs);
// The outputs of a node that its graph needs.
port_list needed_outputs(arena *arena, const node_order *order, const onnx_node *node);

// Whether a result says less than each branch that it comes from: its rank, or its elements as sizes.
bool is_blurred(const value *x);
// Whether the nodes from `first` on would give the same if they were run again.
bool is_repeatable(const graph *g, int first);
