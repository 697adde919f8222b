#include "plan/executor.h"

#include <inttypes.h>

#include "base/size.h"
#include "plan/block_actions.h"

static bool has_capturable_call(const block *searched) {
  EACH (next, searched->steps) {
    if (is_capturable_call(next)) return true;
    for (int i = 0; i < COUNT_OF(next->bodies) && next->bodies[i]; i++)
      if (has_capturable_call(next->bodies[i])) return true;
  }
  return false;
}

executor *executor_create(arena *arena, resident *resident, queue *on, storage_pool *pool) {
  const program *code = resident->plan->program;
  executor *state = NEW(arena, executor);
  *state = (executor){.arena = arena,
                      .resident = resident,
                      .queue = on,
                      .pool = pool,
                      .symbols = NEW_ARRAY(arena, int64_t, code->dims->symbols.count),
                      .slots = NEW_ARRAY(arena, cell, code->buffers.count),
                      .presets = NEW_ARRAY(arena, storage *, code->buffers.count),
                      .overlays = NEW_ARRAY(arena, storage *, code->buffers.count),
                      .addresses = NEW_ARRAY(arena, void *, code->buffers.count)};
  EACH (weights, code->buffers) state->addresses[weights->id] = resident->constants.items[weights->id];
  pool->queue = on;
  state->main = block_actions_create(arena, code);
  state->instances = instances_create(state);
  if (on->device->backend->capture && has_capturable_call(code->main))
    state->backlog = backlog_create(arena, on, executor_binding(state));
  return state;
}

