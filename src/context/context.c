// The context's handle, and the calls that read its results.
#include "context/context.h"

#include <inttypes.h>

bool hold_for_call(atomic_int *holder) {
  for (int found = HELD_BY_NOBODY; !atomic_compare_exchange_strong(holder, &found, HELD_BY_CALL);
       found = HELD_BY_NOBODY) {
    if (found == HELD_BY_CALL) return false;
    os_yield();
  }
  return true;
}

stoker_error *context_is_busy(void) {
  return logged(error_create(STOKER_INVALID_ARGUMENT,
                             "Give each thread a context of its own; they can share the engine.",
                             "the context is in use by another thread"));
}

// ---- The handle ----

static void release_engine(void *engine) { stoker_engine_release(engine); }

static void close_lanes(void *resource) {
  const stoker_context *context = resource;
  for (int i = 0; i < LANES_KEPT; i++)
    if (context->lanes[i]) arena_destroy(context->lanes[i]->arena);
}

static stoker_context *create(arena *arena, stoker_engine *engine) {
  arena_defer(arena, release_engine, stoker_engine_retain(engine));
  const int input_count = engine->signature.inputs.count, output_count = engine->signature.outputs.count;
  stoker_context *context = NEW(arena, stoker_context);
  *context = (stoker_context){.references = 1,
                              .arena = arena,
                              .engine = engine,
                              .queue = engine->device->backend->open_queue(arena, engine->device),
                              .inputs = NEW_ARRAY(arena, input_binding, input_count),
                              .input_shapes = NEW_ARRAY(arena, sizes, input_count),
                              .outputs = NEW_ARRAY(arena, output_binding, output_count)};
  for (int i = 0; i < input_count; i++) context->input_shapes[i].rank = -1;
  arena_defer(arena, close_lanes, context);
  return context;
}

stoker_error *stoker_context_create(stoker_engine *engine, stoker_context **context) {
  REQUIRE_RESULT(context);
  REQUIRE_ARGUMENT(engine);
  RETURN_CAUGHT_IN_NEW_ARENA(own, *context = create(own, engine));
}

stoker_context *stoker_context_retain(stoker_context *context) {
  if (context) context->references++;
  return context;
}

void stoker_context_release(stoker_context *context) {
  if (context && !--context->references) arena_destroy(context->arena);
}

void stoker_context_cancel(stoker_context *context) {
  if (context) context->cancelled = true;
}

// ---- Shapes ----

static bool is_static(const stoker_port *port) {
  bool fixed = port->type && port->rank >= 0;
  for (int axis = 0; axis < port->rank; axis++) fixed &= port->shape[axis] >= 0;
  return fixed;
}

static void predict(stoker_context *context, const char *name, stoker_tensor *tensor) {
  const int index = find_output(context->engine, name);
  const stoker_port *port = &context->engine->signature.outputs.items[index];
  const device *on = context->engine->device;
  *tensor = (stoker_tensor){
      .type = port->type, .rank = port->rank, .shape = port->shape, .memory = on->memory, .device_index = on->index};
  if (is_static(port)) return;

  const lane *chosen = NULL;
  ON_QUEUE(context, chosen = choose_lane(context));
  const sizes predicted = predict_output(context, chosen, index);
  tensor->type = main_block(chosen)->results.items[index].type.element;
  tensor->rank = predicted.rank;
  tensor->shape = memcpy(context->outputs[index].predicted, predicted.extents, sizeof predicted.extents);
}

stoker_error *stoker_context_predict_output(stoker_context *context, const char *name, stoker_tensor *tensor) {
  REQUIRE_ARGUMENT(context);
  REQUIRE_ARGUMENT(name);
  REQUIRE_ARGUMENT(tensor);
  RETURN_CAUGHT_ALONE(context, predict(context, name, tensor));
}

// ---- Results ----

static const output_binding *finished_output(const stoker_context *context, const char *name) {
  const int index = find_output(context->engine, name);
  if (!context->has_results)
    fail(STOKER_INVALID_ARGUMENT, "Run the context first, and check that the run succeeds.",
         "the output '%s' has no value yet", name);
  return &context->outputs[index];
}

static int64_t length_of(const output_binding *output) {
  return output->result.kind == CELL_NOTHING ? -1 : output->result.kind == CELL_TENSOR ? 1 : output->result.length;
}

