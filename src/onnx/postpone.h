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
bool is_postponed(const postponed *waiting, const char *name);
bool uses_postponed(importer *importer, const postponed *waiting, const onnx_node *node);

// Imports a node that uses postponed ones, or postpones it too. False if it must not wait, and neither is done.
bool import_or_postpone(importer *importer, scope *in, postponed *waiting, const onnx_node *node);
// The graph's outputs, from the postponed nodes and all those from `position` on.
value_list import_remainder(importer *importer, const scope *in, const postponed *waiting, int position);
// An output that is still postponed at the end. Each is imported on its own, so that their ranks do not multiply.
value *import_postponed(importer *importer, const scope *in, const postponed *waiting, onnx_port *output);
