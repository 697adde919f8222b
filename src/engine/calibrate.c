// Runs the reference evaluator on samples. It sees the model as imported, so the ranges depend on no pass or device.
#include "engine/calibrate.h"

#include <math.h>

// ---- Binding ----

static void release_context(void *context) { stoker_context_release(context); }

static stoker_error *bind_input(stoker_context *context, const stoker_sample_input *input) {
  static const char hint[] =
      "Give each input of a sample its name and one tensor with data; a sequence may have any number.";
  if (!input->name || (input->tensor_count && !input->tensors))
    return error_create(STOKER_INVALID_ARGUMENT, hint, "an input has NULL for its name or its tensors");
  const stoker_port *port = table_get_name(&context->engine->input_names, input->name);
  if (port && port->kind == STOKER_SEQUENCE)
    return stoker_context_set_input_sequence(context, input->name, input->tensors, input->tensor_count);
  if (port && input->tensor_count != 1)
    return error_create(STOKER_INVALID_ARGUMENT, hint, "the input '%s' is given %zu tensors", input->name,
                        input->tensor_count);
  return stoker_context_set_input(context, input->name, input->tensors);
}

stoker_context *bind_sample(arena *arena, stoker_engine *engine, const stoker_sample *sample) {
  stoker_context *context;
  stoker_error *error = stoker_context_create(engine, &context);
  if (error) fail_with(error);
  arena_defer(arena, release_context, context);
  for (size_t i = 0; i < sample->input_count; i++)
    if ((error = bind_input(context, &sample->inputs[i]))) fail_with(error);
  check_inputs(context);
  return context;
}

// ---- Measuring ----

typedef struct calibrator {
  arena *arena;
  stoker_engine *engine;
  calibration *result;
  int sample;
  table ranges_by_name, nodes_by_name;
  VEC(tensor_range *) ranges;
} calibrator;

static void widen_range(calibrator *state, const char *name, const tensor *x) {
  tensor_range **known = (tensor_range **)table_at_name(&state->ranges_by_name, name);
  if (!*known) {
    *known = NEW(state->arena, tensor_range);
    **known = (tensor_range){arena_text(state->engine->arena, name), INFINITY, -INFINITY};
    PUSH(state->arena, state->ranges, *known);
  }
  for (int64_t at = tensor_count(x) - 1; at >= 0; at--) {
    const double number = tensor_get(x, at).f;
    if (!isfinite(number)) continue;
    (*known)->low = MIN((*known)->low, number);
    (*known)->high = MAX((*known)->high, number);
  }
}

static void note_node(calibrator *state, const char *name) {
  if (table_get_name(&state->nodes_by_name, name)) return;
  *table_at_name(&state->nodes_by_name, name) = state;
  PUSH(state->arena, state->result->nodes, arena_text(state->arena, name));
}

static void see(void *user, const value *x, const datum *found) {
  calibrator *state = user;
  if (x->is_constant || found->kind != DATUM_TENSOR || !type_is_float(found->tensor.type)) return;
  report_progress(&state->engine->reporter, "calibrating", state->sample, state->result->count);
  if (x->name) widen_range(state, x->name, &found->tensor);
  if (x->producer && !op_is_host(x->producer->op)) note_node(state, x->producer->origin->name);
}

static tensor copy_tensor(arena *arena, tensor x) {
  x.data = memcpy(arena_bytes(arena, tensor_bytes(&x)), x.data, tensor_bytes(&x));
  return x;
}

static const datum *copy_data(arena *arena, const datum *data, int count) {
  datum *copies = NEW_ARRAY(arena, datum, count);
  for (int i = 0; i < count; i++) {
    copies[i].kind = data[i].kind;
    if (data[i].kind == DATUM_TENSOR) copies[i].tensor = copy_tensor(arena, data[i].tensor);
    EACH (item, data[i].elements) PUSH(arena, copies[i].elements, copy_tensor(arena, item));
  }
  return copies;
}

static void measure_sample(arena *scratch, calibrator *state) {
  stoker_context *context = bind_sample(scratch, state->engine, &state->result->samples[state->sample]);
  const datum *inputs = NULL;
  ON_QUEUE(context, inputs = copy_inputs(scratch, context));
  const module *model = import_for(scratch, context, inputs);
  if (state->result->expected) require_repeatable(model);
  const datum *outputs = module_evaluate_watched(scratch, model, inputs, (watcher){see, state});
  if (state->result->expected)
    state->result->expected[state->sample] = copy_data(state->arena, outputs, model->main->results.count);
}

static void check_sample(arena *scratch, calibrator *state) {
  bind_sample(scratch, state->engine, &state->result->samples[state->sample]);
}

static void for_each_sample(calibrator *state, void (*visit)(arena *scratch, calibrator *)) {
  for (state->sample = 0; state->sample < state->result->count; state->sample++) {
    stoker_error *error;
    CATCH_IN_SCRATCH(error, scratch, visit(scratch, state));
    if (error) fail_with(error_within(error, "sample %d of %d", state->sample + 1, state->result->count));
  }
}

calibration calibrate(arena *arena, stoker_engine *engine, const stoker_options *options) {
  calibration result = {.samples = options->calibration, .count = (int)options->calibration_count};
  if (!result.count) return result;
  if (options->max_error > 0) result.expected = NEW_ARRAY(arena, const datum *, result.count);
  calibrator state = {arena, engine, &result, .ranges_by_name.arena = arena, .nodes_by_name.arena = arena};
  for_each_sample(&state, check_sample);  // so that a mistake in the last is not found after a long wait
  for_each_sample(&state, measure_sample);

  settings *kept = &engine->source.settings;
  kept->ranges = (range_list){0};
  kept->raised_nodes = (name_list){0};
  int beyond_half = 0;
  EACH (range, state.ranges) {
    if (range->low > range->high) continue;
    PUSH(engine->arena, kept->ranges, *range);
    beyond_half += fmax(-range->low, range->high) > type_largest(STOKER_FLOAT16);
  }
  report(&engine->reporter, STOKER_LOG_INFO, "calibrated: %d of %d tensors go beyond the range of fp16", beyond_half,
         kept->ranges.count);
  return result;
}