// `*shape` lasts until the next run.
static placed find_item(const stoker_context *context, const char *name, size_t item, const int64_t **shape) {
  const output_binding *output = finished_output(context, name);
  if (length_of(output) < 0 || item >= (size_t)length_of(output))
    fail(STOKER_INVALID_ARGUMENT, "Ask for the output's length first.",
         "the output '%s' has no tensor %zu: its length is %" PRId64, name, item, length_of(output));
  *shape = output->landed.shape.extents;
  if (output->result.kind == CELL_TENSOR) return output->landed;
  const cell *tensor = sequence_item(&output->result, (int64_t)item);
  placed found;
  place_cell(&found, tensor, context->engine->device);
  *shape = tensor->sizes;
  return found;
}

stoker_error *stoker_context_output_length(stoker_context *context, const char *name, int64_t *length) {
  REQUIRE_ARGUMENT(context);
  REQUIRE_ARGUMENT(name);
  REQUIRE_ARGUMENT(length);
  RETURN_CAUGHT_ALONE(context, *length = length_of(finished_output(context, name)));
}

static void get_output(stoker_context *context, const char *name, size_t item, stoker_tensor *tensor) {
  const int64_t *shape;
  const placed found = find_item(context, name, item, &shape);
  *tensor = (stoker_tensor){found.data,
                            found.type,
                            found.shape.rank,
                            shape,
                            found.dense ? NULL : finished_output(context, name)->landed.strides,
                            found.memory,
                            found.memory == STOKER_MEMORY_HOST ? 0 : context->engine->device->index};
}

stoker_error *stoker_context_get_output(stoker_context *context, const char *name, size_t item, stoker_tensor *tensor) {
  REQUIRE_ARGUMENT(context);
  REQUIRE_ARGUMENT(name);
  REQUIRE_ARGUMENT(tensor);
  RETURN_CAUGHT_ALONE(context, get_output(context, name, item, tensor));
}

static void read_output(stoker_context *context, const char *name, size_t item, void *destination, size_t size) {
  const int64_t *shape;
  const placed found = find_item(context, name, item, &shape),
               copy = placed_like(&found, destination, STOKER_MEMORY_HOST);
  if (size < (size_t)found.bytes)
    fail(STOKER_INVALID_ARGUMENT, "Ask stoker_context_get_output for its shape, and allocate that much.",
         "the output '%s' takes %" PRId64 " bytes, but there is room for %zu", name, found.bytes, size);
  transfer(context->queue, &copy, &found);
  finish_queued_runs(context);
}

stoker_error *stoker_context_read_output(stoker_context *context, const char *name, size_t item, void *destination,
                                         size_t size) {
  REQUIRE_ARGUMENT(context);
  REQUIRE_ARGUMENT(name);
  if (size) REQUIRE_ARGUMENT(destination);
  RETURN_CAUGHT_ALONE(context, ON_QUEUE(context, read_output(context, name, item, destination, size)));
}

// ---- Results that outlive the next run ----

struct stoker_buffer {
  arena *arena;
  void *data;
};

static stoker_buffer *fill_buffer(arena *arena, stoker_context *context, const placed *from) {
  device *on = context->engine->device;
  refuse_if_capturing(context->queue, "allocate memory for a result");
  arena_defer(arena, release_engine, stoker_engine_retain(context->engine));
  const placed copy = placed_like(from, device_allocate_in(arena, on, (size_t)from->bytes), on->memory);
  transfer(context->queue, &copy, from);
  context->queue->has_new_work = true;
  if (!context->on_users_stream) wait_for_run(context);
  return arena_copy(arena, &(stoker_buffer){arena, copy.data}, sizeof(stoker_buffer));
}

static stoker_buffer *copy_output(stoker_context *context, const char *name, size_t item) {
  const int64_t *shape;
  const placed found = find_item(context, name, item, &shape);
  stoker_buffer *buffer = NULL;
  IN_NEW_ARENA(own, buffer = fill_buffer(own, context, &found));
  return buffer;
}

stoker_error *stoker_context_copy_output(stoker_context *context, const char *name, size_t item,
                                         stoker_buffer **buffer) {
  REQUIRE_RESULT(buffer);
  REQUIRE_ARGUMENT(context);
  REQUIRE_ARGUMENT(name);
  RETURN_CAUGHT_ALONE(context, ON_QUEUE(context, *buffer = copy_output(context, name, item)));
}

void *stoker_buffer_data(const stoker_buffer *buffer) { return buffer ? buffer->data : NULL; }

void stoker_buffer_release(stoker_buffer *buffer) {
  if (buffer) arena_destroy(buffer->arena);
}
