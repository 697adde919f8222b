// Tensors that are the start of a larger array, which a plan takes as they are where its ports have a `room`.
#include "context/context.h"

// How many more elements along the axis a dense array would have that the tensor starts; or -1.
static int64_t room_after(const bound_tensor *given, int axis, const device *on) {
  const placed *tensor = &given->place;
  const int64_t *sizes = tensor->shape.extents;
  if (!is_within_reach(tensor, on) || !tensor->bytes) return -1;
  int64_t room = -1, expected = 1;
  for (int i = tensor->shape.rank - 1; i >= 0; expected *= sizes[i--]) {
    if (sizes[i] == 1) continue;
    if (i < axis && room < 0) {
      const int64_t step = expected / sizes[axis];
      if (tensor->strides[i] < expected || tensor->strides[i] % step) return -1;
      room = tensor->strides[i] / step - sizes[axis];
      expected = tensor->strides[i];
    }
    if (tensor->strides[i] != expected) return -1;
  }
  return MAX(room, 0);
}

static bound_tensor *tensor_at(stoker_context *context, bool is_output, int index) {
  if (is_output) return context->outputs[index].is_set ? &context->outputs[index].tensor : NULL;
  return context->inputs[index].is_set ? &context->inputs[index].tensor : NULL;
}

// The ports share one symbol, so all of them have the same room, or none.
static void find_room(stoker_context *context, const lane *chosen, port_vec ports, bool are_outputs) {
  int64_t common = -1;
  for (int i = 0; i < ports.count && common; i++) {
    const bound_tensor *given = ports.items[i].room.size ? tensor_at(context, are_outputs, i) : NULL;
    const int64_t room = given ? room_after(given, ports.items[i].room.axis, context->engine->device) : 0;
    if (ports.items[i].room.size) common = room > 0 && (common < 0 || common == room) ? room : 0;
  }
  for (int i = 0; i < ports.count; i++) {
    bound_tensor *given = tensor_at(context, are_outputs, i);
    if (ports.items[i].room.size) chosen->executor->symbols[ports.items[i].room.size->value] = common;
    if (!given) continue;
    given->has_room = ports.items[i].room.size && common;
    // No kernel touches the room after the last row, which the array may lack.
    given->storage.capacity = given->has_room ? SIZE_MAX : (size_t)given->place.bytes;
  }
}

void bind_room(stoker_context *context, const lane *chosen) {
  find_room(context, chosen, main_block(chosen)->parameters, false);
  find_room(context, chosen, main_block(chosen)->results, true);
}
