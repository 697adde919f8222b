// The public functions that list and replace an engine's weights.
#include "engine/refit.h"

#include "base/boundary.h"
#include "base/parallel.h"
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

static placed place_given(const stoker_tensor *given) {
  placed from = {0};
  place(&from, given->type, given->rank, given->shape, given->strides);
  from.data = given->data;
  from.memory = given->memory;
  return from;
}

// What lies densely on the host is left to be copied with the rest, on several threads.
static input_range stage_weight(arena *scratch, queue *on, const weight *x, const stoker_tensor *given) {
  const placed from = place_given(given);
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

typedef VEC(shared_bytes *) bytes_list;

// The driver copies on one thread, which would otherwise take every page fault too.
static void touch_pages(void *list, int index) {
  enum { PAGE = 4096 };
  shared_bytes *bytes = ((const bytes_list *)list)->items[index];
  for (size_t i = 0; i < bytes->size; i += PAGE) bytes->data[i] = 0;
}

// With no contents yet.
static weight_store *make_room(arena *scratch, const device *on, const weight_store *own, const stoker_weight *given,
                               size_t count) {
  weight_store *copies = weight_store_create(scratch);
  bytes_list for_driver = {0};
  for (const stoker_weight *next = given; count && next < given + count; next++) {
    weight x = {.name = next->name, .shape = checked_shape(on, next)};
    require_fitting_weight(scratch, own, x.name, &x.shape);
    if (weight_store_find(copies, x.name) >= 0)
      REFUSE("Give each weight once.", "the weight '%s' is given twice", x.name);
    x.stored = shared_bytes_create(scratch, weight_size(&x));
    weight_store_add(copies, x);
    if (next->tensor.memory != STOKER_MEMORY_HOST) PUSH(scratch, for_driver, x.stored);
  }
  parallel_for(&(parallel_job){.task = touch_pages, .argument = &for_driver, .count = for_driver.count});
  return copies;
}

static weight_store *copy_weights(arena *scratch, queue *on, const weight_store *own, const stoker_weight *given,
                                  size_t count) {
  weight_store *copies = make_room(scratch, on->device, own, given, count);
  weight *all = copies->weights.items;
  input_range *ranges = NEW_ARRAY(scratch, input_range, count);
  for (size_t i = 0; i < count; i++) {
    if (given[i].tensor.memory != STOKER_MEMORY_HOST) on->device->backend->follow(on, given[i].stream);
    ranges[i] = stage_weight(scratch, on, &all[i], &given[i].tensor);
  }
  input_read(ranges, (int)count);
  for (size_t i = 0; i < count; i++) all[i].checksum = ranges[i].checksum;
  return copies;
}

// By weight: the caller's memory, where the GPU can run recipes straight from it.
static void **find_device_copies(arena *scratch, const weight_store *fresh, const stoker_weight *given, size_t count) {
  void **copies = NEW_ARRAY(scratch, void *, fresh->weights.count);
  for (const stoker_weight *next = given; count && next < given + count; next++) {
    const int index = weight_store_find(fresh, next->name);
    const placed from = place_given(&next->tensor);
    if (from.memory != STOKER_MEMORY_HOST && from.dense && !((uintptr_t)from.data % stoker_type_size(from.type)) &&
        type_bits(from.type) >= 8)
      copies[index] = from.data;
  }
  return copies;
}

// The host needs even those weights that are on the device: the passes read them, and a save needs their exact values.
static void refit_from_tensors(arena *scratch, stoker_engine *engine, const stoker_weight *given, size_t count) {
  const weight_store *own = engine->source.weights;
  queue *on = enter_new_queue(scratch, engine->device);
  weight_store *fresh = replace_weights(scratch, own, copy_weights(scratch, on, own, given, count));
  refit(engine, fresh, find_device_copies(scratch, fresh, given, count));
}

stoker_error *stoker_engine_refit(stoker_engine *engine, const stoker_weight *weights, size_t count) {
  REQUIRE_ARGUMENT(engine);
  if (count) REQUIRE_ARGUMENT(weights);
  RETURN_CAUGHT_IN_SCRATCH(scratch, WITH_ENGINE_LOCKED(engine, refit_from_tensors(scratch, engine, weights, count)));
}

static void refit_from_model(arena *scratch, stoker_engine *engine, const stoker_model *model) {
  refit(engine, weights_of_model(scratch, engine->source.weights, model), NULL);
}

stoker_error *stoker_engine_refit_from_model(stoker_engine *engine, const stoker_model *model) {
  REQUIRE_ARGUMENT(engine);
  REQUIRE_ARGUMENT(model);
  RETURN_CAUGHT_IN_SCRATCH(scratch, WITH_ENGINE_LOCKED(engine, refit_from_model(scratch, engine, model)));
}
