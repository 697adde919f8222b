// What a build learns from samples: the ranges of the model's tensors, the intervals that their 8-bit codes span, and
// which nodes an error budget needs in FP32.
#pragma once

#include "verify/oracle.h"

typedef struct solved_sample {
  const datum *inputs, *expected;
} solved_sample;

typedef struct calibration {
  VEC(solved_sample) samples;  // all of them for an error budget; else the first few, for 8 bits
  name_list nodes, layers;     // see survey.h
} calibration;

static inline bool has_samples(const stoker_options *options) {
  return options->calibration_count || options->next_sample;
}

// Replaces the ranges and clips in the engine's settings, and forgets what a budget raised. With no samples it does
// nothing.
calibration calibrate(arena *arena, stoker_engine *engine, const stoker_options *options);
// A context that lasts as long as the arena, and has run on these inputs.
stoker_context *run_on(arena *arena, stoker_engine *engine, const datum *inputs);

name_list copy_names(arena *arena, name_list names);

// In check.c. Runs the samples that were kept, and reports the error: with a warning, if it is large.
void check_on_samples(arena *scratch, stoker_engine *engine, const calibration *on);

// In budget.c. Chooses the raised and the unquantized nodes, and leaves the engine with the plan that was found to meet
// the budget.
void build_within_budget(arena *scratch, stoker_engine *engine, const calibration *on, double max_error);
