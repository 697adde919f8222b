// The CUDA driver's entry points. All work is done at once, in the calling thread, so streams need no queues.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "cuda/runtime/driver.h"
#include "tensor_map.h"

#pragma GCC visibility push(default)
#define X(name, suffix, parameters) cu_result name parameters __asm__(#name suffix);
CUDA_FUNCTIONS(X)
#undef X
cu_result cuGraphAddDependencies_v2(cu_graph, const cu_graph_node *, const cu_graph_node *, const cu_edge *, size_t);
// For tests: how many allocations have been asked for, how many are not yet freed, and the number of one to refuse.
int simulator_allocations, simulator_live_allocations, simulator_doomed_allocation;
// And how often a kernel, a copy on the device or a graph has been launched.
int simulator_launches;
#pragma GCC visibility pop

enum {
  INVALID_VALUE = 1,
  INVALID_DEVICE = 101,
  INVALID_CONTEXT = 201,
  NOT_FOUND = 500,
  CAPTURE_BROKEN = 901,
  FAULT = 999
};
static const size_t MEMORY_BYTES = (size_t)8 << 30;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local int context_depth;
static char primary_context;

// One stream at a time can be captured.
static struct {
  cu_stream stream;
  cu_graph graph;
  bool is_broken;
} capture;
static bool is_captured(cu_stream stream) { return stream && stream == capture.stream; }

// As on a real GPU, nothing works in the child of a process that has started CUDA, and only cuInit is sure to say so.
static bool forked;
static void note_fork(void) { forked = true; }

static cu_result leave(cu_result result) {
  pthread_mutex_unlock(&lock);
  return result;
}

// Opens a call that needs a current context and may fault; it must return through leave().
#define ENTER()                               \
  if (forked) abort();                        \
  if (!context_depth) return INVALID_CONTEXT; \
  pthread_mutex_lock(&lock);                  \
  if (setjmp(fault_exit)) return leave(FAULT)

// ---- The device ----

static const device *chosen_device;
const device *simulated_device(void) { return chosen_device; }

cu_result cuInit(unsigned flags) {
  static const device devices[] = {{90, 4, 227 << 10, 228 << 10, 2048},
                                   {80, 4, 163 << 10, 164 << 10, 2048},
                                   {86, 4, 99 << 10, 100 << 10, 1536},
                                   {89, 4, 99 << 10, 100 << 10, 1536},
                                   {75, 4, 64 << 10, 64 << 10, 1024}};
  static device custom;
  const char *name = getenv("STOKER_SIMULATOR");
  int sm = 90, multiprocessors = 0;
  if (forked) return CU_NOT_INITIALIZED;
  if (!chosen_device) pthread_atfork(NULL, NULL, note_fork);
  if (flags || (name && sscanf(name, "sm_%d:%d", &sm, &multiprocessors) < 1)) return INVALID_VALUE;
  for (int i = 0; !chosen_device && i < COUNT(devices); i++)
    if (devices[i].sm == sm) {
      custom = devices[i];
      if (multiprocessors) custom.multiprocessors = multiprocessors;
      chosen_device = &custom;
    }
  return chosen_device ? 0 : CU_NO_DEVICE;
}

cu_result cuDriverGetVersion(int *version) { return *version = 13000, 0; }
cu_result cuDeviceGetCount(int *count) { return *count = 1, 0; }
cu_result cuDeviceTotalMem(size_t *bytes, int index) { return *bytes = MEMORY_BYTES, index ? INVALID_DEVICE : 0; }

cu_result cuGetErrorString(cu_result result, const char **text) {
  *text = result == FAULT                ? fault_message
          : result == CU_OUT_OF_MEMORY   ? "out of memory"
          : result == CU_NOT_INITIALIZED ? "initialization error"
          : result == INVALID_CONTEXT    ? "no context is current"
                                         : "invalid argument";
  return 0;
}

