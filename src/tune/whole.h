// Timing a finished plan, to compare it with another of the same model.
#pragma once

#include "tune/tuner.h"

typedef struct plan_times {
  arena *arena;
  double *seconds;  // by schedule, for each segment to run once; NULL unless all could be timed
} plan_times;

// Runs a plan that has just been realised on made-up data. The timing cache keeps the figures, so a choice that rests
// on them can be repeated.
void time_plan(const plan *whole, const tuning *how, plan_times *found);
// Seconds for a kernel alone, as tuning found. One with no rivals was not timed, and gets an estimate.
double kernel_seconds(const segment *part, const kernel *chosen, const schedule *tuned);
