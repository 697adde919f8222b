// The device names only the first tensor that overflows, since all that follow from it are no longer finite. So the
// inputs are measured as samples are, which finds them all at once. Raising the nodes that were named serves where that
// cannot be done, or where the tensor is one that the passes made.
#include "calibrate/widen.h"

#include <math.h>

#include "calibrate/calibrate.h"
#include "calibrate/survey.h"
#include "engine/compile.h"
#include "engine/variants.h"

static range_list merge_ranges(arena *scratch, stoker_engine *engine, const survey *measured) {
  const range_list known = engine->source.settings.ranges;
  range_list merged = {0};
  table by_name = {.arena = scratch};
  EACH (range, known) PUSH(engine->arena, merged, range);
  for (int i = 0; i < known.count; i++) *table_at_name(&by_name, known.items[i].name) = &known.items[i];
  EACH (seen, measured->tensors) {
    if (histogram_is_empty(seen.values)) continue;
    const tensor_range *earlier = table_get_name(&by_name, seen.name);
    if (!earlier) {
      PUSH(engine->arena, merged,
           (tensor_range){arena_text(engine->arena, seen.name), .low = seen.values->low, .high = seen.values->high});
      continue;
    }
    tensor_range *both = &merged.items[earlier - known.items];
    both->low = fmin(both->low, seen.values->low);
    both->high = fmax(both->high, seen.values->high);
  }
  return merged;
}

static void measure_inputs(arena *scratch, stoker_context *context) {
  const survey *measured = survey_create(scratch, context->engine);
  run_on(scratch, measured->engine, copy_inputs(scratch, context));
  context->engine->source.settings.ranges = merge_ranges(scratch, context->engine, measured);
}

// False where the model cannot run on the CPU, as with a plugin for GPUs alone.
static bool try_to_measure(stoker_context *context) {
  stoker_error *error;
  CATCH_IN_SCRATCH(error, scratch, measure_inputs(scratch, context));
  if (!error) return true;
  report(&context->engine->reporter, STOKER_LOG_DEBUG, "the inputs cannot be measured: %s",
         stoker_error_message(error));
  stoker_error_release(error);
  return false;
}

static void raise_nodes(stoker_engine *engine, name_list nodes) {
  name_list raised = {0};
  EACH (name, engine->source.settings.raised_nodes) PUSH(engine->arena, raised, name);
  EACH (name, nodes) PUSH(engine->arena, raised, arena_text(engine->arena, name));
  engine->source.settings.raised_nodes = raised;
}

static void compile_wider(stoker_context *context, unsigned remedies) {
  stoker_engine *engine = context->engine;
  settings *kept = &engine->source.settings;
  if (remedies & REMEDY_GIVE_UP) {
    kept->precision = STOKER_PRECISION_DEFAULT;
    kept->node_precisions.count = kept->node_precisions.capacity = 0;
  }
  if (remedies & REMEDY_MEASURE && !try_to_measure(context)) remedies |= REMEDY_RAISE;
  if (remedies & REMEDY_RAISE) raise_nodes(engine, context->overflow->nodes);
  replace_fitting_variants(engine, compile_as_hinted(engine, &engine->device->target, engine->device));
}

static void widen_locked(stoker_context *context, unsigned remedies) {
  stoker_engine *engine = context->engine;
  variant *blamed = context->overflow->variant;
  if (blamed && blamed->superseded) return;
  if (engine->forbid_compiling) fail(STOKER_CANNOT_COMPILE, "Allow compiling.", "compiling is forbidden");
  if (remedies & REMEDY_MEASURE)
    report(&engine->reporter, STOKER_LOG_WARNING,
           "a value is too large for FP16 in %s, so the engine is being compiled again with wider tensors. Save it, "
           "or build with samples, to be spared this wait",
           context->overflow->place);
  const settings before = engine->source.settings;
  stoker_error *error;
  CATCH(error, compile_wider(context, remedies));
  if (error) {
    engine->source.settings = before;
    fail_with(error);
  }
  if (blamed) blamed->superseded = true;  // the engine may have dropped it earlier, as the stalest
}

void widen_engine(stoker_context *context, unsigned remedies) {
  WITH_ENGINE_LOCKED(context->engine, widen_locked(context, remedies));
}
