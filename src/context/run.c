// One run: choosing the plan, and getting the user's tensors into and out of it.
#include <inttypes.h>

#include "base/size.h"
#include "context/context.h"
#include "engine/in_place.h"
#include "engine/variants.h"
#include "plan/size_checks.h"

static void require_data(const placed *tensor, const char *role, const char *name) {
  if (!tensor->data && tensor->bytes)
    fail(STOKER_INVALID_ARGUMENT, "Bind it with the address of its elements.", "the %s '%s' has no data", role, name);
}

void forget_results(stoker_context *context) {
  for (int i = 0; i < context->engine->signature.outputs.count; i++) cell_clear(&context->outputs[i].result);
  context->has_results = false;
  context->lane_with_results = NULL;
}

// ---- Lanes ----

static axis_set *find_data_dependent_axes(arena *arena, const program *code) {
  const int symbol_count = code->dims->symbols.count;
  axis_set *axes = NEW_ARRAY(arena, axis_set, code->main->results.count);
  bool *known = NEW_ARRAY(arena, bool, symbol_count), *used = NEW_ARRAY(arena, bool, symbol_count);
  EACH (parameter, code->main->parameters)
    for (int axis = 0; axis < parameter.type.shape.rank; axis++)
      if (HAS_AXIS(parameter.binds, axis)) dim_mark_symbols(parameter.type.shape.dims[axis], known);

  for (int i = 0; i < code->main->results.count; i++) {
    const shape *result = &code->main->results.items[i].type.shape;
    if (result->rank < 0) axes[i] = ~axes[i];
    for (int axis = 0; axis < result->rank; axis++) {
      memset(used, 0, (size_t)symbol_count);
      if (result->dims[axis]) dim_mark_symbols(result->dims[axis], used);
      bool unknown = !result->dims[axis];
      for (int symbol = 0; symbol < symbol_count; symbol++) unknown |= used[symbol] && !known[symbol];
      if (unknown) axes[i] |= AXIS(axis);
    }
  }
  return axes;
}

static lane *open_lane(arena *arena, stoker_context *context, const run_inputs *inputs) {
  variant *chosen = acquire_variant(context->engine, inputs, context->queue);
  arena_defer(arena, release_variant, chosen);
  lane *fresh = NEW(arena, lane);
  *fresh = (lane){.arena = arena, .variant = chosen, .pool = {.arena = arena, .device = context->engine->device}};
  fresh->executor = executor_create(arena, chosen->resident, context->queue, &fresh->pool);
  fresh->executor->cancelled = &context->cancelled;
  fresh->found_by_running = find_data_dependent_axes(arena, chosen->plan->program);
  return fresh;
}

// The device blames an overflow on a stage, which means nothing once its plan is gone. So wait first.
static void close_lane(stoker_context *context, lane **place) {
  note_overflow(context);
  arena_destroy((*place)->arena);
  *place = NULL;
}

// In the last place: that of the stalest, unless results lie there, as they may when shapes are only being predicted.
static void add_lane(stoker_context *context, const run_inputs *inputs) {
  lane *fresh = NULL, **last = &context->lanes[LANES_KEPT - 1];
  if (*last) refuse_if_capturing(context->queue, "free the memory of another plan");
  if (*last && context->has_queued) wait_for_run(context);
  IN_NEW_ARENA(own, fresh = open_lane(own, context, inputs));
  if (*last && *last == context->lane_with_results) {
    lane *spared = *last;
    *last = last[-1];
    last[-1] = spared;
  }
  if (*last) close_lane(context, last);
  *last = fresh;
}

static span input_contents(void *user, int index) {
  stoker_context *context = user;
  input_binding *input = &context->inputs[index];
  const placed *given = &input->tensor.place;
  require_data(given, "input", context->engine->signature.inputs.items[index].name);
  if (given->dense && given->memory == STOKER_MEMORY_HOST) return (span){given->data, (size_t)given->bytes};
  if (input->contents.data) return input->contents;

  if (!context->copies) context->copies = arena_create(context->arena);
  const placed copy = placed_like(given, arena_bytes(context->copies, (size_t)given->bytes), STOKER_MEMORY_HOST);
  transfer(context->queue, &copy, given);
  return input->contents = (span){copy.data, (size_t)copy.bytes};
}

