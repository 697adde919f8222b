// Timing contests. First each candidate is checked and timed alone. Then, since kernels overlap and share the cache,
// the close runners-up are tried in their places in the whole segment.
#include <math.h>

#include "base/size.h"
#include "tune/contest.h"
#include "tune/trial.h"

// About how long the trials in place may take, for a segment that is slow enough to use it.
#define FINAL_SECONDS 0.9
// Beyond an eighth, how much slower alone a runner-up may be.
#define CLOSE_PICOSECONDS 6e5
// A segment that takes longer runs into the power limit.
#define LONG_SECONDS 1e-3

// Candidates for the same stages, and the general kernels to check them against.
typedef struct heat {
  const contest *contest;
  kernel_list oracle, candidates;
  double oracle_seconds;
} heat;

typedef struct meet {
  tuner *tuner;
  VEC(heat) heats;
  VEC(batch) to_realise;
  trial *trial;
} meet;

static void want_realised(meet *state, const contest *in, kernel_list kernels) {
  PUSH(state->tuner->arena, state->to_realise, (batch){in->segment, kernels.items, kernels.count});
}

// ---- Alone ----

static void enter_heats(meet *state, const contest *in, int stage, table *entered) {
  tuner *tuner = state->tuner;
  const int first = state->heats.count;
  EACH (candidate, in->candidates[stage]) {
    const uint64_t key = key_of(tuner, in, candidate);
    void **known = table_at(entered, &key, sizeof key);
    if (*known || timings_find(tuner->timings, key)) continue;
    *known = candidate;

    int position = first;
    while (position < state->heats.count && state->heats.items[position].oracle.count != candidate->stage_count)
      position++;
    if (position == state->heats.count) {
      PUSH(tuner->arena, state->heats, (heat){.contest = in});
      for (int i = 0; i < candidate->stage_count; i++)
        PUSH(tuner->arena, LAST(state->heats).oracle, LAST(in->candidates[stage + i]));
    }
    PUSH(tuner->arena, state->heats.items[position].candidates, candidate);
  }
}

static double check_and_time(const meet *state, const heat *in, kernel *candidate, double to_beat) {
  const batch alone = {in->contest->segment, &candidate, 1};
  // A general kernel can take a thousand times as long as the rest, and then one run says enough.
  if (candidate == in->oracle.items[0] && in->oracle_seconds > 20 * to_beat + 2e-3) return in->oracle_seconds;
  if (candidate == in->oracle.items[0] || trial_agrees(state->trial, &alone))
    return trial_time(state->trial, &alone, to_beat);
  const stage *work = alone.segment->stages.items[candidate->first_stage];
  report(state->tuner->how->reporter, STOKER_LOG_WARNING,
         "kernel '%s' gave a wrong result for node '%s' and will not be used; please report this", candidate->name,
         work->origins.count ? work->origins.items[0]->name : "");
  return INFINITY;
}

bool trial_is_skipped(stoker_error *error, const reporter *reporter) {
  if (!error) return false;
  const stoker_code code = stoker_error_code(error);
  if (code != STOKER_INVALID_ARGUMENT && code != STOKER_OUT_OF_MEMORY && code != STOKER_UNSUPPORTED) fail_with(error);
  report(reporter, STOKER_LOG_DEBUG, "a trial was skipped: %s", stoker_error_message(error));
  stoker_error_release(error);
  return true;
}

static bool forgive(const meet *state, stoker_error *error) {
  return trial_is_skipped(error, state->tuner->how->reporter);
}

static bool is_compiled(const kernel *candidate) {
  EACH (code, candidate->images)
    if (!code->bytes.size) return false;
  return true;
}

