// Takes the samples one at a time. They run on the CPU in FP32, so what is found depends on no other option.
#include "calibrate/calibrate.h"

#include <inttypes.h>
#include <math.h>

#include "calibrate/survey.h"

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

static stoker_context *bind_sample(arena *arena, stoker_engine *engine, const stoker_sample *sample) {
  if (sample->input_count && !sample->inputs)
    fail(STOKER_INVALID_ARGUMENT, "Point them at the inputs, or set their count to 0.", "its inputs are NULL");
  stoker_context *context;
  stoker_error *error = stoker_context_create(engine, &context);
  if (error) fail_with(error);
  arena_defer(arena, release_context, context);
  for (size_t i = 0; i < sample->input_count; i++)
    if ((error = bind_input(context, &sample->inputs[i]))) fail_with(error);
  check_inputs(context);
  return context;
}

static stoker_sample as_sample(arena *arena, const signature *ports, const datum *inputs) {
  VEC(stoker_sample_input) present = {0};
  for (int i = 0; i < ports->inputs.count; i++) {
    if (inputs[i].kind == DATUM_NOTHING) continue;
    const bool is_tensor = inputs[i].kind == DATUM_TENSOR;
    const tensor *items = is_tensor ? &inputs[i].tensor : inputs[i].elements.items;
    const size_t count = is_tensor ? 1 : (size_t)inputs[i].elements.count;
    stoker_tensor *described = NEW_ARRAY(arena, stoker_tensor, count);
    for (size_t position = 0; position < count; position++)
      described[position] = (stoker_tensor){items[position].data, items[position].type, items[position].rank,
                                            .shape = items[position].sizes};
    PUSH(arena, present, (stoker_sample_input){ports->inputs.items[i].name, described, count});
  }
  return (stoker_sample){present.items, (size_t)present.count};
}

stoker_context *run_on(arena *arena, stoker_engine *engine, const datum *inputs) {
  const stoker_sample sample = as_sample(arena, &engine->signature, inputs);
  stoker_context *context = bind_sample(arena, engine, &sample);
  ON_QUEUE(context, (start_run(context), wait_for_run(context)));
  return context;
}

// ---- Measuring ----

typedef struct calibrator {
  arena *arena;
  stoker_engine *engine;
  const stoker_options *options;
  survey *survey;
  calibration result;
  int64_t done;
  size_t kept_bytes;
} calibrator;

static void show_progress(const calibrator *state) {
  survey *running = state->survey;
  running->done = state->done;
  running->total = MAX((int64_t)state->options->calibration_count, state->done + 1);
  report_progress(&state->engine->reporter, "calibrating", running->done, running->total);
}

static void watch_reference(void *state, const value *x, const datum *found) {
  (void)x, (void)found;
  show_progress(state);
}

static tensor keep_tensor(calibrator *state, tensor x) {
  state->kept_bytes += tensor_bytes(&x);
  x.data = memcpy(arena_bytes(state->arena, tensor_bytes(&x)), x.data, tensor_bytes(&x));
  return x;
}

static const datum *keep_data(calibrator *state, const datum *data, int count) {
  arena *arena = state->arena;
  datum *copies = NEW_ARRAY(arena, datum, count);
  for (int i = 0; i < count; i++) {
    copies[i].kind = data[i].kind;
    if (data[i].kind == DATUM_TENSOR) copies[i].tensor = keep_tensor(state, data[i].tensor);
    EACH (item, data[i].elements) PUSH(arena, copies[i].elements, keep_tensor(state, item));
  }
  return copies;
}

// Beside the errors of 8 bits, those of FP32 are nothing, and the reference would take too long for so many samples.
static void solve_sample(arena *scratch, calibrator *state, stoker_context *given, stoker_context *surveyed,
                         const datum *inputs) {
  enum { MOST_CHECKED = 8, MOST_CHECKED_BYTES = 8 << 20 };
  const bool in_8_bits = state->engine->source.settings.precision >= STOKER_PRECISION_INT8;
  const datum *outputs = NULL;
  if (state->options->max_error > 0) {
    const module *model = import_for(scratch, given, inputs);  // which has no probes
    require_repeatable(model);
    if (!in_8_bits) outputs = module_evaluate_watched(scratch, model, inputs, (watcher){watch_reference, state});
  } else if (!in_8_bits || state->done >= MOST_CHECKED || state->kept_bytes >= MOST_CHECKED_BYTES) {
    return;
  }
  const signature *ports = &state->engine->signature;
  PUSH(state->arena, state->result.samples,
       (solved_sample){keep_data(state, inputs, ports->inputs.count),
                       keep_data(state, outputs ? outputs : copy_outputs(scratch, surveyed), ports->outputs.count)});
}

