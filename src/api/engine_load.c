#include "api/engine.h"
#include "api/options.h"
#include "engine/compile.h"
#include "engine/plan_cache.h"
#include "engine/plugins.h"
#include "engine/refit.h"
#include "engine/slow_layers.h"
#include "engine/variants.h"

static const char *why_nothing_fits(arena *scratch, const stoker_engine *engine) {
  if (!engine->variants.count)
    return engine->foreign_targets.count ? "it was built by another version of Stoker" : "it holds no plan";
  text why = {.arena = scratch};
  table listed = {.arena = scratch};
  EACH (held, engine->variants) {
    const target *built = &held->plan->target;
    if (table_get_name(&listed, built->name)) continue;
    *table_at_name(&listed, built->name) = held;
    text_add(&why, "%s%s", why.length ? ", " : "it was built for ", built->name);
    if (!strcmp(built->name, engine->device->target.name))
      text_add(&why, "%s",
               engine->device->memory == STOKER_MEMORY_HOST ? " with another instruction set" : " with a newer driver");
  }
  return why.chars;
}

static void recompile(arena *scratch, stoker_engine *engine) {
  const char *why = why_nothing_fits(scratch, engine), *wanted = engine->device->target.name;
  if (engine->forbid_compiling)
    fail(STOKER_CANNOT_COMPILE,
         "Retarget it on this machine with `stoker build OLD.engine -o NEW.engine`, or allow compiling.",
         "the engine must be recompiled for %s, since %s, but compiling is forbidden", wanted, why);

  if (!has_signature(engine)) set_signature(engine, import_signature(engine->arena, &engine->source, engine->plugins));
  if (restore_cached_plans(scratch, engine, NULL)) {
    report(&engine->reporter, STOKER_LOG_INFO, "using a cached plan for %s, since %s", wanted, why);
    return;
  }

  report(&engine->reporter, STOKER_LOG_WARNING, "recompiling the engine for %s, since %s", wanted, why);
  variant *fresh = NULL;
  stoker_error *error;
  CATCH(error, fresh = compile_as_hinted(engine, &engine->device->target, engine->device));
  if (error) fail_with(error_within(error, "recompiling for %s, since %s", wanted, why));
  if (!fresh) return;
  add_hinted_variants(engine, fresh);
  choose_fitting_variants(engine);
  cache_plans(scratch, engine, NULL);
}

static void supply_weights(arena *scratch, stoker_engine *engine, const stoker_model *from) {
  weight_store *fresh = weights_of_model(scratch, engine->source.weights, from);
  if (has_signature(engine))
    refit(engine, fresh, NULL);
  else
    set_weights(engine, fresh);
}

static bool has_all_weights(const stoker_engine *engine, bool may_lack) {
  EACH (x, engine->source.weights->weights) {
    if (!weight_is_absent(&x)) continue;
    if (may_lack) return false;
    fail_absent(&x);
  }
  return true;
}

static bool is_planned_on_first_use(const stoker_engine *engine) {
  return has_signature(engine) && !engine->variants.count && !engine->foreign_targets.count &&
         !engine->forbid_compiling;
}

void load_engine(arena *scratch, stoker_engine *engine, const stoker_model *file, const stoker_options *options) {
  const char *refused = options->targets ? "targets" : first_kept_option(options);
  if (refused)
    fail(STOKER_INVALID_ARGUMENT,
         "Leave it out, or build the engine afresh: `stoker build OLD.engine -o NEW.engine` takes any option.",
         "the option `%s` is for building, and cannot be set when an engine is loaded", refused);
  if (file->engine_format == 1) trim_source(engine);
  require_recorded_plugins(scratch, engine);
  restore_plans(scratch, engine, file->plans);
  choose_fitting_variants(engine);
  if (options->weights_from) IN_SCRATCH(briefly, supply_weights(briefly, engine, options->weights_from));
  if (!has_all_weights(engine, options->defer_weights && has_signature(engine))) return;
  if (!choose_fitting_variants(engine) && !is_planned_on_first_use(engine)) recompile(scratch, engine);
  move_onto_device(engine);
}
