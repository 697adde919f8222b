#include "cuda/runtime/graphs.h"

#include <stdatomic.h>

launch copy_launch(arena *arena, const launch *original) {
  launch copy = *original;
  copy.parameters = arena_copy(arena, original->parameters, original->parameter_bytes);
  return copy;
}

void launch_loosely(const cuda_queue *on, const launch *subject, bool follows) {
  static const cu_launch_attribute programmatic = {CU_LAUNCH_PROGRAMMATIC, {1}};
  const cu_launch_config config = {subject->geometry, on->stream, &programmatic,
                                   follows && device_of(on)->overlaps_kernels};
  CUDA(cuLaunchKernelEx, &config, subject->function, (void **)&subject->parameters, NULL);
}

// ---- Graphs ----

static cu_kernel_node describe_node(const launch *subject) {
  return (cu_kernel_node){
      .function = subject->function, .geometry = subject->geometry, .parameters = (void **)&subject->parameters};
}

void build_graph(const cuda_device *on, const launch_list *launches, int repeats, executable *built) {
  static const cu_edge programmatic = {.from_port = 1, .type = 1};
  destroy_graph(built);
  CUDA(cuGraphCreate, &built->graph, 0);
  cu_graph_node previous = NULL, added;
  for (int i = 0; i < repeats * launches->count; i++, previous = added) {
    const cu_kernel_node node = describe_node(&launches->items[i % launches->count]);
    const bool waits_fully = previous && !on->overlaps_kernels;
    CUDA(cuGraphAddKernelNode, &added, built->graph, waits_fully ? &previous : NULL, waits_fully, &node);
    if (previous && !waits_fully) CUDA(cuGraphAddDependencies_v2, built->graph, &previous, &added, &programmatic, 1);
    if (built->nodes) built->nodes[i] = added;
  }
  CUDA(cuGraphInstantiateWithFlags, &built->instance, built->graph, 0);
}

void update_graph(const executable *built, int index, const launch *changed) {
  const cu_kernel_node node = describe_node(changed);
  CUDA(cuGraphExecKernelNodeSetParams, built->instance, built->nodes[index], &node);
}

void destroy_graph(executable *built) {
  if (built->instance) TRY_CUDA(cuGraphExecDestroy, built->instance);
  if (built->graph) TRY_CUDA(cuGraphDestroy, built->graph);
  *built = (executable){.nodes = built->nodes};
}

// ---- In the background ----

struct graph_builder {
  const cuda_device *device;
  launch_list launches;
  executable built;
  os_thread thread;
  bool needs_joining;
  atomic_bool is_done;
};

static void build_in_context(graph_builder *builder) {
  // Or else a capture that the user begins meanwhile, on any thread, might take offence.
  CUDA(cuThreadExchangeStreamCaptureMode, &(int){CU_CAPTURE_RELAXED});
  CUDA(cuCtxPushCurrent, builder->device->context);
  build_graph(builder->device, &builder->launches, 1, &builder->built);
}

// A graph that cannot be built only costs speed. If the GPU is at fault, the next launch says so.
static void run_builder(void *argument) {
  graph_builder *builder = argument;
  stoker_error *error;
  CATCH(error, build_in_context(builder));
  if (error) destroy_graph(&builder->built);
  stoker_error_release(error);
  TRY_CUDA(cuCtxPopCurrent, &(cu_context){NULL});
  builder->is_done = true;
}

static void join_builder(graph_builder *builder) {
  if (builder->needs_joining && cuda.forks == os_fork_count()) os_join_thread(&builder->thread);
  builder->needs_joining = false;
}

static void destroy_builder(void *resource) {
  join_builder(resource);
  destroy_graph(&((graph_builder *)resource)->built);
}

graph_builder *start_building_graph(arena *arena, const cuda_device *on, const launch_list *launches) {
  graph_builder *fresh = NEW(arena, graph_builder);
  fresh->device = on;
  EACH (next, *launches) PUSH(arena, fresh->launches, copy_launch(arena, &next));
  fresh->built.nodes = NEW_ARRAY(arena, cu_graph_node, launches->count);
  fresh->thread = (os_thread){.run = run_builder, .argument = fresh};
  arena_defer(arena, destroy_builder, fresh);
  fresh->needs_joining = os_start_thread(&fresh->thread);
  return fresh->needs_joining ? fresh : NULL;
}

const executable *finished_graph(graph_builder *builder) {
  if (!builder->is_done) return NULL;
  join_builder(builder);
  return builder->built.instance ? &builder->built : NULL;
}
