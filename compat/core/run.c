// One run on the program's buffers.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "context.h"

typedef struct run {
  trt_context *context;
  trt_engine *engine;
  stoker_trt_call call;
  void *stream;
  bool waits;
} run;

// ---- Arguments ----

static void take_batch(trt_context *context, int batch) {
  const trt_engine *engine = context->engine;
  if (engine->is.implicit_batch && (batch < 1 || batch > engine->is.max_batch_size))
    REFUSE("Build the engine with a larger max_batch_size.", "the batch size is %d, but must be from 1 to %d", batch,
           engine->is.max_batch_size);
  // With an explicit batch, it sets each first dimension that is dynamic and not set otherwise.
  bool applies = batch == 1 || !engine->input_count;
  for (int i = 0; i < engine->input_count; i++) {
    trt_state *state = &context->states[i];
    if (state->shape.rank < 1) continue;
    const trt_dims rest = trt_remove_axis(state->shape, 0), shape = trt_insert_axis(rest, 0, batch);
    state->follows_batch |= engine->is.implicit_batch ? engine->bindings[i].shape.d[0] < 0
                                                      : state->shape.d[0] < 0 && trt_volume(&rest) >= 0;
    if (state->follows_batch) trt_set_shape(context, &engine->bindings[i], &shape);
    applies |= state->shape.d[0] == batch;
  }
  if (applies) return;
  char warning[256];
  snprintf(warning, sizeof warning,
           "batch_size=%d has no effect, as the inputs' shapes hold the batch size already. " IMPLICIT_BATCH_HINT,
           batch);
  trt_warn(engine->logger, warning);
}

// With several profiles, generations 7 and 8 have a block of bindings for each, and 10 has one block.
static void take_addresses(trt_context *context, const stoker_trt_run *request) {
  const trt_engine *engine = context->engine;
  const int count = engine->is.tensor_count;
  const bool by_name = request->call == STOKER_TRT_ENQUEUE_V3;
  const bool in_blocks = request->binding_count < 0 ? request->call != STOKER_TRT_EXECUTE_V2 ||
                                                          trt_is_old(engine->generation) || engine->knows_blocks
                                                    : request->binding_count > count;
  const int first = in_blocks ? context->is.profile * count : 0;
  if (!by_name && (!request->bindings || (request->binding_count >= 0 && request->binding_count < first + count)))
    REFUSE("Pass a pointer for each input and output, in the engine's order.",
           "%d bindings are too few for the engine's %d", request->bindings ? request->binding_count : 0,
           first + count);
  for (int i = 0; i < count; i++)
    context->states[i].address = by_name ? context->is.slots[i].address : request->bindings[first + i];
}

static void require_address(const trt_binding *binding, const void *address, const trt_dims *shape) {
  if (!address && trt_volume(shape))
    REFUSE("Give it with set_tensor_address, or among the bindings.", "'%s' has no address", binding->is.name);
}

// ---- Conversions ----

static void launch(const run *r, stoker_context *runner) {
  trt_check(r->waits ? stoker_context_run(runner) : stoker_context_enqueue(runner, r->stream));
}

// With no destination, the result is the converter's until its next run.
static void *convert(const run *r, const trt_binding *binding, stoker_tensor from, stoker_type type,
                     void *destination) {
  trt_state *state = &r->context->states[binding->is.position];
  if (!state->converter) {
    trt_check(stoker_context_create(trt_conversion(r->engine, from.type, type), &state->converter));
    trt_adopt_context(r->context->arena, state->converter);
  }
  const trt_dims flat = {1, {size_product(from.shape, from.rank)}};
  stoker_tensor to = trt_describe(r->engine, destination, type, &flat, binding->is.on_host);
  from.rank = 1;
  from.shape = flat.d;
  trt_check(stoker_context_set_input(state->converter, "x", &from));
  trt_check(stoker_context_set_output(state->converter, "y", destination ? &to : NULL));
  launch(r, state->converter);
  trt_check(stoker_context_get_output(state->converter, "y", 0, &to));
  return to.data;
}

// ---- Inputs and outputs ----