static void run_heat(const meet *state, heat *in) {
  const tuner *tuner = state->tuner;
  const kernel_list entered = in->candidates;
  in->candidates.count = 0;
  EACH (candidate, entered)
    if (is_compiled(candidate))
      in->candidates.items[in->candidates.count++] = candidate;
    else
      timings_put(tuner->timings, key_of(tuner, in->contest, candidate), DISQUALIFIED);
  const segment *part = in->contest->segment;
  stoker_error *error;
  CATCH(error, in->oracle_seconds =
                   trial_prepare(state->trial, &(batch){part, in->oracle.items, in->oracle.count}, &in->candidates));
  if (forgive(state, error)) return;

  double best = INFINITY;
  EACH (candidate, in->candidates) {
    double seconds = INFINITY;
    CATCH(error, seconds = check_and_time(state, in, candidate, best));
    forgive(state, error_within(error, "trying kernel '%s'", candidate->name));
    best = fmin(best, seconds);
    timings_put(tuner->timings, key_of(tuner, in->contest, candidate), (int64_t)fmin(seconds * 1e12, DISQUALIFIED));
    report(tuner->how->reporter, STOKER_LOG_DEBUG, "stage %d.%d: %.2f us, %s", part->id, candidate->first_stage,
           seconds * 1e6, candidate->name);
  }
}

// ---- In place ----

// The candidates that are nearly as quick alone as the chosen one, the quickest first.
static kernel_list runners_up(const tuner *state, const contest *in, const kernel *chosen, int most) {
  const int64_t *best = timings_find(state->timings, key_of(state, in, chosen));
  kernel_list found = {0};
  VEC(int64_t) times = {0};
  EACH (rival, in->candidates[chosen->first_stage]) {
    const int64_t *time = timings_find(state->timings, key_of(state, in, rival));
    if (rival == chosen || rival->stage_count != chosen->stage_count || !best || !time ||
        (double)*time > (double)*best * 1.125 + CLOSE_PICOSECONDS)
      continue;
    PUSH(state->arena, found, rival);
    PUSH(state->arena, times, *time);
    for (int position = found.count - 1; position && times.items[position - 1] > *time; position--) {
      found.items[position] = found.items[position - 1];
      times.items[position] = times.items[position - 1];
      found.items[position - 1] = rival;
      times.items[position - 1] = *time;
    }
  }
  // Launches that combine in many ways have more that are close.
  bool combines = false;
  EACH (rival, found) combines |= rival->reuses_code;
  found.count = MIN(found.count, combines ? 4 * most : most);
  return found;
}

// The kernels of a cover that are alike, which change together.
typedef struct placing {
  uint64_t key;
  VEC(int) positions;
  VEC(kernel_list) options;  // for each position: the chosen kernel, then its runners-up
  int winner;
} placing;

typedef struct final {
  const contest *contest;
  kernel_list cover;
  VEC(placing *) placings;
} final;

static final plan_final(meet *state, const contest *in, int effort) {
  tuner *tuner = state->tuner;
  final result = {.contest = in, .cover = fastest_cover(tuner, in)};
  const uint64_t whole = cover_key(tuner, in, &result.cover);
  table by_key = {.arena = tuner->arena};
  for (int k = 0; k < result.cover.count && result.cover.count > 1; k++) {
    kernel *chosen = result.cover.items[k];
    const uint64_t key = placing_key(tuner, in, whole, chosen);
    kernel_list options = {0};
    PUSH(tuner->arena, options, chosen);
    const kernel_list others = runners_up(tuner, in, chosen, 2 * effort);
    EACH (rival, others) PUSH(tuner->arena, options, rival);
    if (options.count == 1 || timings_find(tuner->timings, key)) continue;

    void **known = table_at(&by_key, &key, sizeof key);
    if (!*known)
      PUSH(tuner->arena, result.placings, *known = arena_copy(tuner->arena, &(placing){.key = key}, sizeof(placing)));
    placing *alike = *known;
    PUSH(tuner->arena, alike->positions, k);
    PUSH(tuner->arena, alike->options, options);
    want_realised(state, in, options);
  }
  if (result.placings.count) want_realised(state, in, result.cover);
  return result;
}

static void place(const final *in, const placing *alike, int option) {
  for (int i = 0; i < alike->positions.count; i++) {
    const kernel_list *options = &alike->options.items[i];
    in->cover.items[alike->positions.items[i]] = options->items[option < options->count ? option : 0];
  }
}

