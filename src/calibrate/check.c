// Eight bits suit some models badly, and nothing but a run shows it.
#include <math.h>

#include "calibrate/calibrate.h"
#include "engine/variants.h"

static const double worrying_error = 0.1;

// Sums of squares, over an output's elements in all samples.
typedef struct energies {
  double difference, expected;
} energies;

// Tensors of other shapes, as a detector may give, cannot be compared.
static void add_tensor(energies *to, const tensor *found, const tensor *expected) {
  if (!type_is_float(expected->type) || tensor_count(found) != tensor_count(expected)) return;
  for (int64_t i = tensor_count(expected) - 1; i >= 0; i--) {
    const double x = tensor_get(found, i).f, y = tensor_get(expected, i).f;
    if (isfinite(y)) to->difference += isfinite(x) ? (x - y) * (x - y) : INFINITY, to->expected += y * y;
  }
}

static void add_sample(arena *scratch, stoker_engine *engine, const solved_sample *solved, energies *outputs) {
  stoker_context *context = run_on(scratch, engine, solved->inputs);
  const datum *found = NULL;
  ON_QUEUE(context,
           (require_repeatable(import_for(scratch, context, solved->inputs)), found = copy_outputs(scratch, context)));
  for (int i = 0; i < engine->signature.outputs.count; i++)
    if (found[i].kind == DATUM_TENSOR && solved->expected[i].kind == DATUM_TENSOR)
      add_tensor(&outputs[i], &found[i].tensor, &solved->expected[i].tensor);
}

// False if a sample cannot be compared, which is no reason for the build to fail.
static bool run_samples(stoker_engine *engine, const reporter *users, const calibration *on, energies *outputs) {
  for (int i = 0; i < on->samples.count; i++) {
    stoker_error *error;
    CATCH_IN_SCRATCH(error, scratch, add_sample(scratch, engine, &on->samples.items[i], outputs));
    if (!error) continue;
    report(users, STOKER_LOG_INFO, "the error on the samples was not measured: %s", stoker_error_message(error));
    stoker_error_release(error);
    return false;
  }
  return true;
}

// Samples of other shapes than the engine is built for get plans that are not tuned, announced or kept.
static bool run_aside(stoker_engine *engine, const calibration *on, energies *outputs) {
  const reporter users = engine->reporter;
  const int plans = engine->variants.count, effort = engine->source.settings.effort;
  engine->reporter = (reporter){0};
  engine->source.settings.effort = 0;
  const bool compared = run_samples(engine, &users, on, outputs);
  engine->reporter = users;
  engine->source.settings.effort = effort;
  while (engine->variants.count > plans) variant_release(engine->variants.items[--engine->variants.count]);
  return compared;
}

void check_on_samples(arena *scratch, stoker_engine *engine, const calibration *on) {
  energies *outputs = NEW_ARRAY(scratch, energies, engine->signature.outputs.count);
  if (!on->samples.count || !engine->variants.count || !run_aside(engine, on, outputs)) return;
  double worst = -1;
  const char *name = NULL;
  for (int i = 0; i < engine->signature.outputs.count; i++) {
    const double error = outputs[i].expected > 0 ? sqrt(outputs[i].difference / outputs[i].expected) : -1;
    if (error > worst) worst = error, name = engine->signature.outputs.items[i].name;
  }
  if (!name) return;
  const bool far_off = worst > worrying_error;
  report(&engine->reporter, far_off ? STOKER_LOG_WARNING : STOKER_LOG_INFO,
         "in %s, the output '%s' is %.1f%% off that of fp32 on %d of the samples%s",
         precision_name(engine->source.settings.precision), name, 100 * worst, on->samples.count,
         far_off ? ". Check that they are prepared as the model expects, or set an error budget (--max-error, "
                   "`max_error`), which keeps the most sensitive layers in floating point"
                 : "");
}
