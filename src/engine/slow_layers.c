// Three plans compete: one with every layer that may be in 8 bits, one with none, and one without those whose kernels
// are slower than the floating-point ones. A layer's kernels also bear costs of its neighbours', so they only suggest
// that third plan, and the times of whole plans decide.
#include "engine/slow_layers.h"

#include <inttypes.h>
#include <math.h>

#include "engine/compile.h"
#include "engine/variants.h"

// A gain of less is within the noise, and not worth the error.
#define LEAST_GAIN 0.01

typedef struct entrant {
  variant *compiled;
  name_list spared;
  double *seconds;  // by schedule; NULL if it could not be timed
} entrant;

typedef struct race {
  arena *arena;
  stoker_engine *engine;
  entrant coded, floats;
} race;

static const plan *plan_of(const entrant *one) { return one->compiled->plan; }

static entrant enter(const race *state, name_list spared) {
  plan_times times = {state->arena, NULL};
  state->engine->source.settings.slow_layers = spared;
  variant *compiled = compile_and_time(state->engine, &times);
  if (compiled) arena_defer(state->arena, release_variant, compiled);
  return (entrant){compiled, spared, times.seconds};
}

// Whether it has a time at each of the sizes that the first entrant was tuned for.
static bool has_finished(const race *state, const entrant *one) {
  return one->seconds && plan_of(one)->schedules.count == plan_of(&state->coded)->schedules.count;
}

// ---- Sizes ----

static int64_t size_of(const race *state, int schedule) {
  const plan *first = plan_of(&state->coded);
  EACH (input, first->program->main->parameters) {
    const dim count = dynamic_element_count(first->program->dims, &input.type);
    if (count) return dim_evaluate(count, first->schedules.items[schedule].symbols);
  }
  return 0;
}

static bool pays(const race *state, const entrant *one, int schedule) {
  return one->seconds[schedule] < state->floats.seconds[schedule] * (1 - LEAST_GAIN);
}

// The least size from which on the entrant always pays: 0 if that is all, and INT64_MAX if there is none.
static int64_t least_paying_size(const race *state, const entrant *one) {
  const int count = plan_of(one)->schedules.count;
  int64_t failing = -1, least = INT64_MAX;
  for (int i = 0; i < count; i++)
    if (!pays(state, one, i)) failing = MAX(failing, size_of(state, i));
  for (int i = 0; i < count; i++)
    if (size_of(state, i) > failing) least = MIN(least, size_of(state, i));
  return failing < 0 ? 0 : least;
}

// The sum of the shares of the time that it saves at each size, if floats serve the sizes below those where it pays.
static double total_gain(const race *state, const entrant *one) {
  const int64_t least = least_paying_size(state, one);
  double gain = 0;
  for (int i = 0; i < plan_of(one)->schedules.count; i++)
    if (size_of(state, i) >= least) gain += 1 - one->seconds[i] / state->floats.seconds[i];
  return gain;
}

// ---- Layers ----

// The nodes whose stages share a kernel in either plan, as a disjoint set.
typedef struct cluster {
  struct cluster *parent;
  double loss;  // of 8 bits, as a share of the model's time
} cluster;

static const char *leader_of(const stage *work) { return work->origins.count ? work->origins.items[0]->name : ""; }

static cluster *cluster_of(table *clusters, const stage *work) {
  cluster **known = (cluster **)table_at_name(clusters, leader_of(work));
  if (!*known) *known = NEW(clusters->arena, cluster);
  cluster *root = *known;
  while (root->parent) root = root->parent;
  return root;
}

static void add_losses(table *clusters, const plan *whole, int index, double weight) {
  const schedule *tuned = &whole->schedules.items[index];
  EACH (part, whole->program->segments)
    EACH (next, tuned->segments[part->id]) {
      cluster *first = cluster_of(clusters, part->stages.items[next->first_stage]);
      first->loss += weight * kernel_seconds(part, next, tuned);
      for (int i = 1; i < next->stage_count; i++) {
        cluster *other = cluster_of(clusters, part->stages.items[next->first_stage + i]);
        if (other != first) first->loss += other->loss, other->parent = first;
      }
    }
}

// All of the entrant's in 8 bits, or with `clusters`, only those that lose by it.
static name_list coded_layers(const race *state, const entrant *one, table *clusters) {
  name_list names = {0};
  EACH (part, plan_of(one)->program->segments)
    EACH (work, part->stages)
      if (work->precision >= STOKER_PRECISION_INT8 && (!clusters || cluster_of(clusters, work)->loss > 0))
        PUSH(state->arena, names, leader_of(work));
  return names;
}