void port_write(executor *state, const port *to, const cell *value) {
  cell_assign(&state->slots[to->buffer->id], value);
  if (value->kind != CELL_TENSOR) return;
  state->addresses[to->buffer->id] = value->storage->data;
  for (int axis = 0; axis < value->rank; axis++) {
    if (!HAS_AXIS(to->binds, axis)) continue;
    const dim symbol = to->type.shape.dims[axis];
    if (value->sizes[axis] < symbol->low)
      fail(STOKER_INVALID_ARGUMENT, "Give the model a larger input, or pad this one.",
           "%s is %" PRId64 ", but the model needs at least %" PRId64, symbol->source ? symbol->source : symbol->name,
           value->sizes[axis], symbol->low);
    state->symbols[symbol->value] = value->sizes[axis];
  }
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

// ---- Steps ----

static void check_cancelled(const executor *state) {
  if (state->cancelled && atomic_load_explicit(state->cancelled, memory_order_relaxed))
    fail(STOKER_CANCELLED, "Run the context again when the results are wanted.", "the run was cancelled");
}

static void copy(const executor *state, void *to, const void *from, int64_t bytes, copy_direction direction) {
  if (bytes) state->queue->device->backend->copy(state->queue, to, from, (size_t)bytes, direction);
}

static void run_bind(executor *state, const step *bind) {
  const cell source = port_read(state, bind->inputs.items);
  const int count = bind->as.dims.count;
  int64_t elements[count + 1];
  refuse_if_capturing(state->queue, "read a size or a condition from the device");
  copy(state, elements, source.storage->data, cell_bytes(&source), COPY_TO_HOST);
  for (int i = 0; i < count; i++) {
    const dim symbol = bind->as.dims.items[i];
    int64_t found = scalar_load(source.type, elements, i).i;
    if (source.type == STOKER_BOOL) found = found != 0;
    if (found < symbol->low || found > symbol->high)
      fail(STOKER_INVALID_ARGUMENT, "Check the inputs that this size is computed from.",
           "node '%s' (%s): %s is %" PRId64 ", which is out of range", bind->origin->name, bind->origin->op_type,
           symbol->name, found);
    state->symbols[symbol->value] = found;
  }
}

static void run_entropy(executor *state, const action *current) {
  refuse_if_capturing(state->queue, "draw a seed for random numbers");
  const uint64_t entropy = os_entropy();
  cell *seed = current->held;
  *seed = (cell){.type = STOKER_UINT64};
  cell_allocate(state->pool, seed);
  copy(state, seed->storage->data, &entropy, sizeof entropy, COPY_TO_DEVICE);
  port_write(state, current->step->outputs.items, seed);
  cell_clear(seed);
}

static void run_actions(executor *state, const block_actions *actions);

static void release(executor *state, slot_list slots) {
  EACH (id, slots) cell_clear(&state->slots[id]);
}

// Values pass through `held`, since the slots that they leave may be those that they go to.
static void hold(executor *state, const port *from, int count, cell *held) {
  for (int i = 0; i < count; i++) {
    const cell borrowed = port_read(state, &from[i]);
    cell_assign(&held[i], &borrowed);
  }
}

static void hand_over(executor *state, cell *held, int count, const port *to) {
  for (int i = 0; i < count; i++) {
    port_write(state, &to[i], &held[i]);
    cell_clear(&held[i]);
  }
}

static void run_if(executor *state, const action *current) {
  const step *branch = current->step;
  const block_actions *taken = current->bodies[!dim_evaluate(branch->as.branch.condition, state->symbols)];
  run_actions(state, taken);
  hold(state, taken->block->results.items, branch->outputs.count, current->held);
  release(state, taken->returned);
  hand_over(state, current->held, branch->outputs.count, branch->outputs.items);
}

// Adds a row to `stack`, which has `turn` of them so far and will have `expected` if that is known.
static void stack_row(executor *state, const step *loop, cell *stack, const cell *row, int64_t turn, int64_t expected) {
  enum { FIRST_CAPACITY = 16 };
  if (!turn) {
    *stack = (cell){.kind = CELL_TENSOR, row->type, row->rank + 1};
    memcpy(stack->sizes + 1, row->sizes, (size_t)row->rank * sizeof *row->sizes);
  } else if (memcmp(stack->sizes + 1, row->sizes, (size_t)row->rank * sizeof *row->sizes) != 0) {
    fail(STOKER_INVALID_ARGUMENT, "A scan output must have one shape on every turn; gather the values in a sequence.",
         "node '%s' (%s): a scan output changes its shape on turn %" PRId64, loop->origin->name, loop->origin->op_type,
         turn);
  }
  const int64_t row_bytes = cell_bytes(row), used = turn * row_bytes;
  if (!turn || (size_t)(used + row_bytes) > stack->storage->capacity) {
    const int64_t rows = expected ? expected : MAX(2 * turn, FIRST_CAPACITY);
    cell full = *stack;
    stack->storage = storage_take(state->pool, size_mul(rows, row_bytes));
    if (turn) copy(state, stack->storage->data, full.storage->data, used, COPY_ON_DEVICE);
    cell_clear(&full);
  }
  copy(state, (char *)stack->storage->data + used, row->storage->data, row_bytes, COPY_ON_DEVICE);
  stack->sizes[0] = turn + 1;
}

// After no turns, the sizes that only a turn could tell are 0.
static void stack_nothing(executor *state, const port *to, cell *stack) {
  *stack = (cell){.type = to->type.element, .rank = to->type.shape.rank};
  for (int axis = 1; axis < stack->rank; axis++)
    if (!HAS_AXIS(to->binds, axis)) stack->sizes[axis] = dim_evaluate(to->type.shape.dims[axis], state->symbols);
  cell_allocate(state->pool, stack);
}

// Whether the host has nothing to wait for in any turn, so that the device can be given many at once.
static bool runs_ahead(const executor *state, const step *loop) {
  EACH (next, loop->bodies[0]->steps)
    if (!next->segment) return false;
  return state->queue->device->backend->begin_loop && !state->observer;
}

static void run_loop(executor *state, const action *current) {
  const step *loop = current->step;
  const block_actions *body = current->bodies[0];
  const port *results = body->block->results.items;
  const int carried = loop->inputs.count;
  const int64_t limit = dim_evaluate(loop->as.loop.limit, state->symbols);
  const int64_t expected = dim_is(loop->as.loop.go_on, 1) ? limit : 0;
  cell *held = current->held;

  const backend *backend = state->queue->device->backend;
  const bool ahead = runs_ahead(state, loop);
  if (ahead) backend->begin_loop(state->queue, state->arena, current->kept);
  hold(state, loop->inputs.items, carried, held);
  int64_t turn = 0;
  for (bool go_on = true; go_on && turn < limit; turn++) {
    check_cancelled(state);
    if (loop->as.loop.turn) state->symbols[loop->as.loop.turn->value] = turn;
    hand_over(state, held, carried, body->block->parameters.items);
    run_actions(state, body);
    go_on = dim_evaluate(loop->as.loop.go_on, state->symbols);
    hold(state, results, carried, held);
    for (int i = carried; i < loop->outputs.count; i++) {
      const cell row = port_read(state, &results[i]);
      stack_row(state, loop, &held[i], &row, turn, expected);
    }
    release(state, body->returned);
  }
  if (ahead) backend->end_loop(state->queue);
  for (int i = carried; !turn && i < loop->outputs.count; i++) stack_nothing(state, &loop->outputs.items[i], &held[i]);
  hand_over(state, held, loop->outputs.count, loop->outputs.items);
}

static void run_step(executor *state, const action *current) {
  if (!is_capturable_call(current->step)) backlog_launch(state->backlog);
  switch (current->step->op) {
    case OP_BIND: run_bind(state, current->step); break;
    case OP_IF: run_if(state, current); break;
    case OP_LOOP: run_loop(state, current); break;
    case OP_CONTAINER: run_container(state, current->step, current->held); break;
    case OP_CUSTOM: run_custom(state, current->step, current->held); break;
    case OP_ENTROPY: run_entropy(state, current); break;
    default: UNREACHABLE();
  }
}

static void run_actions(executor *state, const block_actions *actions) {
  for (const action *next = actions->actions; next < actions->actions + actions->block->steps.count; next++) {
    check_cancelled(state);
    if (next->step->segment)
      run_segment(state, next->step->segment);
    else
      run_step(state, next);
    release(state, next->released);
  }
  backlog_launch(state->backlog);
}

// Lets go of all that a failed run held.
static void abandon_actions(executor *state, const block_actions *actions) {
  release(state, actions->returned);
  for (const action *next = actions->actions; next < actions->actions + actions->block->steps.count; next++) {
    release(state, next->released);
    for (int i = 0; i < next->step->outputs.count; i++) cell_clear(&next->held[i]);
    for (int i = 0; i < COUNT_OF(next->bodies) && next->bodies[i]; i++) abandon_actions(state, next->bodies[i]);
  }
}

void executor_run(executor *state) {
  release(state, state->main->returned);
  stoker_error *error;
  CATCH(error, run_actions(state, state->main));
  if (!error) return;
  backlog_discard(state->backlog);
  abandon_actions(state, state->main);
  fail_with(error);
}
