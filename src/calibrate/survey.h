// Measures every float tensor of a model as the CPU back end runs it in FP32.
#pragma once

#include "calibrate/histogram.h"
#include "engine/engine.h"

// Tensors that only rearrange one another share their histogram.
typedef struct surveyed_tensor {
  const char *name;
  histogram *values;
} surveyed_tensor;

// Of the finite values in one column. The sums are of their distances from the first, so that little cancels.
typedef struct column_tally {
  float low, high, first;
  int64_t count;
  double sum, squares;
} column_tally;

// For what a matmul reads, or for an image, whose rows are its pixels.
typedef struct column_tallies {
  column_tally *tallies;
  int64_t columns, rows;
  bool are_channels;
} column_tallies;

// One or the other.
typedef struct tally {
  histogram *values;
  column_tallies *columns;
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
// Gives a clip what is known of its tensor's columns, if there were enough rows to tell them apart.
void survey_describe_columns(arena *arena, const survey *survey, tensor_range *clip);
