#include "tune/whole.h"

#include "base/hash.h"
#include "tune/contest.h"
#include "tune/trial.h"

// Twice, the first time for a power limit to set in.
#define SECONDS_TO_TIME 0.06

static uint64_t key_of_batch(const device *on, const batch *work, const int64_t *symbols) {
  uint64_t hash = 1;
  for (int k = 0; k < work->count; k++) {
    hash = hash_bytes(hash, &(uint64_t){timing_key(on, work->segment, work->kernels[k], symbols)}, sizeof hash);
    EACH (code, work->kernels[k]->images) hash = hash_bytes(hash, code->bytes.data, code->bytes.size);
  }
  return hash;
}

static double time_batch(arena *scratch, const plan *whole, const batch *work, const int64_t *symbols, device *on) {
  trial *running = trial_begin(scratch, whole, on, symbols);
  trial_time_segment(running, work, SECONDS_TO_TIME);
  return trial_time_segment(running, work, SECONDS_TO_TIME);
}

static int64_t measure(const plan *whole, const batch *work, const int64_t *symbols, const tuning *how) {
  double seconds = 0;
  stoker_error *error;
  CATCH_IN_SCRATCH(error, scratch, seconds = time_batch(scratch, whole, work, symbols, how->device));
  return trial_is_skipped(error, how->reporter) ? DISQUALIFIED : (int64_t)(seconds * 1e12);
}

// 0 if it cannot be timed.
static double time_schedule(arena *scratch, const plan *whole, const schedule *tuned, const tuning *how) {
  timings *cache = timings_open(scratch, how->device, how->timing_cache);
  double picoseconds = 0;
  bool all_ran = true;
  EACH (part, whole->program->segments) {
    const batch work = {part, tuned->segments[part->id].items, tuned->segments[part->id].count};
    if (!work.count || !can_run(part, tuned->symbols)) continue;
    const uint64_t key = key_of_batch(how->device, &work, tuned->symbols);
    if (!timings_find(cache, key)) timings_put(cache, key, measure(whole, &work, tuned->symbols, how));
    all_ran &= *timings_find(cache, key) != DISQUALIFIED;
    picoseconds += (double)*timings_find(cache, key);
  }
  timings_save(cache);
  return all_ran ? picoseconds * 1e-12 : 0;
}

void time_plan(const plan *whole, const tuning *how, plan_times *found) {
  const int dim_count = whole->program->dims->nodes.count;
  double *seconds = NEW_ARRAY(found->arena, double, whole->schedules.count);
  bool all_ran = true;
  for (int i = 0; all_ran && i < whole->schedules.count; i++) {
    report_progress(how->reporter, "timing plans", i, whole->schedules.count);
    IN_SCRATCH(scratch, seconds[i] = time_schedule(scratch, whole, &whole->schedules.items[i], how));
    all_ran = seconds[i] > 0;
  }
  dim_table_rewind(whole->program->dims, dim_count);
  found->seconds = all_ran ? seconds : NULL;
}

double kernel_seconds(const segment *part, const kernel *chosen, const schedule *tuned) {
  return chosen->picoseconds ? (double)chosen->picoseconds * 1e-12
                             : rough_microseconds(part->stages.items[chosen->first_stage], tuned->symbols) * 1e-6;
}
