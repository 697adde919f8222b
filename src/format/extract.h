// Taking the weights out of an ONNX model, so that what is left is a small graph that refers to them.
#pragma once

#include "format/weight_store.h"
#include "onnx/model.h"

// The external location of each weight in such a graph. Its offset is the weight's index.
#define WEIGHT_LOCATION "weights"

// Opens the external data file of that location.
typedef struct external_opener {
  os_input (*open)(void *user, arena *while_open, const char *location);
  void *user;
} external_opener;

// Copies the weights into `into`, and leaves references. Any other external tensor is read into the model. If the
// model's file is `expendable`, each weight's pages in it are given back once it is copied.
void extract_weights(arena *scratch, onnx_model *model, external_opener external, bool expendable, weight_store *into);

typedef VEC(onnx_tensor *) tensor_list;
// The tensors of such a graph that refer to weights, or that have been given theirs.
tensor_list weight_tensors(arena *arena, const onnx_model *model);