static void check_input(const run *r, trt_binding *input) {
  const trt_state *state = &r->context->states[input->is.position];
  if (trt_volume(&state->shape) < 0)
    REFUSE("Call set_input_shape or set_binding_shape before running.",
           "input '%s' has the shape %s, whose dynamic dimensions are not set", input->is.name,
           trt_show(&state->shape).text);
  trt_check_bounds(r->context, input, &state->shape, false);
  trt_read_values(r->context, input, state->address, r->call);
  if (state->values.rank >= 0) {
    trt_check_bounds(r->context, input, &state->values, true);
    return;
  }
  require_address(input, state->address, &state->shape);
  trt_buffer_type(input, r->call);
}

static void bind_input(const run *r, trt_binding *input) {
  trt_state *state = &r->context->states[input->is.position];
  const stoker_type wanted = input->port->type;
  if (state->values.rank >= 0) {
    for (int i = 0; i < state->values.rank; i++)
      scalar_store(wanted, state->host_copy, i, (scalar){.i = state->values.d[i]});
    trt_bind_input(r->context, input, state->host_copy, true);
    return;
  }
  const stoker_type given = trt_buffer_type(input, r->call);
  const trt_dims stored = trt_stored_shape(input->is.format, state->shape);
  if (given == wanted)
    trt_bind_input(r->context, input, state->address, input->is.on_host);
  else
    trt_bind_input(
        r->context, input,
        convert(r, input, trt_describe(r->engine, state->address, given, &stored, input->is.on_host), wanted, NULL),
        false);
}

// Where the program wants an output of this shape.
static void *find_destination(const run *r, trt_binding *output, const trt_dims *shape) {
  const stoker_trt_context *is = &r->context->is;
  void **address = &r->context->states[output->is.position].address;
  if (is->slots[output->is.position].has_allocator) {
    const trt_dims stored = trt_stored_shape(output->is.format, *shape), shown = trt_shown_shape(r->engine, *shape);
    const int64_t size = size_mul(trt_volume(&stored), type_size(trt_buffer_type(output, r->call)));
    const char *complaint =
        is->allocate_output(is->user, &output->is, &shown, (uint64_t)MAX(size, 1), r->stream, address);
    if (complaint)
      REFUSE("Have the allocator return memory of the size that it is asked for.", "the allocator of '%s' failed: %s",
             output->is.name, complaint);
  }
  require_address(output, *address, shape);
  return *address;
}

// Any other is copied after the run, as its size was not known or its type differs.
static bool is_written_in_place(const run *r, trt_binding *output) {
  return output->is.position < r->engine->is.tensor_count && trt_buffer_type(output, r->call) == output->port->type &&
         trt_volume(&r->context->states[output->is.position].shape) >= 0;
}

static void bind_output(const run *r, trt_binding *output) {
  const trt_dims *shape = &r->context->states[output->is.position].shape;
  if (!is_written_in_place(r, output)) {
    trt_check(stoker_context_set_output(r->context->runner, output->port->name, NULL));
    return;
  }
  const trt_dims stored = trt_stored_shape(output->is.format, *shape);
  const stoker_tensor tensor =
      trt_describe(r->engine, find_destination(r, output, shape), output->port->type, &stored, output->is.on_host);
  trt_check(stoker_context_set_output(r->context->runner, output->port->name, &tensor));
}

static void copy_output(const run *r, trt_binding *output, stoker_tensor result, const trt_dims *shape) {
  void *destination = find_destination(r, output, shape);
  const stoker_type type = trt_buffer_type(output, r->call);
  const size_t size = (size_t)size_product(result.shape, result.rank) * stoker_type_size(type);
  if (!size) return;
  if (type != result.type) {
    convert(r, output, result, type, destination);
  } else if (output->is.on_host) {
    trt_check(stoker_context_read_output(r->context->runner, output->port->name, 0, destination, size));
  } else {
    trt_copy(r->engine, destination, result.data, size, r->stream);
    if (r->waits) trt_wait(r->engine, r->stream);
  }
}

static void finish_output(const run *r, trt_binding *output) {
  const stoker_trt_context *is = &r->context->is;
  trt_state *state = &r->context->states[output->is.position];
  const bool is_copied = output->is.position < r->engine->is.tensor_count && !is_written_in_place(r, output);
  const bool is_reported = state->is_debugged && is->has_debug_listener;
  if (!is_copied && !is_reported) return;
  stoker_tensor result;
  trt_check(stoker_context_get_output(r->context->runner, output->port->name, 0, &result));
  state->found = trt_logical_shape(output->is.format, trt_make_dims(result.shape, result.rank), output->channels);
  if (is_copied) copy_output(r, output, result, &state->found);
  const trt_dims shown = trt_shown_shape(r->engine, state->found);
  if (is_reported)
    is->report_tensor(is->user, output->is.name, result.data, result.memory == STOKER_MEMORY_HOST,
                      trt_from_type(result.type, false), &shown, r->stream);
}

