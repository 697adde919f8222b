// Timing a finished plan, to compare it with another of the same model.
#pragma once

#include "tune/tuner.h"

// Seconds for each segment to run once with a schedule's kernels, on made-up data; 0 if they cannot. The timing cache
// keeps the figure, so a choice that rests on it can be repeated.
double time_schedule(const plan *whole, const schedule *tuned, const tuning *how);
// Seconds for one of its kernels alone, as tuning found. One with no rivals was not timed, and gets an estimate.
double kernel_seconds(const segment *part, const kernel *chosen, const schedule *tuned);