// Whether a short segment gained so much that the earlier choices may no longer be the best.
static bool run_final(const meet *state, const final *in) {
  const tuner *tuner = state->tuner;
  const batch whole = {in->contest->segment, in->cover.items, in->cover.count};
  int done = 0;
  bool has_gained = false;
  EACH (alike, in->placings) {
    report_progress(tuner->how->reporter, "timing kernels in place", done++, in->placings.count);
    // Timed afresh, since clocks drift; the first time for long enough that a power limit sets in.
    const double allowance = FINAL_SECONDS / in->placings.count / alike->options.items->count;
    if (done == 1) trial_time_segment(state->trial, &whole, FINAL_SECONDS / 8);
    double best = trial_time_segment(state->trial, &whole, allowance);
    const int holder = alike->winner;
    for (int option = 0; option < alike->options.items->count; option++) {
      if (option == holder) continue;
      place(in, alike, option);
      const double seconds = trial_time_segment(state->trial, &whole, allowance);
      // Under a power limit, long runs vary by about a percent, so a rival must win clearly and twice.
      const double to_beat = best * (best > LONG_SECONDS ? 0.99 : 0.999);
      if (seconds > to_beat) continue;
      place(in, alike, alike->winner);
      if (seconds > to_beat / best * trial_time_segment(state->trial, &whole, allowance)) continue;
      has_gained |= done > 1 && best < LONG_SECONDS && seconds < 0.99 * best;
      best = seconds;
      alike->winner = option;
    }
    place(in, alike, alike->winner);
    const kernel *chosen = in->cover.items[alike->positions.items[0]];
    timings_put(tuner->timings, alike->key, (int64_t)key_of(tuner, in->contest, chosen));
    report(tuner->how->reporter, STOKER_LOG_DEBUG, "stage %d.%d in place: %.1f us in all, %s", whole.segment->id,
           chosen->first_stage, best * 1e6, chosen->name);
  }
  return has_gained;
}

// Short kernels start early only if they fit beside their neighbours, so their choices depend on each other.
static void run_finals(const meet *state, const final *in) {
  enum { MOST_PASSES = 3 };
  for (int pass = 0; pass < MOST_PASSES; pass++)
    if (!run_final(state, in)) return;
}

// Realises what is wanted, and starts a trial of it in an arena of its own.
static arena *begin_trial(meet *state) {
  const tuner *tuner = state->tuner;
  const double began = os_seconds();
  realise_batches(tuner->plan, state->to_realise.items, state->to_realise.count, tuner->how->reporter);
  report(tuner->how->reporter, STOKER_LOG_DEBUG, "candidates were ready after %.2f s, with %d images in all",
         os_seconds() - began, tuner->plan->images.count);
  state->to_realise.count = 0;
  arena *arena = arena_create(tuner->arena);
  state->trial = trial_begin(arena, tuner->plan, tuner->how->device, tuner->symbols);
  return arena;
}

void measure_contests(tuner *state, int effort) {
  meet meet = {.tuner = state};
  VEC(const contest *) open = {0};
  table entered = {.arena = state->arena};
  EACH (part, state->plan->program->segments)
    if (can_run(part, state->symbols)) PUSH(state->arena, open, &state->contests[part->id]);
  EACH (in, open)
    for (int stage = 0; stage < in->segment->stages.count; stage++)
      if (is_contested(in, stage)) enter_heats(&meet, in, stage, &entered);
  EACH (next, meet.heats) {
    want_realised(&meet, next.contest, next.oracle);
    want_realised(&meet, next.contest, next.candidates);
  }

  arena *trial_arena = meet.heats.count ? begin_trial(&meet) : NULL;
  for (int i = 0; i < meet.heats.count; i++) {
    report_progress(state->how->reporter, "timing kernels", i, meet.heats.count);
    run_heat(&meet, &meet.heats.items[i]);
  }
  arena_destroy(trial_arena);
  if (effort < 2 || state->is_between || state->how->device->memory == STOKER_MEMORY_HOST) return;

  VEC(final) finals = {0};
  EACH (in, open) PUSH(state->arena, finals, plan_final(&meet, in, effort));
  if (meet.to_realise.count) begin_trial(&meet);
  EACH (next, finals) {
    stoker_error *error;
    CATCH(error, run_finals(&meet, &next));
    forgive(&meet, error);
  }
}
