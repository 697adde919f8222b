// Meets an error budget by experiment, since no estimate of a node's sensitivity is as good as a run.
//
// Narrow floats harm a few nodes much and the rest hardly at all. So with every node raised to FP32, it tries lowering
// them a stretch at a time, and halves a stretch that breaks the budget. Eight bits harm every layer somewhat. So it
// then ranks the layers by the error that each causes alone, and quantizes as many of the mildest as the budget allows.
#include <math.h>
#include <stdlib.h>

#include "calibrate/calibrate.h"
#include "engine/compile.h"
#include "engine/variants.h"

enum { MOST_TRIALS = 64, MOST_RANKED = 48, SAMPLES_TO_RANK = 8 };

typedef struct stretch {
  int first, count;
  double error;  // once it is ranked
} stretch;

typedef struct choice {
  const bool *raised;       // by node
  const bool *unquantized;  // by layer
} choice;

typedef struct search {
  arena *arena;
  stoker_engine *engine;
  const calibration *on;
  double max_error;
  int effort;
  VEC(choice) choices;  // that met the budget, each narrower than the one before
} search;

typedef struct outcome {
  deviation deviation;
  const char *output;
} outcome;

// ---- Trials ----

static name_list names_where(arena *arena, name_list names, const bool *chosen) {
  name_list found = {0};
  for (int i = 0; i < names.count; i++)
    if (chosen[i]) PUSH(arena, found, names.items[i]);
  return found;
}

static void replace_plans(const search *state, choice chosen, int effort) {
  stoker_engine *engine = state->engine;
  settings *kept = &engine->source.settings;
  kept->effort = effort;
  kept->raised_nodes = names_where(state->arena, state->on->nodes, chosen.raised);
  kept->unquantized_nodes = names_where(state->arena, state->on->layers, chosen.unquantized);
  while (engine->variants.count) variant_release(engine->variants.items[--engine->variants.count]);
  variant *fresh = compile_as_hinted(engine, &engine->device->target, effort ? engine->device : NULL);
  if (fresh) add_variant(engine, fresh);
  choose_fitting_variants(engine);
}

static outcome compare_outputs(arena *scratch, stoker_engine *engine, const solved_sample *solved) {
  stoker_context *context = run_on(scratch, engine, solved->inputs);
  const datum *found = NULL;
  ON_QUEUE(context, found = copy_outputs(scratch, context));
  outcome worst = {0};
  for (int i = 0; i < engine->signature.outputs.count; i++) {
    const deviation off = compare_data(&found[i], &solved->expected[i]);
    if (off.error > worst.deviation.error) worst = (outcome){off, engine->signature.outputs.items[i].name};
  }
  return worst;
}

static outcome run_sample(const search *state, int sample) {
  arena *scratch = arena_create(state->arena);
  const outcome found = compare_outputs(scratch, state->engine, &state->on->samples.items[sample]);
  arena_destroy(scratch);
  return found;
}

static bool is_within(const search *state, outcome found) { return found.deviation.error <= state->max_error; }

// Runs the samples until one breaks the budget.
static outcome try_choice(const search *state, choice chosen, int effort) {
  replace_plans(state, chosen, effort);
  outcome worst = {0};
  for (int sample = 0; sample < state->on->samples.count && is_within(state, worst); sample++) {
    const outcome found = run_sample(state, sample);
    if (found.deviation.error > worst.deviation.error) worst = found;
  }
  return worst;
}

static bool keep_if_within(search *state, choice chosen) {
  const bool within = is_within(state, try_choice(state, chosen, 0));
  if (within) PUSH(state->arena, state->choices, chosen);
  return within;
}

// A copy of `count` flags, with those of some stretches cleared.
static const bool *clear_stretches(arena *arena, const bool *flags, int count, const stretch *these, int stretches) {
  bool *copy = arena_copy(arena, flags, (size_t)count);
  for (int i = 0; i < stretches; i++) memset(copy + these[i].first, false, (size_t)these[i].count);
  return copy;
}

// ---- From FP32 to narrow floats ----

static void lower_stretches(search *state) {
  const int count = state->on->nodes.count;
  VEC(stretch) queue = {0};
  PUSH(state->arena, queue, (stretch){.count = count});
  for (int trial = 0; trial < MIN(queue.count, MOST_TRIALS); trial++) {
    report_progress(&state->engine->reporter, "meeting the error budget", trial, MOST_TRIALS);
    const stretch next = queue.items[trial];
    choice lower = LAST(state->choices);
    lower.raised = clear_stretches(state->arena, lower.raised, count, &next, 1);
    if (keep_if_within(state, lower) || next.count < 2) continue;
    PUSH(state->arena, queue, (stretch){.first = next.first, next.count / 2});
    PUSH(state->arena, queue, (stretch){.first = next.first + next.count / 2, next.count - next.count / 2});
  }
}