static void measure_sample(arena *scratch, calibrator *state, const stoker_sample *sample) {
  show_progress(state);
  stoker_context *context = bind_sample(scratch, state->engine, sample);
  context->on_users_stream = true;  // the default one, which waits for whatever filled the sample's device memory
  const datum *inputs = NULL;
  ON_QUEUE(context, inputs = copy_inputs(scratch, context));
  stoker_context *surveyed = run_on(scratch, state->survey->engine, inputs);
  solve_sample(scratch, state, context, surveyed, inputs);
  state->done++;
}

static void check_sample(arena *scratch, calibrator *state, const stoker_sample *sample) {
  bind_sample(scratch, state->engine, sample);
}

static void for_each_listed(calibrator *state, void (*visit)(arena *scratch, calibrator *, const stoker_sample *)) {
  const size_t count = state->options->calibration_count;
  for (size_t i = 0; i < count; i++) {
    stoker_error *error;
    CATCH_IN_SCRATCH(error, scratch, visit(scratch, state, &state->options->calibration[i]));
    if (error) fail_with(error_within(error, "sample %zu of %zu", i + 1, count));
  }
}

static bool measure_next(arena *scratch, calibrator *state) {
  const stoker_sample *sample = NULL;
  const char *complaint = state->options->next_sample(state->options->sample_user, &sample);
  if (complaint) fail(STOKER_INVALID_ARGUMENT, "Mend the function that supplies the samples.", "%s", complaint);
  if (sample) measure_sample(scratch, state, sample);
  return sample;
}

static void measure_supplied(calibrator *state) {
  for (bool more = true; more;) {
    stoker_error *error;
    CATCH_IN_SCRATCH(error, scratch, more = measure_next(scratch, state));
    if (error) fail_with(error_within(error, "sample %" PRId64, state->done + 1));
  }
  if (!state->done)
    fail(STOKER_INVALID_ARGUMENT, "Supply at least one, and a few hundred for INT8.", "calibration got no samples");
}

static void keep_findings(const calibrator *state, clip_method method) {
  stoker_engine *engine = state->engine;
  settings *kept = &engine->source.settings;
  kept->ranges = kept->clips = (range_list){0};
  kept->raised_nodes = kept->unquantized_nodes = (name_list){0};
  int beyond_half = 0;
  EACH (seen, state->survey->tensors) {
    if (histogram_is_empty(seen.values)) continue;
    const tensor_range range = {arena_text(engine->arena, seen.name), .low = seen.values->low,
                                .high = seen.values->high};
    PUSH(engine->arena, kept->ranges, range);
    PUSH(engine->arena, kept->clips, histogram_clip(state->arena, seen.values, range.name, method));
    survey_describe_columns(engine->arena, state->survey, &LAST(kept->clips));
    beyond_half += fmax(-range.low, range.high) > type_largest(STOKER_FLOAT16);
  }
  report(&engine->reporter, STOKER_LOG_INFO,
         "calibrated on %" PRId64 " sample%s: %d of %d tensors go beyond the range of fp16", state->done,
         state->done == 1 ? "" : "s", beyond_half, kept->ranges.count);
}

name_list copy_names(arena *arena, name_list names) {
  name_list copies = {0};
  EACH (name, names) PUSH(arena, copies, arena_text(arena, name));
  return copies;
}

calibration calibrate(arena *arena, stoker_engine *engine, const stoker_options *options) {
  if (!has_samples(options)) return (calibration){0};
  const clip_method method = parse_clip_method(options->calibration_method);
  struct arena *measuring = arena_create(arena);
  calibrator state = {arena, engine, options, .survey = survey_create(measuring, engine)};
  for_each_listed(&state, check_sample);  // so that a mistake in the last is not found after a long wait
  for_each_listed(&state, measure_sample);
  if (options->next_sample) measure_supplied(&state);
  keep_findings(&state, method);
  state.result.nodes = copy_names(arena, state.survey->nodes);
  state.result.layers = copy_names(arena, state.survey->layers);
  arena_destroy(measuring);
  return state.result;
}