static void forget_contents(stoker_context *context) {
  for (int i = 0; i < context->engine->signature.inputs.count; i++) context->inputs[i].contents = (span){0};
  arena_destroy(context->copies);
  context->copies = NULL;
}

// A capture can load nothing, so it keeps to the plan that it has.
static bool is_superseded(const stoker_context *context, const lane *candidate) {
  return candidate->variant->superseded && !context->queue->capturing;
}

static void close_superseded_lanes(stoker_context *context) {
  for (lane **next = context->lanes; next < context->lanes + LANES_KEPT; next++) {
    if (!*next || !is_superseded(context, *next) || (*next)->captured || *next == context->lane_with_results) continue;
    if (context->has_queued) wait_for_run(context);
    close_lane(context, next);
  }
}

static bool lane_serves(const stoker_context *context, const lane *candidate, const run_inputs *inputs) {
  return candidate && !is_superseded(context, candidate) &&
         variant_serves(candidate->variant, context->engine->signature.inputs.count, inputs);
}

void follow_streams(stoker_context *context) {
  const int count = context->streams_to_follow.count;
  context->streams_to_follow.count = 0;
  for (int i = 0; i < count; i++)
    context->queue->device->backend->follow(context->queue, context->streams_to_follow.items[i]);
}

lane *choose_lane(stoker_context *context) {
  follow_streams(context);
  if (!context->shapes_checked) check_inputs(context);
  if (context->copies) forget_contents(context);
  lane **lanes = context->lanes;
  const variant *within_guard = context->shapes_checked && lanes[0] ? lanes[0]->variant : NULL;
  const run_inputs inputs = {context->input_shapes, input_contents, context, within_guard};
  int position = 0;
  while (position < LANES_KEPT && !lane_serves(context, lanes[position], &inputs)) position++;
  if (!position) return lanes[0];

  close_superseded_lanes(context);
  if (position == LANES_KEPT) add_lane(context, &inputs);
  position = MIN(position, LANES_KEPT - 1);
  lane *chosen = lanes[position];
  memmove(lanes + 1, lanes, (size_t)position * sizeof(lane *));
  context->shapes_checked = false;
  return lanes[0] = chosen;
}

// ---- The shapes of outputs ----

sizes predict_output(const stoker_context *context, const lane *chosen, int output) {
  const block *main = main_block(chosen);
  int64_t *symbols = chosen->executor->symbols;
  for (int i = 0; i < main->parameters.count; i++) {
    const port *parameter = &main->parameters.items[i];
    for (int axis = 0; axis < parameter->type.shape.rank; axis++)
      if (HAS_AXIS(parameter->binds, axis))
        symbols[parameter->type.shape.dims[axis]->value] = context->input_shapes[i].extents[axis];
  }

  const shape *result = &main->results.items[output].type.shape;
  sizes predicted = {.rank = MAX(result->rank, -1)};
  for (int axis = 0; axis < result->rank; axis++) {
    const bool known = !HAS_AXIS(chosen->found_by_running[output], axis);
    predicted.extents[axis] = known ? dim_evaluate(result->dims[axis], symbols) : -1;
    if (known && predicted.extents[axis] < 0)
      fail(STOKER_INVALID_ARGUMENT, "The inputs are too small for this model: check their shapes.",
           "dimension %d of the output '%s' would be %" PRId64, axis,
           context->engine->signature.outputs.items[output].name, predicted.extents[axis]);
  }
  return predicted;
}

static bool same_sizes(const sizes *a, int rank, const int64_t *b) {
  return a->rank == rank && !memcmp(a->extents, b, (size_t)rank * sizeof *b);
}