cu_result cuDeviceGetName(char *name, int size, int index) {
  snprintf(name, size, "Simulated sm_%d", chosen_device->sm);
  return index ? INVALID_DEVICE : 0;
}

cu_result cuDeviceGetAttribute(int *value, int attribute, int index) {
  enum { L2_BYTES = 38, THREADS_PER_MULTIPROCESSOR = 39, SHARED_PER_MULTIPROCESSOR = 81 };
  if (index) return INVALID_DEVICE;
  switch (attribute) {
    case CU_DEVICE_CLOCK_KHZ:
    case CU_DEVICE_MEMORY_CLOCK_KHZ: return *value = 1000000, 0;
    case CU_DEVICE_MEMORY_BUS_BITS: return *value = 256, 0;
    case CU_DEVICE_MULTIPROCESSORS: return *value = chosen_device->multiprocessors, 0;
    case CU_DEVICE_MAJOR: return *value = chosen_device->sm / 10, 0;
    case CU_DEVICE_MINOR: return *value = chosen_device->sm % 10, 0;
    case L2_BYTES: return *value = 4 << 20, 0;
    case THREADS_PER_MULTIPROCESSOR: return *value = chosen_device->threads_per_multiprocessor, 0;
    case SHARED_PER_MULTIPROCESSOR: return *value = chosen_device->shared_per_multiprocessor, 0;
    case CU_DEVICE_SHARED_PER_BLOCK: return *value = chosen_device->shared_per_block, 0;
    default: return INVALID_VALUE;
  }
}

cu_result cuDevicePrimaryCtxRetain(cu_context *context, int index) {
  return *context = (cu_context)&primary_context, index ? INVALID_DEVICE : 0;
}

cu_result cuCtxGetCurrent(cu_context *context) {
  if (forked) abort();
  return *context = context_depth ? (cu_context)&primary_context : NULL, 0;
}
cu_result cuCtxGetDevice(int *index) { return *index = 0, context_depth ? 0 : INVALID_CONTEXT; }
cu_result cuThreadExchangeStreamCaptureMode(int *mode) { return *mode = 0; }

cu_result cuCtxPushCurrent(cu_context context) { return context ? (context_depth++, 0) : INVALID_CONTEXT; }

cu_result cuCtxPopCurrent(cu_context *context) {
  if (context) cuCtxGetCurrent(context);
  return context_depth ? (context_depth--, 0) : INVALID_CONTEXT;
}

// ---- Modules ----

cu_result cuModuleLoadData(cu_module *loaded, const void *image) {
  ENTER();
  if (*(const char *)image == 0x7F) fault("this is machine code: compile with the simulator's NVRTC");
  module *m = allocate(sizeof *m);
  if (setjmp(fault_exit)) return module_free(m), leave(FAULT);
  module_parse(m, image);
  // NVRTC's output, which starts with a comment, stands for machine code. Other PTX runs on any later GPU.
  const bool portable = !strncmp(image, ".version", strlen(".version"));
  if ((!portable && m->sm / 10 != chosen_device->sm / 10) || m->sm > chosen_device->sm)
    fault("code for sm_%d does not run on sm_%d", m->sm, chosen_device->sm);
  *loaded = (cu_module)m;
  return leave(0);
}

cu_result cuModuleUnload(cu_module loaded) {
  ENTER();
  module_free((module *)loaded);
  return leave(0);
}

cu_result cuModuleGetFunction(cu_function *function, cu_module loaded, const char *name) {
  for (kernel *k = ((module *)loaded)->kernels; k; k = k->next)
    if (!strcmp(k->name, name)) return *function = (cu_function)k, 0;
  return NOT_FOUND;
}