// Pinned layers stay in 8 bits, whatever an entrant would spare.
static int spared_count(const race *state, const entrant *one) {
  return coded_layers(state, &state->coded, NULL).count - coded_layers(state, one, NULL).count;
}

// At the sizes where 8 bits pay, or else at the largest.
static name_list losing_layers(const race *state) {
  const int count = plan_of(&state->coded)->schedules.count;
  int64_t largest = 0;
  for (int i = 0; i < count; i++) largest = MAX(largest, size_of(state, i));
  const int64_t least = MIN(least_paying_size(state, &state->coded), largest);
  table clusters = {.arena = state->arena};
  for (int i = 0; i < count; i++) {
    if (size_of(state, i) < least) continue;
    add_losses(&clusters, plan_of(&state->coded), i, 1 / state->floats.seconds[i]);
    add_losses(&clusters, plan_of(&state->floats), i, -1 / state->floats.seconds[i]);
  }
  return coded_layers(state, &state->coded, &clusters);
}

// ---- The race ----

static entrant find_fastest(race *state, int64_t *least_size) {
  state->floats = enter(state, coded_layers(state, &state->coded, NULL));
  if (!has_finished(state, &state->floats) || spared_count(state, &state->floats) <= 0) return state->coded;
  entrant best = state->coded;
  const name_list losing = losing_layers(state);
  if (losing.count && losing.count < state->floats.spared.count) {
    const entrant mixed = enter(state, losing);
    if (has_finished(state, &mixed) && total_gain(state, &mixed) > total_gain(state, &best)) best = mixed;
  }
  for (int i = 0; i < plan_of(&best)->schedules.count; i++)
    report(&state->engine->reporter, STOKER_LOG_DEBUG,
           "size %" PRId64 ": %.1f us in floats, %.1f in 8 bits, %.1f at best", size_of(state, i),
           state->floats.seconds[i] * 1e6, state->coded.seconds[i] * 1e6, best.seconds[i] * 1e6);
  const int64_t least = least_paying_size(state, &best);
  if (least == INT64_MAX) return state->floats;
  *least_size = least;
  return best;
}

static void announce(const race *state, const entrant *best) {
  const stoker_engine *engine = state->engine;
  const settings *kept = &engine->source.settings;
  if (kept->slow_layers.count)
    report(&engine->reporter, STOKER_LOG_INFO, "%s: %d of %d layers stay in floating point, which is faster than %s",
           engine->device->target.name, spared_count(state, best), state->floats.spared.count,
           precision_name(kept->precision));
  if (kept->least_coded_size)
    report(&engine->reporter, STOKER_LOG_INFO,
           "%s: inputs of fewer than %" PRId64 " elements get a plan in floating point, which is faster than %s",
           engine->device->target.name, kept->least_coded_size, precision_name(kept->precision));
}

static variant *run_race(arena *scratch, stoker_engine *engine) {
  settings *kept = &engine->source.settings;
  race state = {.arena = scratch, .engine = engine};
  state.coded = enter(&state, (name_list){0});
  if (!state.coded.compiled) return NULL;
  int64_t least_size = 0;
  entrant best = state.coded.seconds && coded_layers(&state, &state.coded, NULL).count
                     ? find_fastest(&state, &least_size)
                     : state.coded;
  kept->least_coded_size = least_size;
  if (least_size) best = enter(&state, best.spared);  // for its guard
  kept->slow_layers = (name_list){0};
  EACH (name, best.spared) PUSH(engine->arena, kept->slow_layers, arena_text(engine->arena, name));
  announce(&state, &best);
  best.compiled->references++;
  return best.compiled;
}

variant *compile_sparing_slow_layers(stoker_engine *engine) {
  const settings *kept = &engine->source.settings;
  if (kept->precision < STOKER_PRECISION_INT8 || !kept->clips.count || !kept->effort ||
      engine->device->memory == STOKER_MEMORY_HOST)
    return compile_as_hinted(engine, &engine->device->target, engine->device);
  variant *best = NULL;
  IN_SCRATCH(scratch, best = run_race(scratch, engine));
  return best;
}

void add_hinted_variants(stoker_engine *engine, variant *fresh) {
  add_variant(engine, fresh);
  variant *small = engine->source.settings.least_coded_size ? compile_for_small_sizes(engine) : NULL;
  if (small) add_variant(engine, small);
}
