// The types and shapes of a graph that is still growing. Each is found when it is first asked for, by importing only
// what it depends on, and is then remembered.
#pragma once

#include "onnx/import.h"

typedef struct inference inference;

// `model` supplies the opsets and the functions, and may gain more of both.
inference *inference_create(arena *arena, const onnx_model *model, plugin_hooks plugins);

// What a name stands for. Exactly one of the three is set.
typedef struct definition {
  const onnx_port *input;
  const onnx_tensor *constant;
  const onnx_node *node;
} definition;

// `what` must outlive the inference.
void inference_define(inference *in, const char *name, definition what);
// All NULL if nothing defines it.
definition inference_definition(const inference *in, const char *name);

// NULL where only the inputs of a run can tell the rank. Fails if a node on the way is invalid.
const value_type *inference_type(inference *in, const char *name);
// The dense elements, or NULL if they are not constant.
const void *inference_elements(inference *in, const char *name);