static void check_outputs(const stoker_context *context, const lane *chosen) {
  for (int i = 0; i < context->engine->signature.outputs.count; i++) {
    if (!context->outputs[i].is_set || chosen->found_by_running[i]) continue;
    const sizes predicted = predict_output(context, chosen, i), *given = &context->outputs[i].tensor.place.shape;
    if (!same_sizes(given, predicted.rank, predicted.extents))
      fail_shape("Allocate it with the shape that these inputs give.", given, &predicted,
                 "the memory for the output '%s'", context->engine->signature.outputs.items[i].name);
  }
}

// Arrays that are interleaved, such as two columns of a matrix, may overlap without sharing an element.
static void check_outputs_are_apart(const stoker_context *context) {
  const signature *ports = &context->engine->signature;
  for (int i = 1; i < ports->outputs.count; i++)
    for (int k = 0; context->outputs[i].is_set && k < i; k++) {
      const placed *a = &context->outputs[k].tensor.place, *b = &context->outputs[i].tensor.place;
      if (context->outputs[k].is_set && overlap(a, b) && share_elements(a, b))
        REFUSE("Give each output memory of its own.", "the outputs '%s' and '%s' share memory",
               ports->outputs.items[k].name, ports->outputs.items[i].name);
    }
}

// ---- Into the plan ----

static void copy_into_cell(stoker_context *context, lane *chosen, const placed *from, cell *to) {
  *to = (cell){.type = from->type, .rank = from->shape.rank};
  memcpy(to->sizes, from->shape.extents, sizeof to->sizes);
  cell_allocate(&chosen->pool, to);
  const placed copy = placed_like(from, to->storage->data, context->engine->device->memory);
  transfer(context->queue, &copy, from);
}

// What is being made is in lane.held, so that nothing is lost if a copy fails.
static void write_input(stoker_context *context, lane *chosen, int index) {
  const stoker_port *declared = &context->engine->signature.inputs.items[index];
  const port *parameter = &main_block(chosen)->parameters.items[index];
  input_binding *input = &context->inputs[index];
  cell *value = &chosen->held[0], *item = &chosen->held[1];

  // Letting go of the last run's copy first lets this run have the same address.
  cell_clear(&chosen->executor->slots[parameter->buffer->id]);
  if (!input->is_set) return;
  if (declared->kind == STOKER_SEQUENCE) {
    sequence_start(value, declared->type);
    for (int i = 0; i < input->items.count; i++) {
      require_data(&input->items.items[i].place, "input", declared->name);
      copy_into_cell(context, chosen, &input->items.items[i].place, item);
      sequence_append(&chosen->pool, value, item);
      cell_clear(item);
    }
  } else if (is_taken_as_it_is(&input->tensor)) {
    *value = (cell){.kind = CELL_TENSOR,
                    .type = declared->type,
                    .rank = input->tensor.place.shape.rank,
                    .storage = &input->tensor.storage};
    memcpy(value->sizes, input->tensor.place.shape.extents, sizeof value->sizes);
    value->storage->references++;
  } else {
    require_data(&input->tensor.place, "input", declared->name);
    copy_into_cell(context, chosen, &input->tensor.place, value);
  }
  port_write(chosen->executor, parameter, value);
  cell_clear(value);
}

static int count_overlapping_inputs(const stoker_context *context, const placed *output) {
  int count = 0;
  for (int i = 0; i < context->engine->signature.inputs.count; i++)
    count += context->inputs[i].is_set && is_taken_as_it_is(&context->inputs[i].tensor) &&
             overlap(&context->inputs[i].tensor.place, output);
  return count;
}

// A kernel may write an output before another has read the input that shares its memory, unless the plan updates that
// input in place.
static void preset_outputs(stoker_context *context, lane *chosen) {
  const port_vec results = main_block(chosen)->results;
  storage **presets = chosen->executor->presets, **overlays = chosen->executor->overlays;
  EACH (result, results) presets[result.buffer->id] = overlays[result.buffer->id] = NULL;
  for (int i = 0; i < results.count; i++) {
    output_binding *output = &context->outputs[i];
    if (output->may_use_lent && !output->is_set && !presets[results.items[i].buffer->id])
      presets[results.items[i].buffer->id] = &output->lent;
    output->may_use_lent = false;
    if (!output->is_set) continue;
    require_data(&output->tensor.place, "output", context->engine->signature.outputs.items[i].name);
    const int overlaps = count_overlapping_inputs(context, &output->tensor.place);
    if (is_taken_as_it_is(&output->tensor) && overlaps < 2)
      (overlaps ? overlays : presets)[results.items[i].buffer->id] = &output->tensor.storage;
  }
}

