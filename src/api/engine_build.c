#include "api/engine.h"
#include "api/options.h"
#include "calibrate/calibrate.h"
#include "calibrate/clips.h"
#include "engine/compact.h"
#include "engine/compile.h"
#include "engine/devices.h"
#include "engine/plan_cache.h"
#include "engine/plugins.h"
#include "engine/refit.h"
#include "engine/slow_layers.h"
#include "engine/variants.h"

static void take_weights(arena *scratch, stoker_engine *engine, const stoker_model *from) {
  set_weights(engine, weights_of_model(scratch, engine->source.weights, from));
}

// For a target that the user has `named`, or with NULL, for the device, on which kernels are then timed.
static bool use_cached_plans(arena *scratch, stoker_engine *engine, const target *named) {
  if (!engine->caches_plans || !restore_cached_plans(scratch, engine, named)) return false;
  report(&engine->reporter, STOKER_LOG_INFO, "%s: using a cached plan",
         (named ? named : &engine->device->target)->name);
  return true;
}

static void add_plan(arena *scratch, stoker_engine *engine, const target *named) {
  if (use_cached_plans(scratch, engine, named)) return;
  const target *target = named ? named : &engine->device->target;
  const double start = os_seconds();
  variant *fresh = named ? compile_as_hinted(engine, target, NULL) : compile_sparing_slow_layers(engine);
  if (!fresh) {
    report(&engine->reporter, STOKER_LOG_INFO,
           "%s: the model's structure depends on its inputs, so plans are compiled on first use", target->name);
    return;
  }
  add_hinted_variants(engine, fresh);
  report(&engine->reporter, STOKER_LOG_INFO, "%s: built a plan in %s precision in %.2f s", target->name,
         precision_name(fresh->plan->precision), os_seconds() - start);
  record_used_plugins(engine);
  choose_fitting_variants(engine);
  if (engine->caches_plans) cache_plans(scratch, engine, named);
}

// A cached plan is named after the source. Unless these change that first, not even the model need be imported.
static bool source_is_final(const stoker_engine *engine, const stoker_options *options) {
  return !engine->plugins.count && !has_samples(options) && !options->calibration_cache && !options->clip_count &&
         engine->source.settings.weights != STOKER_WEIGHTS_COMPACT;
}

static void add_plans(arena *scratch, stoker_engine *engine, const stoker_options *options, target_list targets) {
  const bool has_budget = options->max_error > 0;
  report_progress(&engine->reporter, "checking", 0, 1);
  set_signature(engine, import_signature(engine->arena, &engine->source, engine->plugins));
  record_used_plugins(engine);
  const calibration samples = calibrate(scratch, engine, options);
  keep_given_clips(scratch, engine, options);
  if (engine->source.settings.weights == STOKER_WEIGHTS_COMPACT && !has_budget)
    compact_weights(engine, targets.count ? targets.items : &engine->device->target);
  EACH (target, targets) add_plan(scratch, engine, &target);
  if (has_budget)
    build_within_budget(scratch, engine, &samples, options->max_error);
  else if (!targets.count)
    add_plan(scratch, engine, NULL);
  record_used_plugins(engine);
  choose_fitting_variants(engine);
  if (targets.count) return;
  move_onto_device(engine);
  if (!has_budget) check_on_samples(scratch, engine, &samples);
}

void build_engine(arena *scratch, stoker_engine *engine, const stoker_options *options) {
  const target_list targets = parse_targets(scratch, options);
  keep_options(engine->arena, &engine->source.settings, options);
  trim_source(engine);
  if (options->weights_from) IN_SCRATCH(briefly, take_weights(briefly, engine, options->weights_from));
  engine->caches_plans = options->cache_plans;
  if (!targets.count && source_is_final(engine, options) && use_cached_plans(scratch, engine, NULL))
    move_onto_device(engine);
  else
    add_plans(scratch, engine, options, targets);
}
