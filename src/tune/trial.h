// Running candidate kernels on made-up data, to check them and to time them.
#pragma once

#include "plan/resident.h"

typedef struct trial trial;

// Enters a queue on the device until the arena goes.
trial *trial_begin(arena *arena, const plan *plan, device *on, const int64_t *symbols);

// Gives memory and data to all that these kernels touch, runs `oracle`, and keeps samples of what it wrote.
// Candidates must cover the same stages as the oracle. Returns the seconds that it took, launch and all.
double trial_prepare(trial *state, const batch *oracle, const kernel_list *candidates);
// Whether a candidate writes what the oracle did, as far as rounding allows.
bool trial_agrees(trial *state, const batch *candidate);
// Seconds for one run. It takes less care over one that is clearly slower than `to_beat`.
double trial_time(trial *state, const batch *candidate, double to_beat);

// Seconds for a whole segment, laid out in memory as in a real run. It takes `allowance` seconds or so at most.
double trial_time_segment(trial *state, const batch *whole, double allowance);
