// Verifying: an engine's outputs beside the reference's, and where they differ, the reason.
#include <math.h>

#include "engine/compile.h"
#include "plan/describe.h"
#include "verify/oracle.h"

// ---- The default tolerance, which follows the coarsest numbers that the plan uses ----

static void allow_for_type(const view *used, bool written, void *context) {
  (void)written;
  double *tolerance = context;
  if (used->type == STOKER_FLOAT16) *tolerance = fmax(*tolerance, 0.02);
  if (used->type == STOKER_BFLOAT16) *tolerance = fmax(*tolerance, 0.1);
}

static double usual_tolerance(const program *code, const settings *kept) {
  double tolerance = 1e-4;
  EACH (part, code->segments)
    EACH (next, part->stages) {
      stage_for_each_view(next, allow_for_type, &tolerance);
      // TF32 has as many digits as FP16.
      const stoker_type operands = next->precision == STOKER_PRECISION_BF16 ? STOKER_BFLOAT16 : STOKER_FLOAT16;
      // The reference rounds to 8 bits only where the model says so.
      if (next->precision >= STOKER_PRECISION_INT8 && kept->clips.count) tolerance = fmax(tolerance, 0.2);
      if (next->precision > STOKER_PRECISION_FP32) allow_for_type(&(view){.type = operands}, false, &tolerance);
    }
  return tolerance;
}

// ---- Comparing ----

typedef struct verification {
  arena *arena;
  stoker_context *context;
  const variant *variant;
  double tolerance;
  const datum *inputs, *expected;
} verification;

static void check_cancelled(void *context, const value *x, const datum *found) {
  (void)x, (void)found;
  fail_if_cancelled(context);
}

static const datum *evaluate(const verification *state, const module *model) {
  return module_evaluate_watched(state->arena, model, state->inputs, (watcher){check_cancelled, state->context});
}

static void describe_deviation(json_writer *to, deviation found) {
  json_write_number(to, "error", found.error);
  json_write_number(to, "largest_difference", found.difference);
  json_write_string(to, "problem", found.problem);
}

static bool describe_outputs(json_writer *to, const verification *state, const datum *found) {
  const signature *ports = &state->context->engine->signature;
  bool all_ok = true;
  json_begin_array(to, "outputs");
  for (int i = 0; i < ports->outputs.count; i++) {
    const deviation off = compare_data(&found[i], &state->expected[i]);
    json_begin_object(to, NULL);
    json_write_string(to, "name", ports->outputs.items[i].name);
    json_write_bool(to, "ok", off.error <= state->tolerance);
    describe_deviation(to, off);
    json_end_object(to);
    all_ok &= off.error <= state->tolerance;
  }
  json_end_array(to);
  return all_ok;
}

static bool keeps_meaning(const verification *state, const module *rewritten) {
  const datum *found = evaluate(state, rewritten);
  for (int i = 0; i < rewritten->main->results.count; i++)
    if (compare_data(&found[i], &state->expected[i]).error > state->tolerance) return false;
  return true;
}

static module *import_again(const verification *state) {
  stoker_engine *engine = state->context->engine;
  pin_level *needed = NEW_ARRAY(state->arena, pin_level, engine->signature.inputs.count);
  module *model = NULL;
  WITH_ENGINE_LOCKED(
      engine, model = import_source(state->arena, engine, state->variant->pins, needed, &state->variant->plan->target));
  ASSERT(model);
  return model;
}

static const char *cause_beyond_kernels(const verification *state, const module *rewritten) {
  if (keeps_meaning(state, rewritten)) return "accumulation";
  settings uncalibrated = state->context->engine->source.settings;
  if (!uncalibrated.clips.count) return "rewrite";
  uncalibrated.clips = (range_list){0};
  module *in_floats = import_again(state);
  optimise(in_floats, &uncalibrated, state->variant->plan, &(reporter){0});
  return keeps_meaning(state, in_floats) ? "quantization" : "rewrite";
}

static void explain_mismatch(json_writer *to, const verification *state) {
  module *model = import_again(state);
  const program *restaged =
      optimise(model, &state->context->engine->source.settings, state->variant->plan, &(reporter){0});
  const suspect worst = find_divergence(state->arena, state->context, restaged, state->tolerance);

  const bool diverges = worst.deviation.error > state->tolerance;
  json_write_string(to, "cause", diverges ? "kernel" : cause_beyond_kernels(state, model));
  if (!worst.kernel) return;
  json_begin_object(to, "kernel");
  describe_kernel(to, worst.segment, worst.kernel);
  describe_deviation(to, worst.deviation);
  json_end_object(to);
}

static stoker_bytes *verify(arena *own, stoker_context *context, double tolerance) {
  if (isnan(tolerance))
    fail(STOKER_INVALID_ARGUMENT, "Give a number, or a negative one for the default.", "the tolerance is NaN");
  verification state = {.arena = arena_create(own), .context = context, .variant = start_run(context)->variant};
  wait_for_run(context);
  state.tolerance =
      tolerance < 0 ? usual_tolerance(state.variant->plan->program, &context->engine->source.settings) : tolerance;
  const datum *found = copy_outputs(state.arena, context);
  state.inputs = copy_inputs(state.arena, context);
  const module *model = import_for(state.arena, context, state.inputs);
  require_repeatable(model);
  state.expected = evaluate(&state, model);

  json_writer report = json_in_arena(own), *to = &report;
  json_begin_object(to, NULL);
  json_write_string(to, "device", context->engine->device->name);
  json_write_string(to, "precision", precision_name(state.variant->plan->precision));
  json_write_number(to, "tolerance", state.tolerance);
  const bool ok = describe_outputs(to, &state, found);
  json_write_bool(to, "ok", ok);
  if (!ok) explain_mismatch(to, &state);
  json_end_object(to);
  arena_destroy(state.arena);
  return bytes_from_json(to);
}

// The outputs that are bound are set aside, since one may share memory with an input that is needed again.
static stoker_bytes *verify_in_new_arena(stoker_context *context, double tolerance) {
  const int count = context->engine->signature.outputs.count;
  bool was_set[count + 1];
  for (int i = 0; i < count; i++) {
    was_set[i] = context->outputs[i].is_set;
    context->outputs[i].is_set = false;
  }
  stoker_bytes *report = NULL;
  stoker_error *error;
  CATCH_IN_NEW_ARENA(error, own, report = verify(own, context, tolerance));
  forget_results(context);
  for (int i = 0; i < count; i++) context->outputs[i].is_set = was_set[i];
  context->shapes_checked = false;
  if (error) fail_with(error);
  return report;
}

stoker_error *stoker_context_verify(stoker_context *context, double tolerance, stoker_bytes **report) {
  REQUIRE_RESULT(report);
  REQUIRE_ARGUMENT(context);
  RETURN_CAUGHT_ALONE(context, ON_QUEUE(context, *report = verify_in_new_arena(context, tolerance)));
}
