#include "common/session.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>

#include "common/files.h"
#include "common/process.h"
#include "common/system.h"
#include "common/text.h"

enum { PROGRESS_WIDTH = 60 };

static double next_progress_time;  // zero while progress is not to be shown
static double start_time;
static atomic_bool progress_is_drawn;

void clear_progress(void) {
  if (atomic_exchange(&progress_is_drawn, false)) fprintf(stderr, "\r%*s\r", PROGRESS_WIDTH, "");
}

static bool on_progress(void *user, const char *phase, int64_t done, int64_t total) {
  (void)user;
  double now = seconds_now();
  if (next_progress_time && now >= next_progress_time) {
    const char *share = total > 0 ? format(" %" PRId64 "/%" PRId64, done, total) : "";
    const char *line = format("%s%s (%.0f s)", escaped(phase), share, now - start_time);
    fprintf(stderr, "\r%-*.*s", PROGRESS_WIDTH, PROGRESS_WIDTH, line);
    fflush(stderr);
    progress_is_drawn = true;
    next_progress_time = now + 0.1;
  }
  return !was_interrupted();
}

static void on_log(void *user, stoker_severity severity, const char *message) {
  (void)user;
  // The library also logs the errors that it returns, and those are shown once, with their hint, by check().
  if (severity != STOKER_LOG_ERROR) show_message(severity, message);
}

stoker_options interactive_options(bool show_progress) {
  start_time = seconds_now();
  next_progress_time = show_progress && is_terminal(stderr) ? start_time + 1 : 0;
  stoker_options options = STOKER_OPTIONS_INIT;
  options.log = on_log;
  options.progress = on_progress;
  return options;
}

stoker_precision parse_precision(const flag *flag, const char *text) {
  static const char *const names[] = {
      [STOKER_PRECISION_FP32] = "fp32", [STOKER_PRECISION_TF32] = "tf32", [STOKER_PRECISION_FP16] = "fp16",
      [STOKER_PRECISION_BF16] = "bf16", [STOKER_PRECISION_INT8] = "int8", [STOKER_PRECISION_FP8] = "fp8"};
  return (stoker_precision)parse_choice(flag, text, names, COUNT_OF(names));
}

json *inspect_engine(stoker_engine *engine) {
  stoker_bytes *report;
  check(stoker_engine_inspect(engine, &report));
  return json_from_report(report);
}

const json *active_plan(const json *inspection) {
  JSON_EACH(plan, json_get(inspection, "plans")) {
    if (json_get_boolean(plan, "active")) return plan;
  }
  return json_string(NULL);
}

size_t input_position(const stoker_engine *engine, const char *name) {
  strings names = {0};
  for (size_t i = 0; i < stoker_engine_input_count(engine); i++) {
    const char *known = stoker_engine_input(engine, i)->name;
    if (!strcmp(known, name)) return i;
    APPEND(names.items, names.count, format("'%s'", escaped(known)));
  }
  fail(STOKER_INVALID_ARGUMENT,
       names.count ? format("Use one of its inputs: %s.", join(names, ", ")) : "Give no input.",
       "the model has no input named '%s'", name);
}

shape usual_shape(const stoker_port *input, const json *inspection, const json *sizes) {
  const json *hint = json_get(json_get(json_get(inspection, "options"), "shapes"), input->name);
  if (hint->kind != JSON_NULL) return shape_from_json(json_get(hint, "opt"));
  if (input->rank < 0) {
    fail(STOKER_INVALID_ARGUMENT, "Give it a shape or a file.", "the model does not say what rank input '%s' has",
         escaped(input->name));
  }
  int64_t *dims = NEW_ARRAY(int64_t, input->rank);
  bool assumed = false;
  for (int i = 0; i < input->rank; i++) {
    dims[i] = input->shape[i];
    if (dims[i] >= 0) continue;
    const int64_t tuned = input->dim_names[i] ? (int64_t)json_get_number(sizes, input->dim_names[i]) : 0;
    dims[i] = tuned > 0 ? tuned : 1;
    assumed = true;
  }
  shape result = {input->rank, dims};
  // A decoder has dozens of caches.
  enum { MOST_WARNINGS = 4 };
  static int warnings;
  if (assumed && warnings++ < MOST_WARNINGS)
    warn("input '%s' is dynamic and has no shape given; using %s", escaped(input->name), describe_shape(result));
  else if (assumed && warnings == MOST_WARNINGS + 1)
    warn("more inputs have no shape given; using the sizes that the engine was tuned for");
  return result;
}

stoker_context *open_context(stoker_engine *engine) {
  stoker_context *context;
  check(stoker_context_create(engine, &context));
  cancel_on_interrupt(context);
  return context;
}

void close_context(stoker_context *context) {
  cancel_on_interrupt(NULL);
  stoker_context_release(context);
}

void bind_input(stoker_context *context, const stoker_port *input, const array *items, size_t count) {
  stoker_tensor *tensors = NEW_ARRAY(stoker_tensor, count);
  for (size_t i = 0; i < count; i++) tensors[i] = array_as_tensor(items[i]);
  if (count && input->kind == STOKER_SEQUENCE) {
    check(stoker_context_set_input_sequence(context, input->name, tensors, count));
  } else {
    check(stoker_context_set_input(context, input->name, count ? tensors : NULL));
  }
}

array fetch_output(stoker_context *context, const char *name, size_t item) {
  stoker_tensor tensor;
  check(stoker_context_get_output(context, name, item, &tensor));
  array result = new_array(tensor.type, copy_shape((shape){tensor.rank, tensor.shape}));
  check(stoker_context_read_output(context, name, item, result.data, array_bytes(result)));
  return result;
}

json *profile_context(stoker_context *context) {
  stoker_bytes *report;
  check(stoker_context_profile(context, &report));
  return json_from_report(report);
}

void protect_source_files(const stoker_engine *engine) {
  for (size_t i = 0; stoker_engine_source_file(engine, i); i++)
    protect_file(format("%s", stoker_engine_source_file(engine, i)));
}
