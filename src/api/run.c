// Running a context. A run that waits never returns what overflowed FP16: it widens the engine, and runs again.
#include "calibrate/widen.h"

static void start_watched(stoker_context *context, bool waits) {
  stoker_error *error;
  CATCH(error, start_run_watched(context, waits));
  context->queue->has_new_work = true;
  if (error) fail_with(error);
}

// After a failure too, nothing is left running on the user's memory.
static void run_once(stoker_context *context) {
  stoker_error *error, *late;
  CATCH(error, start_watched(context, true));
  CATCH(late, wait_for_run(context));
  if (error) stoker_error_release(late);
  if (error || late) fail_with(error ? error : late);
}

// ---- Runs that wait ----

static stoker_error *explain_overflow(const stoker_context *context, const char *obstacle) {
  return error_create(STOKER_OVERFLOW,
                      "Build the engine with these inputs as samples (--calibrate, `calibration`), or in BF16.",
                      "a value is too large for FP16 in %s, and the run cannot be repeated with wider tensors: %s",
                      context->overflow->place, obstacle);
}

static stoker_error *try_to_widen(stoker_context *context, unsigned remedies) {
  stoker_error *obstacle;
  CATCH(obstacle, widen_engine(context, remedies));
  stoker_error *error = obstacle ? explain_overflow(context, stoker_error_message(obstacle)) : NULL;
  stoker_error_release(obstacle);
  return error;
}

// NULL if the run is worth repeating.
static stoker_error *prepare_to_repeat(stoker_context *context, int attempt) {
  static const remedy remedies[] = {REMEDY_MEASURE, REMEDY_RAISE, REMEDY_RAISE, REMEDY_GIVE_UP};
  if (attempt == COUNT_OF(remedies)) return explain_overflow(context, "no wider plan helps");
  if (!context->has_changed_inputs) return try_to_widen(context, remedies[attempt]);
  stoker_error *error = try_to_widen(context, REMEDY_RAISE);
  return error ? error : explain_overflow(context, "it has changed an input in place. Those nodes are now in FP32");
}

// An overflow comes before any other failure, since it may be the cause of a wild index or size.
static void run_and_wait(stoker_context *context) {
  if (context->has_queued) finish_queued_runs(context);
  refuse_overflow(context);
  stoker_error *error;
  for (int attempt = 0;; attempt++) {
    CATCH(error, run_once(context));
    if (!has_overflowed(context)) break;
    stoker_error_release(error);
    context->has_results = false;
    note_overflow(context);
    error = prepare_to_repeat(context, attempt);
    forget_overflow(context);
    if (error) break;
  }
  if (!error) return;
  context->has_results = false;
  fail_with(error);
}

static void run(stoker_context *context, bool on_users_stream, void *stream) {
  context->on_users_stream = on_users_stream;
  context->stream = stream;
  ON_QUEUE(context, run_and_wait(context));
}

stoker_error *stoker_context_run(stoker_context *context) {
  REQUIRE_ARGUMENT(context);
  RETURN_CAUGHT_ALONE(context, run(context, false, NULL));
}

stoker_error *stoker_context_run_on(stoker_context *context, void *stream) {
  REQUIRE_ARGUMENT(context);
  RETURN_CAUGHT_ALONE(context, run(context, true, stream));
}

// ---- Runs that are only queued ----

// A program may wait on its stream and never in Stoker. It must still hear of an overflow, and not get one after
// another. The inputs that are bound now are likely to resemble those that caused it.
static void mend_earlier_overflow(stoker_context *context) {
  overflow *earlier = context->overflow;
  if (!earlier->is_reported)
    report(&context->engine->reporter, STOKER_LOG_WARNING,
           "the results of a queued run were wrong: a value was too large for FP16 in %s", earlier->place);
  earlier->is_handled = true;
  check_inputs(context);
  follow_streams(context);
  wait_for_run(context);
  *context->queue->overflowed = NULL;
  stoker_error *error = try_to_widen(context, REMEDY_MEASURE | REMEDY_RAISE);
  if (!error) return;
  forget_overflow(context);
  fail_with(error);
}

static bool must_wait(const stoker_context *context) {
  bool on_host = context->engine->device->memory == STOKER_MEMORY_HOST;
  for (int i = 0; i < context->engine->signature.outputs.count; i++)
    on_host |= context->outputs[i].is_set && context->outputs[i].tensor.place.memory == STOKER_MEMORY_HOST;
  return on_host && !context->queue->capturing;
}

static void queue_run(stoker_context *context) {
  if (must_wait(context)) {
    run_and_wait(context);
    return;
  }
  note_overflow(context);
  if (context->overflow && !context->overflow->is_handled && !context->queue->capturing) mend_earlier_overflow(context);
  context->has_queued = true;
  start_watched(context, false);
}

static void enqueue(stoker_context *context, void *stream) {
  context->on_users_stream = true;
  context->stream = stream;
  ON_QUEUE(context, queue_run(context));
}

stoker_error *stoker_context_enqueue(stoker_context *context, void *stream) {
  REQUIRE_ARGUMENT(context);
  RETURN_CAUGHT_ALONE(context, enqueue(context, stream));
}

stoker_error *stoker_context_wait(stoker_context *context) {
  REQUIRE_ARGUMENT(context);
  RETURN_CAUGHT_ALONE(context, ON_QUEUE(context, finish_queued_runs(context)));
}

// ---- Other streams, and the host ----

static void follow(stoker_context *context, void *stream) {
  if (context->queue->device->backend->follow) PUSH(context->arena, context->streams_to_follow, stream);
}

stoker_error *stoker_context_follow(stoker_context *context, void *stream) {
  REQUIRE_ARGUMENT(context);
  RETURN_CAUGHT_ALONE(context, follow(context, stream));
}

static void add_mark(queue *on, uint64_t *mark, uint64_t *reached) {
  *mark = *reached = 0;
  if (on->device->backend->mark) on->device->backend->mark(on, mark, reached);
}

stoker_error *stoker_context_mark(stoker_context *context, uint64_t *mark, uint64_t *reached) {
  REQUIRE_ARGUMENT(context);
  REQUIRE_ARGUMENT(mark);
  REQUIRE_ARGUMENT(reached);
  RETURN_CAUGHT_ALONE(context, ON_QUEUE(context, add_mark(context->queue, mark, reached)));
}
