// Measuring a context: a whole run, and each of its kernels.
#include <math.h>

#include "base/size.h"
#include "context/context.h"
#include "plan/describe.h"
#include "plan/workspace.h"
#include "stage/work.h"

// ---- A whole run ----

// After one ordinary run the inputs are in the plan, so the repeats copy nothing.
static double time_runs(stoker_context *context, int repeats) {
  if (repeats < 1) fail(STOKER_INVALID_ARGUMENT, "Ask for at least one.", "the number of repeats is %d", repeats);
  const lane *chosen = start_run(context);
  wait_for_run(context);
  forget_results(context);
  const double start = os_seconds();
  for (int i = 0; i < repeats; i++) executor_run(chosen->executor);
  wait_for_run(context);
  return (os_seconds() - start) / repeats;
}

stoker_error *stoker_context_time(stoker_context *context, int repeats, double *seconds) {
  REQUIRE_ARGUMENT(context);
  REQUIRE_ARGUMENT(seconds);
  RETURN_CAUGHT_ALONE(context, ON_QUEUE(context, *seconds = time_runs(context, repeats)));
}

// ---- The work in a kernel ----

typedef struct traffic {
  const int64_t *symbols;
  double bytes;
} traffic;

// Weights may have been packed into another type, so they are counted as the kernel holds them.
static void add_activation(const view *used, bool written, void *context) {
  (void)written;
  traffic *total = context;
  if (used->buffer && used->buffer->kind != BUFFER_CONSTANT) total->bytes += view_bytes(used, total->symbols);
}

static bool gathers_from(const expression *expression, const buffer *table) {
  EACH (part, expression->terms)
    if (part.kind == TERM_GATHER && part.view.buffer == table) return true;
  return false;
}

static double kernel_bytes(const segment *part, const kernel *kernel, const int64_t *symbols) {
  stage *const *stages = part->stages.items + kernel->first_stage;
  traffic total = {.symbols = symbols};
  for (int i = 0; i < kernel->stage_count; i++) stage_for_each_view(stages[i], add_activation, &total);
  EACH (used, kernel->buffers) {
    if (used->kind != BUFFER_CONSTANT) continue;
    double bytes = (double)used->bytes->value;
    for (int i = 0; i < kernel->stage_count; i++) {
      bool gathered = gathers_from(&stages[i]->epilogue, used);
      EACH (operand, stages[i]->operands) gathered |= gathers_from(&operand, used);
      if (gathered)
        bytes = fmin(bytes, element_count(&stages[i]->epilogue.space, symbols) *
                                (double)type_size(stages[i]->result_type ? stages[i]->result_type : STOKER_FLOAT32));
    }
    total.bytes += bytes;
  }
  return total.bytes;
}

// ---- Each kernel ----

// A kernel in a loop is timed on its first launch, and counted on every one.
typedef struct measured {
  const segment *segment;
  const kernel *kernel;
  int64_t launches, live_bytes;
  double seconds, flops, bytes;
  const step *call;  // of a plugin, in place of the first two
} measured;

typedef struct profiler {
  arena *arena;
  table by_kernel;
  VEC(measured *) kernels;
} profiler;

static double time_kernel(arena *scratch, queue *on, const batch *alone, const binding *bound) {
  enum { MOST_REPEATS = 100, TRIALS = 3 };
  const double trial_seconds = 1e-3;
  const backend *backend = on->device->backend;
  recording *recorded = backend->record(on, scratch, alone, bound);
  const double rough = backend->time(on, recorded, bound, 1);
  const int repeats = (int)fmin(fmax(trial_seconds / fmax(rough, 1e-9), 1), MOST_REPEATS);
  double best = INFINITY;
  for (int i = 0; i < TRIALS; i++) best = fmin(best, backend->time(on, recorded, bound, repeats));
  return best;
}

