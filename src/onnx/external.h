// Weights that a model keeps in other files.
#pragma once

#include "onnx/model.h"

// Whether a location is a relative path that stays within its folder.
bool onnx_is_plain_location(const char *location);

// The path of a file that the model at `model_path` names. It must lie in the model's folder or below. Links are
// followed only as far as that folder, or the folder that the model itself is a link into, as in Hugging Face's cache.
const char *onnx_find_external(arena *arena, const char *model_path, const char *location);

// How many bytes a tensor's type and shape need, or -1 if either is not valid.
int64_t onnx_tensor_bytes(const onnx_tensor *tensor);
// How many bytes an external tensor has in a file of this size. Fails if they lie beyond its end.
int64_t onnx_external_length(const onnx_tensor *tensor, int64_t file_size);
