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

// A node as one executor runs it, with the arguments of its latest call.
typedef struct plugin_site {
  queue *queue;
  queue *helper;  // if the queue's device has one, and the plugin needs it
  const step *step;
  const plugin *plugin;
  stoker_plugin_call call;
  stoker_tensor *tensors;  // the inputs and then the outputs
  cell *cells;             // likewise, and borrowed
  int64_t revision;        // counts the changes of their sizes and addresses
  bool is_open;
} plugin_site;

bool is_capturable_call(const step *current) {
  if (current->segment || current->op != OP_CUSTOM) return false;
  const stoker_plugin *called = &current->as.custom->plugin->is;
  return called->can_be_captured && called->run_cuda && !called->trim;
}

static void cross(queue *gpu, const stoker_tensor *to, const stoker_tensor *from, int64_t bytes) {
  const copy_direction direction = to->memory == STOKER_MEMORY_HOST ? COPY_TO_HOST : COPY_TO_DEVICE;
  if (bytes) gpu->device->backend->copy(gpu, to->data, from->data, (size_t)bytes, direction);
}

// On copies of the tensors: for a GPU on the host, and for the host on its helper.
static void call_elsewhere(arena *scratch, const plugin_site *site) {
  queue *gpu = site->helper ? site->helper : site->queue;
  stoker_plugin_call call = site->call;
  const size_t count = call.input_count + call.output_count;
  stoker_tensor *tensors = arena_copy(scratch, site->tensors, count * sizeof *tensors);
  for (size_t i = 0; i < count; i++) {
    if (!tensors[i].type) continue;
    const int64_t bytes = cell_bytes(&site->cells[i]);
    tensors[i].data =
        site->helper ? device_allocate_in(scratch, gpu->device, (size_t)bytes) : arena_bytes(scratch, (size_t)bytes);
    tensors[i].memory = site->helper ? gpu->device->memory : STOKER_MEMORY_HOST;
    tensors[i].device_index = site->helper ? gpu->device->index : 0;
    if (i < call.input_count) cross(gpu, &tensors[i], &site->tensors[i], bytes);
  }
  call.inputs = tensors;
  call.outputs = tensors + call.input_count;
  if (call.workspace_size)
    call.workspace = site->helper ? device_allocate_in(scratch, gpu->device, call.workspace_size)
                                  : arena_bytes(scratch, call.workspace_size);
  const stoker_plugin *called = &site->plugin->is;
  plugin_check(site->plugin, STOKER_INVALID_ARGUMENT,
               site->helper ? called->run_cuda(&call, gpu->stream) : called->run_cpu(&call));
  for (size_t i = call.input_count; i < count; i++)
    cross(gpu, &site->tensors[i], &tensors[i], cell_bytes(&site->cells[i]));
}

static void call_plugin(const plugin_site *site) {
  const plugin *called = site->plugin;
  const bool on_host = site->queue->device->memory == STOKER_MEMORY_HOST;
  if (on_host && called->is.run_cpu) {
    plugin_check(called, STOKER_INVALID_ARGUMENT, called->is.run_cpu(&site->call));
  } else if (on_host && !site->helper) {
    fail(STOKER_UNSUPPORTED, "Run on a GPU, or give the plugin `run_cpu`.", "the plugin '%s' cannot run on the CPU",
         called->is.name);
  } else if (!on_host && called->is.run_cuda) {
    plugin_check(called, STOKER_DEVICE_ERROR, called->is.run_cuda(&site->call, site->queue->stream));
  } else {
    refuse_if_capturing(site->queue, "call a plugin that runs only on the CPU");
    IN_SCRATCH(scratch, call_elsewhere(scratch, site));
  }
}

static void fail_within(stoker_error *error, const step *current) {
  if (error) fail_with(error_within(error, "node '%s' (%s)", current->origin->name, current->origin->op_type));
}

static void call_late(void *held_back) {
  const plugin_site *site = held_back;
  stoker_error *error;
  CATCH(error, call_plugin(site));
  fail_within(error, site->step);
}

static void time_plugin(const executor *state, const plugin_site *site) {
  const backend *backend = site->queue->device->backend;
  backend->wait(site->queue);
  const double start = os_seconds();
  call_plugin(site);
  backend->wait(site->queue);
  state->call_observer(state->observer_user, site->step, os_seconds() - start);
}