cu_result cuFuncSetAttribute(cu_function function, int attribute, int value) {
  enum { NON_PORTABLE_CLUSTER_SIZE = 14 };
  kernel *k = (kernel *)function;
  ENTER();
  if (attribute == CU_FUNCTION_MAX_DYNAMIC_SHARED) {
    if (value + k->static_shared_bytes > chosen_device->shared_per_block)
      fault("%s asks for %d + %d bytes of shared memory; the device has %d", k->name, k->static_shared_bytes, value,
            chosen_device->shared_per_block);
    k->dynamic_shared_limit = value;
  }
  if (attribute == NON_PORTABLE_CLUSTER_SIZE) k->large_clusters = value;
  return leave(0);
}

// ---- Memory ----

static cu_result allocate_memory(void **address, size_t size, bool pinned) {
  ENTER();
  if (!size) return leave(INVALID_VALUE);
  if (++simulator_allocations == simulator_doomed_allocation) return leave(CU_OUT_OF_MEMORY);
  if (size > MEMORY_BYTES - memory_in_use()) return leave(CU_OUT_OF_MEMORY);
  simulator_live_allocations++;
  *address = (void *)memory_allocate(size, pinned);
  return leave(0);
}

cu_result cuMemAlloc(void **address, size_t size) { return allocate_memory(address, size, false); }
cu_result cuMemHostAlloc(void **address, size_t size, unsigned flags) {
  return (void)flags, allocate_memory(address, size, true);
}
cu_result cuMemFreeHost(void *address) { return cuMemFree(address); }

cu_result cuMemFree(void *address) {
  ENTER();
  if (address) memory_free((uintptr_t)address);
  simulator_live_allocations -= address != NULL;
  return leave(0);
}

static cu_result copy(void *to, bool to_device, const void *from, bool from_device, size_t size) {
  ENTER();
  if (size)
    memmove(to_device ? global_bytes(NULL, (uintptr_t)to, size, WRITE) : to,
            from_device ? global_bytes(NULL, (uintptr_t)from, size, READ) : from, size);
  return leave(0);
}

cu_result cuMemcpyHtoDAsync(void *to, const void *from, size_t size, cu_stream on) {
  return (void)on, copy(to, true, from, false, size);
}
cu_result cuMemcpyDtoHAsync(void *to, const void *from, size_t size, cu_stream on) {
  return (void)on, copy(to, false, from, true, size);
}

// ---- Streams and events ----

static cu_result make_handle(void *handle, size_t size) {
  ENTER();
  *(void **)handle = allocate(size);
  return leave(0);
}

struct cu_event {
  uint64_t instructions;
};

cu_result cuStreamCreate(cu_stream *stream, unsigned flags) { return (void)flags, make_handle(stream, 1); }
cu_result cuStreamDestroy(cu_stream stream) { return free(stream), 0; }
cu_result cuStreamIsCapturing(cu_stream stream, int *status) { return *status = is_captured(stream), 0; }
cu_result cuEventCreate(cu_event *event, unsigned flags) { return (void)flags, make_handle(event, sizeof **event); }
cu_result cuEventDestroy(cu_event event) { return free(event), 0; }
cu_result cuEventRecord(cu_event event, cu_stream on) { return (void)on, event->instructions = instructions_run, 0; }

cu_result cuStreamSynchronize(cu_stream stream) {
  if (is_captured(stream)) return capture.is_broken = true, CAPTURE_BROKEN;
  ENTER();
  memory_begin_launch(false);
  return leave(0);
}

// A warp's instruction takes a nanosecond.
cu_result cuCtxSynchronize(void) { return cuStreamSynchronize(NULL); }
cu_result cuStreamWaitEvent(cu_stream on, cu_event event, unsigned flags) {
  return (void)on, (void)event, (void)flags, 0;
}
cu_result cuEventQuery(cu_event event) { return (void)event, 0; }
cu_result cuEventSynchronize(cu_event event) { return (void)event, 0; }

cu_result cuEventElapsedTime(float *milliseconds, cu_event start, cu_event end) {
  return *milliseconds = 1e-6f * (float)(end->instructions - start->instructions), 0;
}

// ---- Launches ----

enum { MAX_PARAMETER_BYTES = 4096 };

