// Changes to a parsed ONNX model: the user's edits, and the sizes of its inputs.
#pragma once

#include "format/source.h"

// Fails if an edit names no value of the graph.
void apply_edits(arena *arena, onnx_model *model, const settings *edits);

// Drops the nodes, initializers and functions that no output needs. Returns the names of the values that went.
table drop_unneeded(arena *arena, onnx_model *model);

// Makes the dimensions static that `shape` has a size for, and gives the port that rank.
void fix_port_sizes(arena *arena, onnx_port *port, int rank, const int64_t *shape);

// What the model says of a port. The result does not refer to the model.
stoker_port describe_declared(arena *arena, const onnx_port *declared);
