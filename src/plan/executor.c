#include "plan/executor.h"

#include <inttypes.h>

executor *executor_create(arena *arena, const resident *of, queue *on, storage_pool *pool) {
  const program *code = of->plan->program;
  executor *state = NEW(arena, executor);
  *state = (executor){.arena = arena,
                      .resident = of,
                      .queue = on,
                      .pool = pool,
                      .symbols = NEW_ARRAY(arena, int64_t, code->dims->symbols.count),
                      .slots = NEW_ARRAY(arena, cell, code->buffers.count),
                      .presets = NEW_ARRAY(arena, storage *, code->buffers.count),
                      .addresses = NEW_ARRAY(arena, void *, code->buffers.count)};
  EACH (weights, code->buffers) state->addresses[weights->id] = of->constants.items[weights->id];
  state->instances = instances_create(state);
  return state;
}

void port_write(executor *state, const port *to, const cell *value) {
  cell_assign(&state->slots[to->buffer->id], value);
  if (value->kind != CELL_TENSOR) return;
  state->addresses[to->buffer->id] = value->storage->data;
  for (int axis = 0; axis < value->rank; axis++)
    if (HAS_AXIS(to->binds, axis)) state->symbols[to->type.shape.dims[axis]->value] = value->sizes[axis];
}

cell port_read(executor *state, const port *from) {
  cell *slot = &state->slots[from->buffer->id];
  if (!type_is_tensor(&from->type)) return *slot;
  if (from->buffer->kind == BUFFER_CONSTANT && !slot->storage) {
    slot->storage = NEW(state->arena, storage);
    *slot->storage = (storage){.data = state->addresses[from->buffer->id], (size_t)from->buffer->bytes->value, 1};
  }
  // One buffer may be read in several shapes, so the shape is the port's.
  cell value = {.kind = CELL_TENSOR, from->type.element, from->type.shape.rank, .storage = slot->storage};
  shape_evaluate(&from->type.shape, state->symbols, value.sizes);
  return value;
}

static void run_bind(executor *state, const step *bind) {
  const cell source = port_read(state, bind->inputs.items);
  const int count = bind->as.dims.count;
  int64_t elements[count + 1];
  state->queue->device->backend->copy(state->queue, elements, source.storage->data, (size_t)cell_bytes(&source),
                                      COPY_TO_HOST);
  for (int i = 0; i < count; i++) {
    const dim symbol = bind->as.dims.items[i];
    const int64_t found = scalar_load(source.type, elements, i).i;
    if (found < symbol->low || found > symbol->high)
      fail(STOKER_INVALID_ARGUMENT, "Check the inputs that this size is computed from.",
           "node '%s' (%s): %s is %" PRId64 ", which is out of range", bind->origin->name, bind->origin->op_type,
           symbol->name, found);
    state->symbols[symbol->value] = found;
  }
}

void run_block(executor *state, const block *steps) {
  EACH (current, steps->steps) {
    if (current->segment) {
      run_segment(state, current->segment);
    } else {
      ASSERT(current->op == OP_BIND);
      run_bind(state, current);
    }
  }
}