// ---- Profiling ----

// JSON's number, whatever the program's locale.
static double read_real(const char *text) {
  double digits = 0, scale = 1;
  bool after_point = false;
  for (; (*text >= '0' && *text <= '9') || *text == '.'; text++) {
    if (*text != '.') digits = digits * 10 + (*text - '0');
    if (after_point) scale /= 10;
    after_point |= *text == '.';
  }
  return digits * scale * (*text ? pow(10, (double)strtol(text + 1, NULL, 10)) : 1);
}

// The kernels run again, on the same inputs but into the context's own memory.
static void report_times(arena *scratch, trt_context *context) {
  const trt_engine *engine = context->engine;
  if (!context->has_run || !context->is.has_profiler)
    REFUSE("Set a profiler, and run with these shapes first.", "there is nothing to report");
  trt_check(stoker_context_wait(context->runner));
  for (int i = engine->input_count; i < engine->binding_count; i++)
    trt_check(stoker_context_set_output(context->runner, engine->bindings[i].port->name, NULL));
  trt_check(stoker_context_set_workspace(context->runner, NULL, 0));
  stoker_bytes *bytes;
  trt_check(stoker_context_profile(context->runner, &bytes));
  JSON_EACH(kernel, json_get(trt_parse_json(scratch, trt_adopt_bytes(scratch, bytes).data), "kernels"))
  context->is.report_time(context->is.user, trt_kernel_name(scratch, engine, kernel),
                          (float)(1e3 * read_real(json_get_text(kernel, "seconds"))));
}

stoker_error *stoker_trt_report_times(stoker_trt_context *context) {
  RETURN_CAUGHT_IN_SCRATCH(scratch, report_times(scratch, (trt_context *)context));
}

// ---- The run ----

// So that this run neither fails for an earlier one, nor hides what went wrong in it.
static void account_for_earlier_runs(const run *r) {
  trt_context *context = r->context;
  if (r->engine->gpu < 0) return;
  if (r->waits && context->has_enqueued) trt_wait_for_device(r->engine);
  trt_report_late_errors(context);
  context->has_enqueued = !r->waits;
  if (!r->waits) trt_start_watcher(&context->watcher);
}

static void execute(trt_context *context, const stoker_trt_run *request) {
  trt_engine *engine = context->engine;
  const bool waits = request->call == STOKER_TRT_EXECUTE || request->call == STOKER_TRT_EXECUTE_V2;
  const run *r = &(run){context, engine, request->call, waits ? NULL : request->stream, waits};
  trt_binding *outputs = engine->bindings + engine->input_count, *end = engine->bindings + engine->binding_count;
  context->has_run = false;
  if (request->batch != -1) take_batch(context, request->batch);
  take_addresses(context, request);
  for (trt_binding *input = engine->bindings; input < outputs; input++) check_input(r, input);
  trt_predict(context);
  for (trt_binding *output = outputs; output < end; output++) bind_output(r, output);
  for (trt_binding *input = engine->bindings; input < outputs; input++) bind_input(r, input);
  trt_lend_memory(context);
  account_for_earlier_runs(r);
  launch(r, context->runner);
  for (trt_binding *output = outputs; output < end; output++) finish_output(r, output);
  context->has_run = true;

  if (context->is.has_profiler &&
      (waits || (context->is.enqueue_emits_profile && !trt_is_capturing(engine, r->stream)))) {
    trt_wait(engine, r->stream);
    IN_SCRATCH(scratch, report_times(scratch, context));
  }
  void *event = request->call == STOKER_TRT_ENQUEUE_V3 ? context->is.input_consumed : request->input_consumed;
  if (event) trt_record_event(engine, event, r->stream);
}

stoker_error *stoker_trt_execute(stoker_trt_context *context, const stoker_trt_run *request) {
  RETURN_CAUGHT(execute((trt_context *)context, request));
}