struct cu_graph_node {
  launch launch;  // with no kernel, it is a copy
  uintptr_t to, from;
  size_t size;
  int index;
  bool follows_previous;
  _Alignas(64) uint8_t parameters[MAX_PARAMETER_BYTES];
};

struct cu_graph {
  cu_graph_node *nodes;
  int count;
};

static cu_graph_node add_node(cu_graph graph, const struct cu_graph_node *like) {
  cu_graph_node node = aligned_alloc(64, sizeof *node);
  if (!node) fault("out of host memory");
  *node = *like;
  node->index = graph->count, node->launch.parameters = node->parameters;
  return *APPEND(graph->nodes, graph->count) = node;
}

static void run_node(struct cu_graph_node *node) {
  if (node->launch.kernel) launch_run(&node->launch);
  if (node->size)
    memmove(global_bytes(NULL, node->to, node->size, WRITE), global_bytes(NULL, node->from, node->size, READ),
            node->size);
}

static void submit(struct cu_graph_node *node, cu_stream on) {
  if (is_captured(on))
    add_node(capture.graph, node)->follows_previous = true;
  else
    simulator_launches++, run_node(node);
}

cu_result cuMemcpyDtoDAsync(void *to, const void *from, size_t size, cu_stream on) {
  ENTER();
  submit(&(struct cu_graph_node){.to = (uintptr_t)to, (uintptr_t)from, size}, on);
  return leave(0);
}

static void describe(struct cu_graph_node *node, cu_function function, const cu_geometry *geometry, void **parameters,
                     void **extra) {
  const kernel *k = (const kernel *)function;
  launch *l = &node->launch;
  l->kernel = k, l->dynamic_shared_bytes = geometry->shared_bytes, l->parameters = node->parameters;
  for (int i = 0; i < 3; i++) {
    l->grid[i] = geometry->grid[i], l->block[i] = geometry->block[i];
    l->cluster[i] = k->required_cluster[i] ? k->required_cluster[i] : 1;
  }
  for (int i = 0; parameters && i < k->parameter_count; i++)
    memcpy(node->parameters + k->parameters[i].offset, parameters[i], k->parameters[i].size);
  enum { BUFFER = 1, BUFFER_SIZE };
  for (uintptr_t key; extra && (key = (uintptr_t)extra[0]); extra += 2) {
    if (key == BUFFER) memcpy(node->parameters, extra[1], k->parameter_bytes);
    if (key == BUFFER_SIZE && *(size_t *)extra[1] != (size_t)k->parameter_bytes)
      fault("%s takes %d bytes of parameters, not %zu", k->name, k->parameter_bytes, *(size_t *)extra[1]);
  }
}

cu_result cuLaunchKernelEx(const cu_launch_config *config, cu_function function, void **parameters, void **extra) {
  enum { CLUSTER_DIMENSION = 4 };
  ENTER();
  struct cu_graph_node node = {0};
  describe(&node, function, &config->geometry, parameters, extra);
  for (const cu_launch_attribute *a = config->attributes; a < config->attributes + config->attribute_count; a++) {
    if (a->id == CU_LAUNCH_PROGRAMMATIC) node.launch.dependent = a->value[0];
    if (a->id == CLUSTER_DIMENSION) memcpy(node.launch.cluster, a->value, sizeof node.launch.cluster);
  }
  launch_check(&node.launch);
  submit(&node, config->stream);
  return leave(0);
}

// ---- Graphs, which must be chains. An executable graph is a copy. ----

cu_result cuGraphCreate(cu_graph *graph, unsigned flags) { return (void)flags, make_handle(graph, sizeof **graph); }
cu_result cuGraphExecDestroy(cu_graph_exec instance) { return cuGraphDestroy((cu_graph)instance); }

cu_result cuGraphDestroy(cu_graph graph) {
  for (int i = 0; i < graph->count; i++) free(graph->nodes[i]);
  return free(graph->nodes), free(graph), 0;
}