// The workspace is free again at once, since whatever takes it next is queued later.
static void find_workspace(executor *state, plugin_site *site) {
  const stoker_plugin *called = &site->plugin->is;
  const size_t size = called->workspace_size ? called->workspace_size(&site->call) : 0;
  cell workspace = {.type = STOKER_UINT8, .rank = 1, .sizes = {(int64_t)size}};
  if (size) cell_allocate(state->pool, &workspace);
  void *address = size ? workspace.storage->data : NULL;
  cell_clear(&workspace);
  site->revision += address != site->call.workspace || size != site->call.workspace_size;
  site->call.workspace = address;
  site->call.workspace_size = size;
}

static void close_site(void *resource) {
  const plugin_site *site = resource;
  if (site->plugin->is.close) site->plugin->is.close(site->plugin->is.user, site->call.instance);
}

static void open_site(executor *state, plugin_site *site) {
  if (site->is_open || !site->plugin->is.open) return;
  void *instance = NULL;
  plugin_check(site->plugin, STOKER_INVALID_ARGUMENT, site->plugin->is.open(&site->call, &instance));
  site->call.instance = instance;
  arena_defer(state->arena, close_site, site);
  site->is_open = true;
}

static plugin_site *find_site(executor *state, const step *current) {
  arena *arena = state->plugin_sites.arena = state->arena;
  plugin_site **known = (plugin_site **)table_at(&state->plugin_sites, &current, sizeof(void *));
  if (*known) return *known;
  const custom_call *custom = current->as.custom;
  const int count = custom->omitted.count + current->outputs.count;
  stoker_tensor *tensors = NEW_ARRAY(arena, stoker_tensor, count);
  plugin_site fresh = {.queue = state->queue,
                       .step = current,
                       custom->plugin,
                       plugin_call(custom, tensors, current->outputs.count),
                       tensors,
                       NEW_ARRAY(arena, cell, count)};
  device *helper = state->queue->device->helper;
  if (helper && !custom->plugin->is.run_cpu) fresh.helper = helper->backend->open_queue(arena, helper);
  fresh.call.outputs = tensors + custom->omitted.count;
  return *known = arena_copy(arena, &fresh, sizeof fresh);
}

static void show_tensor(plugin_site *site, int position, const cell *tensor) {
  cell *shown = &site->cells[position];
  site->revision += tensor->storage->data != site->tensors[position].data ||
                    memcmp(tensor->sizes, shown->sizes, (size_t)tensor->rank * sizeof *shown->sizes) != 0;
  *shown = *tensor;
  site->tensors[position] = describe(site->queue->device, shown);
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

static void run_call(executor *state, plugin_site *site, cell *held) {
  const step *current = site->step;
  const custom_call *custom = current->as.custom;
  const int input_count = custom->omitted.count, output_count = current->outputs.count;
  stoker_tensor without_data[input_count + 1];
  const port *next = current->inputs.items;
  for (int i = 0; i < input_count; i++) {
    if (!custom->omitted.items[i]) show_tensor(site, i, (cell[]){port_read(state, next++)});
    without_data[i] = site->tensors[i];
    without_data[i].data = NULL;
  }
  const stoker_plugin_call question = plugin_call(custom, without_data, output_count);
  for (int i = 0; i < output_count; i++) {
    make_output(state, current, &question, i, &held[i]);
    show_tensor(site, input_count + i, &held[i]);
  }

  open_site(state, site);
  find_workspace(state, site);
  if (holds_launches_back(state) && is_capturable_call(current))
    backlog_add_call(state->backlog, call_late, site, site->revision);
  else if (state->observer && state->call_observer)
    time_plugin(state, site);
  else
    call_plugin(site);
  for (int i = 0; i < output_count; i++) {
    if (custom->plugin->is.trim) trim_output(current, &site->call, i, &held[i]);
    port_write(state, &current->outputs.items[i], &held[i]);
    cell_clear(&held[i]);
  }
}

void run_custom(executor *state, const step *current, cell *held) {
  plugin_site *site = find_site(state, current);
  if (site->helper) site->helper->device->backend->enter(site->helper, NULL);
  stoker_error *error;
  CATCH(error, run_call(state, site, held));
  if (site->helper) site->helper->device->backend->leave(site->helper);
  fail_within(error, current);
}
