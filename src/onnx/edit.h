// Cutting a model at other inputs and outputs.
#pragma once

#include "onnx/model.h"

// A model that shares all with `model` but its ports. An input may name any value, which the caller then supplies;
// one with no type takes the type and shape that the model states for that name. An output needs only a name.
onnx_model *onnx_with_ports(arena *arena, const onnx_model *model, port_list inputs, port_list outputs);
