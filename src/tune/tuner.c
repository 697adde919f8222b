#include <math.h>

#include "base/hash.h"
#include "base/size.h"
#include "tune/contest.h"

enum { DEFAULT_GPU_EFFORT = 2, LONGEST_KERNEL = 16 };

// How many candidates before this one come from the same routine and cover the same stages.
static int rank_among_rivals(const kernel_list *rivals, int index) {
  int rank = 0;
  for (int i = 0; i < index; i++)
    rank += rivals->items[i]->routine == rivals->items[index]->routine &&
            rivals->items[i]->stage_count == rivals->items[index]->stage_count;
  return rank;
}

// Compiling is most of a build's time, so where a model has many different layers, each gets fewer candidates.
static void keep_to_budget(const tuner *state, int effort) {
  enum { DEEPEST = 64 };
  const int budget = effort == 1 ? 160 : effort == 2 ? 230 : INT32_MAX, segments = state->plan->program->segments.count;
  int distinct[DEEPEST] = {0};
  table seen = {.arena = state->arena};
  for (const contest *in = state->contests; in < state->contests + segments; in++)
    for (const kernel_list *rivals = in->candidates; rivals < in->candidates + in->segment->stages.count; rivals++)
      for (int i = 0; i < rivals->count; i++) {
        void **known = table_at(&seen, &(uint64_t){key_of(state, in, rivals->items[i])}, sizeof(uint64_t));
        distinct[MIN(rank_among_rivals(rivals, i), DEEPEST - 1)] += !*known;
        *known = rivals->items[i];
      }

  int depth = 2;
  for (int total = distinct[0] + distinct[1]; depth < DEEPEST && (total += distinct[depth]) <= budget;) depth++;
  for (const contest *in = state->contests; in < state->contests + segments; in++)
    for (kernel_list *rivals = in->candidates; rivals < in->candidates + in->segment->stages.count; rivals++) {
      kernel_list kept = {0};
      for (int i = 0; i < rivals->count; i++)
        if (i == rivals->count - 1 || rank_among_rivals(rivals, i) < depth) PUSH(state->arena, kept, rivals->items[i]);
      *rivals = kept;
    }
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
  program *code = arena_copy(arena, original->plan->program, sizeof *code);
  code->arena = arena;
  code->buffers.capacity = code->buffers.count;
  plan *copy = NEW(arena, plan);
  *copy = (plan){.arena = arena,
                 original->plan->target,
                 original->plan->precision,
                 .program = code,
                 .is_trial = true,
                 .shared.arena = arena};

  tuner state = *original;
  state.arena = arena;
  state.plan = copy;
  hold_contests(&state, effort);
  measure_contests(&state, effort);
}

void add_schedule(plan *to, const int64_t *symbols, const tuning *how) {
  const program *code = to->program;
  // The CPU's first proposals are good, and timing the others would take longer than all the rest of a build.
  const int effort = !how->device                                ? 0
                     : how->effort >= 0                          ? how->effort
                     : how->device->memory == STOKER_MEMORY_HOST ? 0
                                                                 : DEFAULT_GPU_EFFORT;
  tuner state = {.arena = arena_create(to->arena), .plan = to, .symbols = symbols, .how = how};
  if (how->device && (effort || how->timing_cache)) {
    timings *cache = timings_open(state.arena, how->device, how->timing_cache);
    state.timings = effort ? cache : NULL;
    const int dim_count = code->dims->nodes.count;
    if (effort) IN_SCRATCH(trials, measure_in_copy(trials, &state, effort));
    dim_table_rewind(code->dims, dim_count);
    timings_save(cache);
  }

  hold_contests(&state, effort);
  const schedule fresh = {arena_copy(to->arena, symbols, (size_t)code->dims->symbols.count * sizeof *symbols),
                          NEW_ARRAY(to->arena, kernel_list, code->segments.count)};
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
