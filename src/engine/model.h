// A file that has been opened: an ONNX model, or an engine.
#pragma once

#include "format/source.h"

struct stoker_model {
  atomic_int references;
  arena *arena;
  const char *path;  // NULL if it came from memory
  source source;
  arena *weights_holder;  // an engine that is the model's only owner takes the weights away by destroying it
  int engine_format;      // 0 for an ONNX model
  section_list plans;     // an engine file's signature and plans
  name_list files;        // the real paths of the ONNX file and its external data

  // What the public functions show.
  struct listing {
    arena *arena;
    VEC(stoker_node) nodes;
    VEC(stoker_port) inputs, outputs;
  } listing;
};

// Where a file's bytes are: in `bytes`, or else at `path`.
typedef struct file_origin {
  const char *path;
  span bytes;
} file_origin;

// The result has one reference, and no listing.
stoker_model *model_read(file_origin from, bool must_be_engine);
// Has the arena release one reference when it goes.
stoker_model *model_adopt(arena *owner, stoker_model *model);
// Puts the file's name, if it has one, before the message.
stoker_error *error_in_file(stoker_error *error, const char *path);
