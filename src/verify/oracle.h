// A context beside the reference evaluator: what verifying and calibrating share.
#pragma once

#include "context/context.h"
#include "graph/evaluate.h"

// ---- oracle.c. The queue has been entered. ----

// Host copies of the inputs now bound, and of the last run's outputs.
datum *copy_inputs(arena *arena, stoker_context *context);
datum *copy_outputs(arena *arena, stoker_context *context);
// The engine's model as no pass has changed it, specialised to these inputs as far as it must be.
module *import_for(arena *arena, stoker_context *context, const datum *inputs);
// Fails if the model draws random numbers, since no two runs of it agree.
void require_repeatable(const module *imported);
void fail_if_cancelled(const stoker_context *context);

// How far a result is from the one expected.
typedef struct deviation {
  // For floats, the largest difference over the largest finite magnitude expected; else the share of elements that
  // differ. Infinite where the shapes differ, or an infinity or a NaN is not matched.
  double error;
  double difference;    // the largest
  const char *problem;  // why the error is infinite, or NULL
} deviation;

deviation compare_tensors(const tensor *found, const tensor *expected);
// The worst of a sequence's items.
deviation compare_data(const datum *found, const datum *expected);
static inline deviation worse_of(deviation a, deviation b) { return b.error > a.error ? b : a; }

// ---- divergence.c ----

typedef struct suspect {
  const segment *segment;
  const kernel *kernel;  // NULL if the run launched none
  deviation deviation;
} suspect;

// Runs the context's kernels one at a time, each beside its stages as the reference evaluates them on the same memory.
// Returns the first that is beyond the tolerance, or else the worst. `restaged` is the plan's program, made afresh.
suspect find_divergence(arena *arena, stoker_context *context, const program *restaged, double tolerance);
