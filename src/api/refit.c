// The public functions that list and replace an engine's weights.
#include "engine/refit.h"

#include "base/boundary.h"
#include "context/transfer.h"

size_t stoker_engine_weight_count(const stoker_engine *engine) {
  return engine ? (size_t)engine->weight_ports.count : 0;
}

const stoker_port *stoker_engine_weight(const stoker_engine *engine, size_t index) {
  return index < stoker_engine_weight_count(engine) ? &engine->weight_ports.items[index] : NULL;
}

static tensor checked_shape(const device *on, const stoker_weight *given) {
  const stoker_tensor *from = &given->tensor;
  if (!given->name) REFUSE("Fill in every field of each weight.", "a weight's name is NULL");
  if (!stoker_type_size(from->type) || from->rank < 0 || from->rank > MAX_RANK || (from->rank && !from->shape))
    REFUSE("Give it a stoker_type and a shape.", "the weight '%s' has no valid type or shape", given->name);
  if (from->memory != STOKER_MEMORY_HOST && (from->memory != on->memory || from->device_index != on->index))
    REFUSE("Move it to the engine's device or to the host.", "the weight '%s' is on cuda:%d, but the engine runs on %s",
           given->name, from->device_index, on->name);
  tensor shape = {.type = from->type, .rank = from->rank};
  for (int axis = 0; axis < from->rank; axis++) shape.sizes[axis] = from->shape[axis];
  return shape;
}

// From one element in each byte to several, as ONNX stores them.
static void pack_narrow(const weight *x, const uint8_t *elements) {
  const int bits = type_bits(x->shape.type);
  uint8_t *to = memset(x->stored->data, 0, x->stored->size);
  for (int64_t i = tensor_count(&x->shape) - 1; i >= 0; i--)
    to[i * bits / 8] |= (uint8_t)((elements[i] & ((1u << bits) - 1)) << (i * bits % 8));
}

typedef VEC(input_range) range_vec;

// What lies densely on the host is left to be copied with the rest, on several threads.
static input_range stage_weight(arena *scratch, queue *on, const weight *x, const stoker_tensor *given) {
  placed from = {0};
  place(&from, given->type, given->rank, given->shape, given->strides);
  from.data = given->data;
  from.memory = given->memory;
  if (!from.data && from.bytes) REFUSE("Give the address of its elements.", "the weight '%s' has no data", x->name);
  const bool narrow = type_bits(from.type) < 8, plain = from.dense && from.memory == STOKER_MEMORY_HOST && !narrow;
  if (!plain) {
    const placed copy =
        placed_like(&from, narrow ? arena_bytes(scratch, (size_t)from.bytes) : x->stored->data, STOKER_MEMORY_HOST);
    transfer(on, &copy, &from);
    if (narrow) pack_narrow(x, (const uint8_t *)copy.data);
  }
  const os_input memory = input_from_memory((span){plain ? from.data : x->stored->data, x->stored->size});
  return (input_range){.from = arena_copy(scratch, &memory, sizeof memory),
                       .size = x->stored->size,
                       .to = plain ? x->stored->data : NULL};
}

static weight_store *copy_weights(arena *scratch, queue *on, const weight_store *own, const stoker_weight *given,
                                  size_t count) {
  weight_store *copies = weight_store_create(scratch);
  range_vec ranges = {0};
  for (const stoker_weight *next = given; count && next < given + count; next++) {
    weight x = {.name = next->name, .shape = checked_shape(on->device, next)};
    require_fitting_weight(scratch, own, x.name, &x.shape);
    if (weight_store_find(copies, x.name) >= 0)
      REFUSE("Give each weight once.", "the weight '%s' is given twice", x.name);
    x.stored = shared_bytes_create(scratch, weight_size(&x));
    weight_store_add(copies, x);
    if (next->tensor.memory != STOKER_MEMORY_HOST) on->device->backend->follow(on, next->stream);
    PUSH(scratch, ranges, stage_weight(scratch, on, &x, &next->tensor));
  }
  input_read(ranges.items, ranges.count);
  for (int i = 0; i < ranges.count; i++) copies->weights.items[i].checksum = ranges.items[i].checksum;
  return copies;
}

static void refit_from_tensors(arena *scratch, stoker_engine *engine, const stoker_weight *given, size_t count) {
  const backend *backend = engine->device->backend;
  queue *on = backend->open_queue(scratch, engine->device);
  const weight_store *copies = NULL;
  backend->enter(on, NULL);
  stoker_error *error;
  CATCH(error, copies = copy_weights(scratch, on, engine->source.weights, given, count));
  backend->leave(on);
  if (error) fail_with(error);
  refit(engine, replace_weights(scratch, engine->source.weights, copies));
}

stoker_error *stoker_engine_refit(stoker_engine *engine, const stoker_weight *weights, size_t count) {
  REQUIRE_ARGUMENT(engine);
  if (count) REQUIRE_ARGUMENT(weights);
  RETURN_CAUGHT_IN_SCRATCH(scratch, WITH_ENGINE_LOCKED(engine, refit_from_tensors(scratch, engine, weights, count)));
}

static void refit_from_model(arena *scratch, stoker_engine *engine, const stoker_model *model) {
  const weight_store *own = engine->source.weights;
  refit(engine, replace_weights(scratch, own, matching_weights(scratch, own, model->source.weights)));
}

stoker_error *stoker_engine_refit_from_model(stoker_engine *engine, const stoker_model *model) {
  REQUIRE_ARGUMENT(engine);
  REQUIRE_ARGUMENT(model);
  RETURN_CAUGHT_IN_SCRATCH(scratch, WITH_ENGINE_LOCKED(engine, refit_from_model(scratch, engine, model)));
}