cu_result cuStreamBeginCapture(cu_stream stream, int mode) {
  (void)mode;
  if (!stream || capture.stream) return INVALID_VALUE;
  capture.stream = stream, capture.is_broken = false;
  return cuGraphCreate(&capture.graph, 0);
}

cu_result cuStreamEndCapture(cu_stream stream, cu_graph *graph) {
  if (!is_captured(stream)) return INVALID_VALUE;
  capture.stream = NULL;
  *graph = capture.is_broken ? NULL : capture.graph;
  return capture.is_broken ? (cuGraphDestroy(capture.graph), CAPTURE_BROKEN) : 0;
}

cu_result cuGraphAddKernelNode(cu_graph_node *added, cu_graph graph, const cu_graph_node *after, size_t count,
                               const cu_kernel_node *given) {
  ENTER();
  cu_graph_node node = *added = add_node(graph, &(struct cu_graph_node){0});
  describe(node, given->function, &given->geometry, given->parameters, given->extra);
  launch_check(&node->launch);
  for (size_t i = 0; i < count; i++) node->follows_previous |= after[i]->index == node->index - 1;
  return leave(0);
}

cu_result cuGraphAddDependencies_v2(cu_graph graph, const cu_graph_node *from, const cu_graph_node *to,
                                    const cu_edge *edges, size_t count) {
  (void)graph;
  for (size_t i = 0; i < count; i++) {
    to[i]->follows_previous |= from[i]->index == to[i]->index - 1;
    to[i]->launch.dependent |= edges && edges[i].type;
  }
  return 0;
}

cu_result cuGraphInstantiateWithFlags(cu_graph_exec *instance, cu_graph graph, unsigned long long flags) {
  (void)flags;
  ENTER();
  for (int i = 1; i < graph->count; i++)
    if (!graph->nodes[i]->follows_previous) fault("node %d of a graph does not follow the one before it", i);
  cu_graph twin = allocate(sizeof *twin);
  for (int i = 0; i < graph->count; i++) add_node(twin, graph->nodes[i]);
  *instance = (cu_graph_exec)twin;
  return leave(0);
}

cu_result cuGraphExecKernelNodeSetParams(cu_graph_exec instance, cu_graph_node original, const cu_kernel_node *given) {
  ENTER();
  cu_graph_node node = ((cu_graph)instance)->nodes[original->index];
  describe(node, given->function, &given->geometry, given->parameters, given->extra);
  launch_check(&node->launch);
  return leave(0);
}

cu_result cuGraphLaunch(cu_graph_exec instance, cu_stream on) {
  (void)on;
  ENTER();
  const cu_graph graph = (cu_graph)instance;
  simulator_launches++;
  for (int i = 0; i < graph->count; i++) run_node(graph->nodes[i]);
  return leave(0);
}

// ---- Tensor maps ----

cu_result cuTensorMapEncodeTiled(void *map, int type, unsigned rank, void *address, const uint64_t *sizes,
                                 const uint64_t *strides, const unsigned *box, const unsigned *steps, int interleave,
                                 int swizzle_mode, int promotion, int fill) {
  ENTER();
  const tensor_description t = {type, rank, address, sizes, strides, steps, interleave, swizzle_mode, promotion, fill};
  tensor_map_tiled(map, &t, box);
  return leave(0);
}

cu_result cuTensorMapEncodeIm2col(void *map, int type, unsigned rank, void *address, const uint64_t *sizes,
                                  const uint64_t *strides, const int *lower, const int *upper, unsigned channels,
                                  unsigned pixels, const unsigned *steps, int interleave, int swizzle_mode,
                                  int promotion, int fill) {
  ENTER();
  const tensor_description t = {type, rank, address, sizes, strides, steps, interleave, swizzle_mode, promotion, fill};
  tensor_map_im2col(map, &t, lower, upper, channels, pixels);
  return leave(0);
}
