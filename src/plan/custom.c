// Calls a user's plugin between two segments.
#include "graph/custom.h"

#include "plan/executor.h"

static _Noreturn void fail_inconsistent(const plugin *called, int output) {
  fail(STOKER_INVALID_ARGUMENT,
       "During a build its `infer` must give -1 for any size that it computes from a dynamic one.",
       "the plugin '%s' gives output %d another type or shape than it did during the build", called->is.name, output);
}

static void make_output(executor *state, const step *current, const stoker_plugin_call *call, int index, cell *made) {
  const plugin *called = current->as.custom->plugin;
  const port *expected = &current->outputs.items[index];
  made->rank = plugin_infer(called, call, index, &made->type, made->sizes);
  if (made->type != expected->type.element || made->rank != expected->type.shape.rank) fail_inconsistent(called, index);
  for (int axis = 0; axis < made->rank; axis++) {
    const bool free = HAS_AXIS(expected->binds, axis);
    if (free ? made->sizes[axis] < 0
             : made->sizes[axis] != dim_evaluate(expected->type.shape.dims[axis], state->symbols))
      fail_inconsistent(called, index);
  }
  cell_allocate(state->pool, made);
}

static stoker_tensor describe(const device *on, const cell *tensor) {
  return (stoker_tensor){tensor->storage->data, tensor->type, tensor->rank, tensor->sizes, NULL, on->memory, on->index};
}

// `tensors` and `cells` hold the inputs and then the outputs.
static void call_through_host(arena *scratch, queue *on, const plugin *called, const stoker_plugin_call *call,
                              stoker_tensor *tensors, const cell *cells) {
  const size_t count = call->input_count + call->output_count;
  for (size_t i = 0; i < count; i++) {
    if (!tensors[i].type) continue;
    const size_t bytes = (size_t)cell_bytes(&cells[i]);
    tensors[i].data = arena_bytes(scratch, bytes);
    tensors[i].memory = STOKER_MEMORY_HOST;
    tensors[i].device_index = 0;
    if (bytes && i < call->input_count)
      on->device->backend->copy(on, tensors[i].data, cells[i].storage->data, bytes, COPY_TO_HOST);
  }
  stoker_plugin_call on_host = *call;
  on_host.workspace = call->workspace_size ? arena_bytes(scratch, call->workspace_size) : NULL;
  plugin_check(called, STOKER_INVALID_ARGUMENT, called->is.run_cpu(&on_host));
  for (size_t i = call->input_count; i < count; i++) {
    const size_t bytes = (size_t)cell_bytes(&cells[i]);
    if (bytes) on->device->backend->copy(on, cells[i].storage->data, tensors[i].data, bytes, COPY_TO_DEVICE);
  }
}

static void call_plugin(queue *on, const plugin *called, const stoker_plugin_call *call, stoker_tensor *tensors,
                        const cell *cells) {
  if (on->device->memory == STOKER_MEMORY_HOST) {
    if (!called->is.run_cpu)
      fail(STOKER_UNSUPPORTED, "Run on a GPU, or give the plugin `run_cpu`.", "the plugin '%s' cannot run on the CPU",
           called->is.name);
    plugin_check(called, STOKER_INVALID_ARGUMENT, called->is.run_cpu(call));
  } else if (called->is.run_cuda) {
    plugin_check(called, STOKER_DEVICE_ERROR, called->is.run_cuda(call, on->stream));
  } else {
    refuse_if_capturing(on, "call a plugin that runs only on the CPU");
    IN_SCRATCH(scratch, call_through_host(scratch, on, called, call, tensors, cells));
  }
}

