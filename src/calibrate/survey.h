// Measures every float tensor of a model as the CPU back end runs it in FP32.
#pragma once

#include "calibrate/histogram.h"
#include "engine/engine.h"

// Tensors that only rearrange one another share their histogram.
typedef struct surveyed_tensor {
  const char *name;
  histogram *values;
} surveyed_tensor;

// The largest finite magnitude in each column of what a matmul reads.
typedef struct column_peaks {
  float *peaks;
  int64_t columns, rows;
} column_peaks;

// One or the other.
typedef struct tally {
  histogram *values;
  column_peaks *columns;
} tally;

typedef struct survey {
  arena *arena;
  stoker_engine *engine;  // to run the samples on. It has the same ports as the one surveyed.
  VEC(surveyed_tensor) tensors;
  name_list nodes, layers;  // those that compute floats, and those with a conv or a matmul, in order

  int64_t done, total;  // for the progress that is reported during a run, which may cancel it

  plugin probe;
  table histograms, peaks, known_nodes, known_layers;  // by name
  VEC(tally) probed;                                   // by a probe's attribute
} survey;

survey *survey_create(arena *arena, const stoker_engine *engine);
// A copy of the tensor's peaks. Empty unless a matmul read enough of its rows to tell the columns apart.
peak_list survey_peaks(arena *arena, const survey *survey, const char *name);
