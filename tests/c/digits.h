// The digits example as a workload for tests of stoker.h. DIGITS is its path.
#pragma once

#include <math.h>

#include "stoker.h"

enum { PIXELS = 28 * 28, CLASSES = 10, LARGEST_BATCH = 4 };

static inline stoker_options cpu_options(int threads) {
  stoker_options options = STOKER_OPTIONS_INIT;
  options.device = "cpu";
  options.threads = threads;
  return options;
}

// Gives the scores of the last of `batch` equal pictures.
static inline stoker_error *classify(stoker_context *context, int batch, float scores[CLASSES]) {
  float pictures[LARGEST_BATCH * PIXELS];
  for (int i = 0; i < batch * PIXELS; i++) pictures[i] = (float)(i % PIXELS % 7) / 7;
  const stoker_tensor input = {pictures, STOKER_FLOAT32, 4, .shape = (int64_t[]){batch, 1, 28, 28}};
  stoker_tensor output;
  stoker_error *error = stoker_context_set_input(context, "picture", &input);
  if (!error) error = stoker_context_run(context);
  if (!error) error = stoker_context_get_output(context, "probabilities", 0, &output);
  for (int i = 0; !error && i < CLASSES; i++) scores[i] = ((const float *)output.data)[(batch - 1) * CLASSES + i];
  return error;
}

static inline stoker_error *classify_once(stoker_engine *engine, int batch, float scores[CLASSES]) {
  stoker_context *context = NULL;
  stoker_error *error = stoker_context_create(engine, &context);
  if (!error) error = classify(context, batch, scores);
  stoker_context_release(context);
  return error;
}

static inline bool scores_agree(const float *a, const float *b) {
  for (int i = 0; i < CLASSES; i++)
    if (!(fabsf(a[i] - b[i]) < 1e-5f)) return false;
  return true;
}
