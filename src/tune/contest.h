// The candidates for a segment's stages, and the choice among them. Shared by the tuner's own files.
#pragma once

#include "tune/timings.h"
#include "tune/tuner.h"

// In the timing cache, times are in picoseconds, and this marks a candidate that failed.
#define DISQUALIFIED ((int64_t)1 << 52)

typedef struct contest {
  const segment *segment;
  kernel_list *candidates;  // by first stage; the last of each is the general kernel
} contest;

typedef struct tuner {
  arena *arena;
  plan *plan;
  const int64_t *symbols;
  const tuning *how;
  timings *timings;    // NULL where nothing is timed
  contest *contests;   // by segment
  table *code_hashes;  // by timing_key
  bool is_between;     // the sizes only fill a gap among other schedules, so they get less time
} tuner;

// Under which the cache has a candidate's time. It covers the candidate's code, so an edited kernel is tried again.
uint64_t key_of(const tuner *state, const contest *in, const kernel *candidate);

// The sizes to tune for are guesses, and may be ones that the segment refuses.
bool can_run(const segment *part, const int64_t *symbols);

// Gathers every stage's proposals that keep to the workspace limit.
void hold_contests(tuner *state, int effort);
// On a typical GPU, so that it depends on nothing that a timing cache does not.
double rough_microseconds(const stage *work, const int64_t *symbols);
// Drops the candidates that are least worth their time to compile.
void keep_to_budget(const tuner *state, int effort);
// Whether a stage has rival kernels, counting those that start earlier and cover it.
bool is_contested(const contest *in, int stage);
// The quickest kernels that cover the segment, going by their times alone; with no times, the first proposals.
kernel_list fastest_cover(const tuner *state, const contest *in);
// The key under which the cache says which candidate does best in `chosen`'s place when all of `cover` runs.
uint64_t placing_key(const tuner *state, const contest *in, uint64_t cover, const kernel *chosen);
uint64_t cover_key(const tuner *state, const contest *in, const kernel_list *cover);

// Gives kernels their scratch and has the back end realise them.
void realise_batches(plan *plan, const batch *batches, int count, const reporter *reporter);

// Made-up data may hold a bad index and the device may be short of memory: such an error, which may be NULL, only skips
// a trial, and is released. Any other is passed on.
bool trial_is_skipped(stoker_error *error, const reporter *reporter);
// Fills the timing cache with whatever it lacks for these contests.
void measure_contests(tuner *state, int effort);
