// One version of a model in the repository: its file, its options, and an engine for each device that serves it.
#pragma once

#include <pthread.h>

#include "errors.h"

typedef struct model {
  char *path, *plugin_paths;
  const char **plugins;
  stoker_options options;
  bool batches;  // the first axis of every tensor is Triton's batch
  pthread_mutex_t lock;
  struct placement *placements;
} model;

// `*opened` needs model_close after a failure too.
triton_error *model_open(triton_model *handle, model **opened);
void model_close(model *m);

// The engine that all instances on a device share. It lives as long as the model.
triton_error *model_engine(model *m, triton_kind kind, int gpu, stoker_engine **engine);
