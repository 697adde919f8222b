#include <math.h>

#include "base/hash.h"
#include "base/size.h"
#include "plan/schedules.h"
#include "tune/contest.h"

enum { DEFAULT_GPU_EFFORT = 2, LONGEST_KERNEL = 16 };

// Of equal layers, the first one's code stands for all.
uint64_t key_of(const tuner *state, const contest *in, const kernel *candidate) {
  const uint64_t layer = timing_key(state->how->device, in->segment, candidate, state->symbols);
  const backend *compiler = state->plan->target.backend;
  if (!compiler->hash_code) return layer;
  uint64_t **known = (uint64_t **)table_at(state->code_hashes, &layer, sizeof layer);
  if (!*known) {
    dim_table *dims = state->plan->program->dims;
    const int dim_count = dims->nodes.count;
    *known = NEW(state->code_hashes->arena, uint64_t);
    IN_SCRATCH(scratch, **known = compiler->hash_code(scratch, state->plan, in->segment, candidate));
    dim_table_rewind(dims, dim_count);
  }
  return hash_bytes(layer, *known, sizeof **known);
}

// Empty axes count as 1, since a back end multiplies some of the sizes without the rest.
static bool is_vast(const shape *space, const int64_t *symbols) {
  double count = 1;
  for (int axis = 0; axis < space->rank; axis++)
    count *= fmax(fabs((double)dim_evaluate(space->dims[axis], symbols)), 1);
  return count > (double)DIM_LARGEST_SIZE;
}

static bool has_vast_tensor(const segment *part, const int64_t *symbols) {
  bool found = false;
  EACH (next, part->stages) {
    found |= is_vast(&next->epilogue.space, symbols);
    EACH (operand, next->operands) found |= is_vast(&operand.space, symbols);
  }
  return found;
}

// Sizes at which a back end's arithmetic cannot overflow: those to tune for, or else ones.
static const int64_t *sizes_to_propose_for(const tuner *state, const segment *part) {
  if (!has_vast_tensor(part, state->symbols)) return state->symbols;
  const int count = state->plan->program->dims->symbols.count;
  int64_t *ones = NEW_ARRAY(state->arena, int64_t, count);
  for (int i = 0; i < count; i++) ones[i] = 1;
  if (has_vast_tensor(part, ones))
    fail(STOKER_UNSUPPORTED, "Check the model's dimensions.", "a tensor would have more than 2^48 elements");
  return ones;
}

void hold_contests(tuner *state, int effort) {
  const program *code = state->plan->program;
  const int64_t limit = state->how->workspace_limit;
  state->contests = NEW_ARRAY(state->arena, contest, code->segments.count);
  EACH (part, code->segments) {
    contest *in = &state->contests[part->id];
    *in = (contest){part, NEW_ARRAY(state->arena, kernel_list, part->stages.count)};
    const int64_t *symbols = sizes_to_propose_for(state, part);
    for (site site = {state->plan, part, 0, symbols, effort}; site.stage < part->stages.count; site.stage++) {
      kernel_list proposals = {0};
      state->plan->target.backend->propose(&site, &proposals);
      for (int i = 0; i < proposals.count; i++) {
        kernel *next = proposals.items[i];
        if (next->scratch_bytes && limit >= 0 && dim_evaluate(next->scratch_bytes, symbols) > limit) continue;
        PUSH(state->arena, in->candidates[site.stage], next);
        if (next->unrivalled) break;
      }
    }
  }
  if (state->timings) keep_to_budget(state, effort);
}

bool is_contested(const contest *in, int stage) {
  for (int first = stage; first >= 0 && first > stage - LONGEST_KERNEL; first--)
    EACH (rival, in->candidates[first])
      if (first + rival->stage_count > stage && rival != LAST(in->candidates[stage])) return true;
  return false;
}

// With no time of its own, a first proposal is taken on trust, and any other is not.
static double cost_of(const tuner *state, const contest *in, const kernel *candidate) {
  const int64_t *known = state->timings ? timings_find(state->timings, key_of(state, in, candidate)) : NULL;
  const kernel_list *rivals = &in->candidates[candidate->first_stage];
  if (known) return (double)(*known - (*known == DISQUALIFIED && candidate == LAST(*rivals)));
  return candidate == rivals->items[0] ? 0 : 2.0 * DISQUALIFIED;
}

kernel_list fastest_cover(const tuner *state, const contest *in) {
  const int count = in->segment->stages.count;
  double *to_end = NEW_ARRAY(state->arena, double, count + 1);
  kernel **best = NEW_ARRAY(state->arena, kernel *, count);
  for (int stage = count - 1; stage >= 0; stage--)
    EACH (candidate, in->candidates[stage]) {
      const double cost = cost_of(state, in, candidate) + to_end[stage + candidate->stage_count];
      if (best[stage] && cost >= to_end[stage]) continue;
      best[stage] = candidate;
      to_end[stage] = cost;
    }
  kernel_list cover = {0};
  for (int stage = 0; stage < count; stage += best[stage]->stage_count) PUSH(state->plan->arena, cover, best[stage]);
  return cover;
}

