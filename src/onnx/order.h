// Which of a graph's nodes are needed, and in what order they can run.
#pragma once

#include "onnx/model.h"

typedef struct node_order {
  VEC(const onnx_node *) nodes;  // those that the outputs need, in the file's order as far as that is valid
  name_list free_names;          // what they use from the graphs around
  table initializers;            // by name
  table needed;                  // the names of the nodes' outputs that are used
} node_order;

// `known` remembers the answers, by graph. Fails on a cycle, and on a name that two nodes define.
const node_order *order_nodes(table *known, const onnx_graph *graph);

// A node's name for messages: its own, or else its first output's.
const char *node_label(const onnx_node *node);