static void measure_batch(arena *scratch, profiler *state, queue *on, const batch *work, const binding *bound) {
  const workspace planned = plan_workspace(scratch, work, bound->symbols);
  for (int k = 0; k < work->count; k++) {
    const kernel *next = work->kernels[k];
    measured *row = NEW(state->arena, measured);
    *row = (measured){work->segment, next, .bytes = kernel_bytes(work->segment, next, bound->symbols)};
    row->seconds = time_kernel(scratch, on, &(batch){work->segment, &work->kernels[k], 1}, bound);
    for (int i = 0; i < next->stage_count; i++)
      row->flops += stage_flops(work->segment->stages.items[next->first_stage + i], bound->symbols);
    row->live_bytes = planned.live[k];
    *table_at(&state->by_kernel, &next, sizeof(kernel *)) = row;
    if (is_worth_describing(work->segment, next)) PUSH(state->arena, state->kernels, row);
  }
  // A kernel that updates in place has now done so many times, so the results are made once more.
  on->device->backend->launch(on, on->device->backend->record(on, scratch, work, bound), bound);
  on->device->backend->wait(on);
}

// The kernels run again in order, so each one finds its real operands.
static void observe(void *user, executor *running, const batch *launched, const binding *bound) {
  profiler *state = user;
  if (!table_get(&state->by_kernel, launched->kernels, sizeof(kernel *))) {
    arena *scratch = arena_create(state->arena);
    measure_batch(scratch, state, running->queue, launched, bound);
    arena_destroy(scratch);
  }
  for (int k = 0; k < launched->count; k++) {
    measured *row = table_get(&state->by_kernel, &launched->kernels[k], sizeof(kernel *));
    if (row) row->launches++;
  }
}

static void observe_call(void *user, const step *call, double seconds) {
  profiler *state = user;
  measured **row = (measured **)table_at(&state->by_kernel, &call, sizeof(step *));
  if (!*row) {
    *row = arena_copy(state->arena, &(measured){.seconds = seconds, .call = call}, sizeof **row);
    PUSH(state->arena, state->kernels, *row);
  }
  ++(*row)->launches;
}

static void describe_row(json_writer *to, const measured *row, const device *on) {
  const double times = (double)row->launches;
  const double computing = on->peak_flops ? row->flops / on->peak_flops : 0,
               moving = on->peak_bytes ? row->bytes / on->peak_bytes : 0;
  json_begin_object(to, NULL);
  if (row->call)
    describe_call(to, row->call);
  else
    describe_kernel(to, row->segment, row->kernel);
  json_write_integer(to, "launches", row->launches);
  json_write_number(to, "seconds", row->seconds * times);
  json_write_number(to, "flops", row->flops * times);
  json_write_number(to, "bytes", row->bytes * times);
  json_write_number(to, "floor_seconds", fmax(computing, moving) * times);
  json_write_integer(to, "live_bytes", row->live_bytes);
  json_end_object(to);
}

static stoker_bytes *profile(arena *own, stoker_context *context) {
  profiler state = {.arena = own, .by_kernel.arena = own};
  executor *running = choose_lane(context)->executor;
  running->call_observer = observe_call;
  stoker_error *error;
  CATCH(error, run_observed(context, observe, &state));
  running->call_observer = NULL;
  if (error) fail_with(error);

  const device *on = context->engine->device;
  double seconds = 0;
  json_writer report = json_in_arena(own), *to = &report;
  json_begin_object(to, NULL);
  json_write_string(to, "device", on->name);
  json_write_number(to, "peak_flops", on->peak_flops);
  json_write_number(to, "peak_bytes", on->peak_bytes);
  json_begin_array(to, "kernels");
  EACH (row, state.kernels) {
    describe_row(to, row, on);
    seconds += row->seconds * (double)row->launches;
  }
  json_end_array(to);
  json_write_number(to, "seconds", seconds);
  json_end_object(to);
  return bytes_from_json(to);
}

static stoker_bytes *profile_in_new_arena(stoker_context *context) {
  stoker_bytes *report = NULL;
  IN_NEW_ARENA(own, report = profile(own, context));
  return report;
}

stoker_error *stoker_context_profile(stoker_context *context, stoker_bytes **report) {
  REQUIRE_RESULT(report);
  REQUIRE_ARGUMENT(context);
  RETURN_CAUGHT_ALONE(context, ON_QUEUE(context, *report = profile_in_new_arena(context)));
}
