// What a build learns from samples: the ranges of the model's tensors, and which nodes an error budget needs in FP32.
#pragma once

#include "engine/oracle.h"

typedef struct calibration {
  const stoker_sample *samples;
  int count;
  const datum **expected;  // by sample, if there is an error budget: the reference's outputs
  name_list nodes;         // those that computed floats, in order
} calibration;

// Replaces the ranges in the engine's settings, and forgets its raised nodes. With no samples it does nothing.
calibration calibrate(arena *arena, stoker_engine *engine, const stoker_options *options);
// A context that lasts as long as the arena, with the sample bound to it.
stoker_context *bind_sample(arena *arena, stoker_engine *engine, const stoker_sample *sample);

// In budget.c. Chooses the raised nodes, and leaves the engine with the plan that was found to meet the budget.
void build_within_budget(arena *scratch, stoker_engine *engine, const calibration *on, double max_error);