static void call_with_workspace(executor *state, const plugin *called, stoker_plugin_call *call, stoker_tensor *tensors,
                                const cell *cells) {
  call->workspace_size = called->is.workspace_size ? called->is.workspace_size(call) : 0;
  cell workspace = {.type = STOKER_UINT8, .rank = 1, .sizes = {(int64_t)call->workspace_size}};
  if (call->workspace_size) {
    cell_allocate(state->pool, &workspace);
    call->workspace = workspace.storage->data;
  }
  stoker_error *error;
  CATCH(error, call_plugin(state->queue, called, call, tensors, cells));
  cell_clear(&workspace);
  if (error) fail_with(error);
}

typedef struct plugin_instance {
  const stoker_plugin *plugin;
  void *state;
} plugin_instance;

static void close_instance(void *resource) {
  const plugin_instance *opened = resource;
  if (opened->plugin->close) opened->plugin->close(opened->plugin->user, opened->state);
}

static void *find_instance(executor *state, const step *current, const stoker_plugin_call *call) {
  const plugin *called = current->as.custom->plugin;
  if (!called->is.open) return NULL;
  state->plugin_instances.arena = state->arena;
  const uintptr_t key = (uintptr_t)current;
  plugin_instance **known = (plugin_instance **)table_at(&state->plugin_instances, &key, sizeof key);
  if (!*known) {
    plugin_instance *fresh = NEW(state->arena, plugin_instance);
    fresh->plugin = &called->is;
    plugin_check(called, STOKER_INVALID_ARGUMENT, called->is.open(call, &fresh->state));
    arena_defer(state->arena, close_instance, fresh);
    *known = fresh;
  }
  return (*known)->state;
}

// Only the sizes that `infer` left open during the build may shrink.
static void trim_output(const step *current, const stoker_plugin_call *call, int index, cell *made) {
  const plugin *called = current->as.custom->plugin;
  int64_t sizes[MAX_RANK];
  memcpy(sizes, made->sizes, sizeof sizes);
  plugin_check(called, STOKER_INVALID_ARGUMENT, called->is.trim(call, (size_t)index, sizes));
  for (int axis = 0; axis < made->rank; axis++) {
    const bool free = HAS_AXIS(current->outputs.items[index].binds, axis);
    if (free ? sizes[axis] < 0 || sizes[axis] > made->sizes[axis] : sizes[axis] != made->sizes[axis])
      fail_inconsistent(called, index);
  }
  memcpy(made->sizes, sizes, sizeof sizes);
}

static void run_call(executor *state, const step *current, cell *held) {
  const custom_call *custom = current->as.custom;
  const device *on = state->queue->device;
  const int input_count = custom->omitted.count, output_count = current->outputs.count;
  cell cells[input_count + output_count + 1];  // borrowed
  stoker_tensor tensors[input_count + output_count + 1];
  const port *next = current->inputs.items;
  for (int i = 0; i < input_count; i++) {
    cells[i] = custom->omitted.items[i] ? (cell){0} : port_read(state, next++);
    tensors[i] = custom->omitted.items[i] ? (stoker_tensor){0} : describe(on, &cells[i]);
    tensors[i].data = NULL;
  }

  stoker_plugin_call call = plugin_call(custom, tensors, output_count);
  for (int i = 0; i < output_count; i++) {
    make_output(state, current, &call, i, &held[i]);
    cells[input_count + i] = held[i];
  }
  for (int i = 0; i < input_count + output_count; i++)
    if (cells[i].storage) tensors[i] = describe(on, &cells[i]);
  call.outputs = tensors + input_count;
  call.instance = find_instance(state, current, &call);
  call_with_workspace(state, custom->plugin, &call, tensors, cells);
  for (int i = 0; i < output_count; i++) {
    if (custom->plugin->is.trim) trim_output(current, &call, i, &held[i]);
    port_write(state, &current->outputs.items[i], &held[i]);
    cell_clear(&held[i]);
  }
}

void run_custom(executor *state, const step *current, cell *held) {
  stoker_error *error;
  CATCH(error, run_call(state, current, held));
  if (error) fail_with(error_within(error, "node '%s' (%s)", current->origin->name, current->origin->op_type));
}