// ---- Out of the plan ----

static void take_result(stoker_context *context, lane *chosen, int index) {
  output_binding *output = &context->outputs[index];
  const cell borrowed = port_read(chosen->executor, &main_block(chosen)->results.items[index]);
  cell_assign(&output->result, &borrowed);
  if (borrowed.kind == CELL_TENSOR) place_cell(&output->landed, &borrowed, context->engine->device);
  if (!output->is_set || !output->tensor.has_room) return;
  output->landed = output->tensor.place;
  output->landed.data = borrowed.storage->data;
}

static bool is_users(const cell *tensor) {
  return tensor->kind == CELL_TENSOR && tensor->storage && !tensor->storage->pool;
}

static void make_own(stoker_context *context, lane *chosen, const cell *tensor, cell *copy) {
  placed from;
  place_cell(&from, tensor, context->engine->device);
  copy_into_cell(context, chosen, &from, copy);
}

// Whether a result is where it belongs, or can go straight there since no other's delivery lands on it.
static bool can_deliver_directly(const stoker_context *context, const output_binding *output) {
  if (!output->is_set) return output->result.storage == &output->lent;
  if (output->result.storage == &output->tensor.storage) return true;
  for (int i = 0; i < context->engine->signature.outputs.count; i++)
    if (context->outputs[i].is_set && overlap(&context->outputs[i].tensor.place, &output->landed)) return false;
  return true;
}

// A result may be an input or another output, whose memory is the user's to reuse and ours to overwrite.
static void detach_result(stoker_context *context, lane *chosen, output_binding *output) {
  cell *value = &chosen->held[0], *item = &chosen->held[1];
  if (output->result.kind == CELL_SEQUENCE) {
    sequence_start(value, output->result.type);
    for (int64_t i = 0; i < output->result.length; i++) {
      const cell *next = sequence_item(&output->result, i);
      if (is_users(next)) make_own(context, chosen, next, item);
      sequence_append(&chosen->pool, value, is_users(next) ? item : next);
      cell_clear(item);
    }
  } else if (is_users(&output->result) && !can_deliver_directly(context, output)) {
    make_own(context, chosen, &output->result, value);
    output->landed.data = value->storage->data;
  } else {
    return;
  }
  cell_assign(&output->result, value);
  cell_clear(value);
}

static void deliver(stoker_context *context, output_binding *output, const char *name) {
  const placed *given = &output->tensor.place, *found = &output->landed;
  if (found->type != given->type)
    fail(STOKER_INVALID_ARGUMENT, "Allocate it with the output's type.",
         "the memory for the output '%s' has the type %s, but must be %s", name, stoker_type_name(given->type),
         stoker_type_name(found->type));
  const bool exact = same_sizes(&given->shape, found->shape.rank, found->shape.extents);
  if (!exact && (!given->dense || given->bytes < found->bytes))
    fail_shape("Where a size depends on data, give dense memory that is large enough for any result.", &given->shape,
               &found->shape, "the memory for the output '%s'", name);
  if (output->result.storage == &output->tensor.storage) return;
  const placed destination = exact ? *given : placed_like(found, given->data, given->memory);
  transfer(context->queue, &destination, found);
  output->landed = destination;
}

void wait_for_run(stoker_context *context) {
  refuse_if_capturing(context->queue, "wait for its results");
  stoker_error *error;
  CATCH(error, context->queue->device->backend->wait(context->queue));
  const executor *last = context->lane_with_results ? context->lane_with_results->executor : NULL;
  if (error && last && stoker_error_code(error) == STOKER_INVALID_ARGUMENT)
    fail_stray_index(last->resident->plan->program, last->symbols, error);
  if (error) fail_with(error);
}