// ---- From floats to 8 bits ----

static choice quantizing(const search *state, choice from, const stretch *these, int count) {
  return (choice){from.raised, clear_stretches(state->arena, from.unquantized, state->on->layers.count, these, count)};
}

static int by_error(const void *left, const void *right) {
  const stretch *a = left, *b = right;
  return a->error != b->error ? (a->error > b->error) - (a->error < b->error) : a->first - b->first;
}

static const stretch *rank_layers(const search *state, choice in_floats, int count) {
  const int64_t layers = state->on->layers.count, samples = state->on->samples.count;
  const int64_t used = MIN(samples, SAMPLES_TO_RANK);
  stretch *ranked = NEW_ARRAY(state->arena, stretch, count);
  for (int i = 0; i < count; i++) {
    report_progress(&state->engine->reporter, "ranking layers", i, count);
    ranked[i].first = (int)(i * layers / count);
    ranked[i].count = (int)((i + 1) * layers / count) - ranked[i].first;
    replace_plans(state, quantizing(state, in_floats, &ranked[i], 1), 0);
    for (int position = 0; position < used; position++)
      ranked[i].error += run_sample(state, (int)(position * samples / used)).deviation.error;
  }
  qsort(ranked, (size_t)count, sizeof *ranked, by_error);
  return ranked;
}

static void quantize_mildest(search *state) {
  const choice in_floats = LAST(state->choices);
  const int count = MIN(state->on->layers.count, MOST_RANKED);
  if (keep_if_within(state, quantizing(state, in_floats, &(stretch){.count = state->on->layers.count}, 1))) return;
  const stretch *ranked = rank_layers(state, in_floats, count);
  for (int within = 0, beyond = count; beyond - within > 1;) {
    const int middle = (within + beyond) / 2;
    *(keep_if_within(state, quantizing(state, in_floats, ranked, middle)) ? &within : &beyond) = middle;
  }
}

// ---- The search ----

static _Noreturn void fail_budget(const search *state, outcome best) {
  fail(
      STOKER_UNSUPPORTED,
      "Allow a larger error, and pin no node or output to a narrow type. `stoker verify` shows where errors arise.",
      "an error of at most %g cannot be reached: with every node in fp32, the output '%s' has %s", state->max_error,
      best.output,
      best.deviation.problem ? best.deviation.problem : format(state->arena, "an error of %.3g", best.deviation.error));
}

static const bool *flags(arena *arena, int count, bool value) {
  return memset(NEW_ARRAY(arena, bool, count), value, (size_t)count);
}

static outcome find_plan(search *state) {
  const bool may_quantize = state->engine->source.settings.precision >= STOKER_PRECISION_INT8;
  const choice widest = {flags(state->arena, state->on->nodes.count, true),
                         flags(state->arena, state->on->layers.count, may_quantize)};
  outcome found = try_choice(state, widest, 0);
  if (!is_within(state, found)) fail_budget(state, found);
  PUSH(state->arena, state->choices, widest);
  lower_stretches(state);
  if (may_quantize) quantize_mildest(state);

  // Tuned kernels round differently from those of the trials, so a choice that only just passed may have to go.
  do found = try_choice(state, state->choices.items[--state->choices.count], state->effort);
  while (!is_within(state, found) && state->choices.count);
  if (!is_within(state, found)) fail_budget(state, found);
  return found;
}

void build_within_budget(arena *scratch, stoker_engine *engine, const calibration *on, double max_error) {
  settings *kept = &engine->source.settings;
  const reporter users = engine->reporter;
  const bool forbid_compiling = engine->forbid_compiling;
  engine->reporter.log = NULL;  // every trial would repeat the same notes
  engine->forbid_compiling = false;
  const outcome found = find_plan(&(search){scratch, engine, on, max_error, .effort = kept->effort});
  engine->reporter = users;
  engine->forbid_compiling = forbid_compiling;

  kept->raised_nodes = copy_names(engine->arena, kept->raised_nodes);
  kept->unquantized_nodes = copy_names(engine->arena, kept->unquantized_nodes);
  const char *spared = kept->precision < STOKER_PRECISION_INT8
                           ? ""
                           : format(scratch, ", and %d of %d layers spared from %s", kept->unquantized_nodes.count,
                                    on->layers.count, precision_name(kept->precision));
  report(&users, STOKER_LOG_INFO,
         "%s: built a plan in %s precision with %d of %d nodes raised to fp32%s; its error on the samples is %.3g",
         engine->device->target.name, precision_name(engine->variants.items[0]->plan->precision),
         kept->raised_nodes.count, on->nodes.count, spared, found.deviation.error);
}
