// From an onnx_model back to an ONNX file: the inverse of onnx_parse.
#pragma once

#include "onnx/model.h"

typedef VEC(span) onnx_pieces;

// The file, in pieces to join or to write in order. Large pieces are the tensors' own bytes, so nothing large is
// copied. A tensor with an external location is written as a reference to that file, and any other with its data.
onnx_pieces onnx_serialize(arena *arena, const onnx_model *model);