void finish_queued_runs(stoker_context *context) {
  stoker_error *error, *overflowed;
  CATCH(error, wait_for_run(context));
  context->has_queued = context->queue->capturing;
  CATCH(overflowed, refuse_overflow(context));
  if (overflowed) stoker_error_release(error);
  if (error || overflowed) fail_with(overflowed ? overflowed : error);
}

static bool shares_memory_with_an_input(const stoker_context *context, const placed *output) {
  for (int i = 0; i < context->engine->signature.inputs.count; i++) {
    const input_binding *input = &context->inputs[i];
    if (input->is_set && overlap(&input->tensor.place, output)) return true;
    EACH (item, input->items)
      if (overlap(&item.place, output)) return true;
  }
  return false;
}

// A run that overflows is repeated, so no result may land on an input until the run is known to be sound.
static bool may_deliver(stoker_context *context) {
  bool would_overwrite = false;
  for (int i = 0; i < context->engine->signature.outputs.count; i++) {
    const output_binding *output = &context->outputs[i];
    if (!output->is_set || !shares_memory_with_an_input(context, &output->tensor.place)) continue;
    context->has_changed_inputs |= output->result.storage == &output->tensor.storage;
    would_overwrite |= output->result.storage != &output->tensor.storage;
  }
  if (!would_overwrite) return true;
  wait_for_run(context);
  return !has_overflowed(context);
}

// Afterwards no result lies among the plan's weights.
static void queue_plan(stoker_context *context, lane *chosen) {
  executor_run(chosen->executor);
  for (int i = 0; i < context->engine->signature.outputs.count; i++) {
    take_result(context, chosen, i);
    detach_result(context, chosen, &context->outputs[i]);
  }
}

static void queue_between_refits(stoker_context *context, lane *chosen) {
  stoker_error *error;
  begin_queueing(context->engine, chosen->variant);
  CATCH(error, queue_plan(context, chosen));
  end_queueing(chosen->variant);
  if (error) fail_with(error);
}

static lane *start(stoker_context *context, bool watched, bool waits) {
  const signature *ports = &context->engine->signature;
  atomic_store_explicit(&context->cancelled, false, memory_order_relaxed);
  forget_results(context);
  note_overflow(context);
  context->watches_overflow = watched;
  context->has_changed_inputs = false;
  lane *chosen = choose_lane(context);
  if (context->queue->capturing && !chosen->captured) note_capture(chosen->arena, context->engine, chosen->variant);
  chosen->captured |= context->queue->capturing;
  if (!context->shapes_checked) check_outputs(context, chosen);
  context->shapes_checked = true;
  check_outputs_are_apart(context);

  context->lane_with_results = chosen;
  for (int i = 0; i < COUNT_OF(chosen->held); i++) cell_clear(&chosen->held[i]);
  bind_room(context, chosen);
  for (int i = 0; i < ports->inputs.count; i++) write_input(context, chosen, i);
  preset_outputs(context, chosen);
  queue_between_refits(context, chosen);
  if (waits && context->queue->overflowed && !may_deliver(context)) return chosen;
  bool reached_host = false;
  for (int i = 0; i < ports->outputs.count; i++) {
    output_binding *output = &context->outputs[i];
    if (!output->is_set || output->result.kind != CELL_TENSOR) continue;
    deliver(context, output, ports->outputs.items[i].name);
    reached_host |= output->tensor.place.memory != context->engine->device->memory;
  }
  if (reached_host) wait_for_run(context);
  context->has_results = true;
  return chosen;
}

lane *start_run(stoker_context *context) {
  if (context->has_queued) finish_queued_runs(context);
  return start(context, false, false);
}

void start_run_watched(stoker_context *context, bool waits) { start(context, true, waits); }

void run_observed(stoker_context *context, void (*observer)(void *, executor *, const batch *, const binding *),
                  void *user) {
  executor *running = choose_lane(context)->executor;
  running->observer = observer;
  running->observer_user = user;
  stoker_error *error;
  CATCH(error, start_run(context));
  running->observer = NULL;
  if (error) fail_with(error);
  wait_for_run(context);
}
