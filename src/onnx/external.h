// Weights that a model keeps in other files. Attach each of onnx_model.external_files before importing.
#pragma once

#include "onnx/model.h"

// Whether a location is a relative path that stays within its folder.
bool onnx_is_plain_location(const char *location);

// Maps a file that the model at `model_path` names. It must lie in the model's folder or below. Links are followed
// only as far as that folder, or the folder that the model itself is a link into, as in Hugging Face's cache.
span onnx_map_external(arena *arena, const char *model_path, const char *location);

// Points the tensors kept in `location` at their parts of `bytes`, which must outlive the model.
void onnx_attach_external(onnx_model *model, const char *location, span bytes);
