// A model under construction, for the files that implement stoker_graph.
#pragma once

#include "onnx/infer.h"

struct stoker_graph {
  arena *arena;
  stoker_graph *root;  // itself, unless it is a body
  onnx_graph *graph;

  // Only in the root:
  onnx_model *model;
  const onnx_graph *base;  // empty if it began with no model
  inference *inference;    // of all the bodies' values too, as their names differ
  int64_t opset;           // that of the nodes that are added
  table used;              // the names that a node or an output refers to
};

// Fails unless the name is free.
void define_value(stoker_graph *graph, const char *name, definition what);
// Notes a reference to a value, and returns a copy of its name.
const char *use_value(stoker_graph *graph, const char *name);
// A tensor that refers to `given`'s elements, or to a copy of them.
onnx_tensor *convert_constant(arena *arena, const char *name, const stoker_tensor *given, bool copy);