uint64_t cover_key(const tuner *state, const contest *in, const kernel_list *cover) {
  uint64_t hash = 0;
  EACH (next, *cover) hash = hash_bytes(hash, &(uint64_t){key_of(state, in, next)}, sizeof hash);
  return hash;
}

uint64_t placing_key(const tuner *state, const contest *in, uint64_t cover, const kernel *chosen) {
  return hash_bytes(cover, &(uint64_t){key_of(state, in, chosen)}, sizeof cover);
}

static kernel_list choose(const tuner *state, const contest *in) {
  kernel_list cover = fastest_cover(state, in);
  const uint64_t whole = state->timings ? cover_key(state, in, &cover) : 0;
  for (int k = 0; state->timings && k < cover.count; k++) {
    const int64_t *winner = timings_find(state->timings, placing_key(state, in, whole, cover.items[k]));
    EACH (rival, in->candidates[cover.items[k]->first_stage])
      if (winner && key_of(state, in, rival) == (uint64_t)*winner) cover.items[k] = rival;
    const int64_t *time = timings_find(state->timings, key_of(state, in, cover.items[k]));
    cover.items[k]->picoseconds = time ? *time : 0;
  }
  return cover;
}

void realise_batches(plan *plan, const batch *batches, int count, const reporter *reporter) {
  for (const batch *work = batches; count && work < batches + count; work++)
    for (int k = 0; k < work->count; k++) {
      kernel *next = work->kernels[k];
      if (!next->scratch_bytes || next->scratch) continue;
      next->scratch = program_add_buffer(plan->program, BUFFER_LOCAL, next->scratch_bytes);
      kernel_use(plan, next, next->scratch);
    }
  plan->target.backend->realise(plan, batches, count, reporter);
}

// Works in a copy of the plan that shares its stages, and leaves no trace in the original.
static void measure_in_copy(arena *arena, const tuner *original, int effort) {
  tuner state = *original;
  state.arena = arena;
  state.plan = plan_trial_copy(arena, original->plan);
  hold_contests(&state, effort);
  measure_contests(&state, effort);
}

// Whether some schedule has about as much work, or these sizes lie between two.
static bool is_near_schedules(const plan *in, const schedule *fresh) {
  const double near = 3.5;
  bool above = false, below = false;
  EACH (other, in->schedules) {
    double theirs = 0, own = 0;
    for (int i = 0; i < in->program->segments.count; i++)
      theirs += (double)other.work[i], own += (double)fresh->work[i];
    above |= theirs * near > own;
    below |= theirs < own * near;
  }
  return above && below;
}

bool can_run(const segment *part, const int64_t *symbols) {
  stoker_error *error;
  CATCH(error, segment_check_sizes(part, symbols));
  stoker_error_release(error);
  return !error;
}

// Such as a sequence that is longer than the model has positions for.
static bool is_beyond_model(const plan *in, const int64_t *symbols) {
  EACH (part, in->program->segments)
    if (in->schedules.count && !can_run(part, symbols) && can_run(part, in->schedules.items->symbols)) return true;
  return false;
}

void add_schedule(plan *to, const int64_t *symbols, const tuning *how) {
  const program *code = to->program;
  if (is_beyond_model(to, symbols)) return;
  // The CPU's first proposals are good, and timing the others would take longer than all the rest of a build.
  const int effort = !how->device                                ? 0
                     : how->effort >= 0                          ? how->effort
                     : how->device->memory == STOKER_MEMORY_HOST ? 0
                                                                 : DEFAULT_GPU_EFFORT;
  tuner state = {.arena = arena_create(to->arena), .plan = to, .symbols = symbols, .how = how};
  state.code_hashes = &(table){.arena = state.arena};
  const schedule fresh = {arena_copy(to->arena, symbols, (size_t)code->dims->symbols.count * sizeof *symbols),
                          NEW_ARRAY(to->arena, kernel_list, code->segments.count),
                          NEW_ARRAY(to->arena, int64_t, code->segments.count)};
  EACH (part, code->segments) fresh.work[part->id] = segment_work(part, symbols);
  state.is_between = is_near_schedules(to, &fresh);
  if (how->device && (effort || how->timing_cache)) {
    timings *cache = timings_open(state.arena, how->device, how->timing_cache);
    state.timings = effort ? cache : NULL;
    const int dim_count = code->dims->nodes.count;
    if (effort) IN_SCRATCH(trials, measure_in_copy(trials, &state, effort));
    dim_table_rewind(code->dims, dim_count);
    timings_save(cache);
  }

  hold_contests(&state, effort);
  for (int i = 0; i < code->segments.count; i++) fresh.segments[i] = choose(&state, &state.contests[i]);
  PUSH(to->arena, to->schedules, fresh);
  arena_destroy(state.arena);
}

void realise_schedules(plan *plan, const reporter *reporter) {
  VEC(batch) batches = {0};
  EACH (tuned, plan->schedules)
    EACH (part, plan->program->segments)
      PUSH(plan->arena, batches, (batch){part, tuned.segments[part->id].items, tuned.segments[part->id].count});
  realise_batches(plan, batches.items, batches.count, reporter);
}
