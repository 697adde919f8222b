// Meets an error budget by experiment, since no estimate of a node's sensitivity is as good as a run.
//
// With every node raised to FP32, it tries lowering them a stretch at a time. A stretch that breaks the budget is
// halved, so the nodes that are left are the sensitive ones.
#include <math.h>

#include "engine/calibrate.h"

enum { MOST_TRIALS = 64 };

typedef struct stretch {
  int first, count;
} stretch;

typedef struct search {
  arena *arena;
  stoker_engine *engine;
  const calibration *on;
  double max_error;
  int effort;
  VEC(const bool *) choices;  // that met the budget, each with fewer nodes raised than the one before
} search;

typedef struct outcome {
  deviation deviation;
  const char *output;
} outcome;

static void run_sample(arena *scratch, const search *state, int sample, outcome *worst) {
  const solved_sample *solved = &state->on->samples.items[sample];
  stoker_context *context = run_on(scratch, state->engine, solved->inputs);
  const datum *found = NULL;
  ON_QUEUE(context, found = copy_outputs(scratch, context));
  for (int i = 0; i < state->engine->signature.outputs.count; i++) {
    const deviation off = compare_data(&found[i], &solved->expected[i]);
    if (off.error > worst->deviation.error) *worst = (outcome){off, state->engine->signature.outputs.items[i].name};
  }
}

// Replaces the engine's plans, and runs the samples until one breaks the budget.
static outcome try_raising(const search *state, const bool *raised, int effort) {
  stoker_engine *engine = state->engine;
  settings *kept = &engine->source.settings;
  kept->effort = effort;
  kept->raised_nodes = (name_list){0};
  for (int i = 0; i < state->on->nodes.count; i++)
    if (raised[i]) PUSH(state->arena, kept->raised_nodes, state->on->nodes.items[i]);
  while (engine->variants.count) variant_release(engine->variants.items[--engine->variants.count]);
  variant *fresh = compile_as_hinted(engine, &engine->device->target, effort ? engine->device : NULL);
  if (fresh) add_variant(engine, fresh);
  choose_fitting_variants(engine);

  outcome worst = {0};
  for (int sample = 0; sample < state->on->samples.count && worst.deviation.error <= state->max_error; sample++) {
    stoker_error *error;
    CATCH_IN_SCRATCH(error, scratch, run_sample(scratch, state, sample, &worst));
    if (error) fail_with(error);
  }
  return worst;
}

static _Noreturn void fail_budget(const search *state, outcome best) {
  fail(
      STOKER_UNSUPPORTED,
      "Allow a larger error, and pin no node or output to a narrow type. `stoker verify` shows where errors arise.",
      "an error of at most %g cannot be reached: with every node in fp32, the output '%s' has %s", state->max_error,
      best.output,
      best.deviation.problem ? best.deviation.problem : format(state->arena, "an error of %.3g", best.deviation.error));
}

static void lower_stretches(search *state) {
  const int count = state->on->nodes.count;
  VEC(stretch) queue = {0};
  PUSH(state->arena, queue, (stretch){0, count});
  for (int trial = 0; trial < MIN(queue.count, MOST_TRIALS); trial++) {
    report_progress(&state->engine->reporter, "meeting the error budget", trial, MOST_TRIALS);
    const stretch next = queue.items[trial];
    bool *raised = arena_copy(state->arena, LAST(state->choices), (size_t)count);
    memset(raised + next.first, false, (size_t)next.count);
    if (try_raising(state, raised, 0).deviation.error <= state->max_error) {
      PUSH(state->arena, state->choices, raised);
    } else if (next.count > 1) {
      PUSH(state->arena, queue, (stretch){next.first, next.count / 2});
      PUSH(state->arena, queue, (stretch){next.first + next.count / 2, next.count - next.count / 2});
    }
  }
}

static outcome find_plan(search *state) {
  const size_t count = (size_t)state->on->nodes.count;
  const bool *all = memset(NEW_ARRAY(state->arena, bool, count), true, count);
  outcome found = try_raising(state, all, 0);
  if (found.deviation.error > state->max_error) fail_budget(state, found);
  PUSH(state->arena, state->choices, all);
  lower_stretches(state);

  // Tuned kernels round differently from those of the trials, so a choice that only just passed may have to go.
  do found = try_raising(state, state->choices.items[--state->choices.count], state->effort);
  while (found.deviation.error > state->max_error && state->choices.count);
  if (found.deviation.error > state->max_error) fail_budget(state, found);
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

  const name_list raised = kept->raised_nodes;
  kept->raised_nodes = (name_list){0};
  EACH (name, raised) PUSH(engine->arena, kept->raised_nodes, arena_text(engine->arena, name));
  report(&users, STOKER_LOG_INFO,
         "%s: built a plan in %s precision with %d of %d nodes raised to fp32; its error on the samples is %.3g",
         engine->device->target.name, precision_name(engine->variants.items[0]->plan->precision), raised.count,
         on->nodes.count, found.deviation.error);
}
