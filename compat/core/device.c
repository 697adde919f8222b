// What TensorRT's calls do with CUDA besides running an engine.
#include "engine.h"

#include "cuda/runtime/driver.h"

// -1 if no context is current.
static int current_gpu(cu_context *context) {
  int gpu = -1;
  cuda_start();
  CUDA(cuCtxGetCurrent, context);
  if (*context) CUDA(cuCtxGetDevice, &gpu);
  return gpu;
}

const char *trt_current_device(arena *arena) {
  const char *chosen = os_environment("STOKER_DEVICE");
  if (chosen && !trt_same(chosen, "auto") && !trt_same(chosen, "cuda")) return NULL;
  cu_context context;
  int gpu = -1;
  stoker_error *error;
  CATCH(error, gpu = current_gpu(&context));
  stoker_error_release(error);
  return gpu > 0 ? format(arena, "cuda:%d", gpu) : NULL;
}

bool trt_is_gpu(const char *device) {
  if (!device) device = os_environment("STOKER_DEVICE");
  if (device && !trt_same(device, "auto")) return !trt_same(device, "cpu");
  stoker_error *error;
  CATCH(error, cuda_start());
  stoker_error_release(error);
  return !error;
}

void *trt_cuda_context(int gpu) {
  cu_context context;
  if (current_gpu(&context) != gpu) CUDA(cuDevicePrimaryCtxRetain, &context, gpu);
  return context;
}

#define IN_CONTEXT(engine, call)                    \
  do {                                              \
    stoker_error *error_;                           \
    CUDA(cuCtxPushCurrent, (engine)->cuda_context); \
    CATCH(error_, call);                            \
    TRY_CUDA(cuCtxPopCurrent, &(cu_context){0});    \
    trt_check(error_);                              \
  } while (0)

void trt_copy(const trt_engine *engine, void *to, const void *from, size_t size, void *stream) {
  if (size && engine->gpu < 0) memmove(to, from, size);
  if (size && engine->gpu >= 0) IN_CONTEXT(engine, CUDA(cuMemcpyDtoDAsync, to, from, size, stream));
}

void trt_download(void *to, const void *from, size_t size, void *stream) {
  cuda_start();
  if (size) CUDA(cuMemcpyDtoHAsync, to, from, size, stream);
  CUDA(cuStreamSynchronize, stream);
}

void trt_wait(const trt_engine *engine, void *stream) {
  if (engine->gpu >= 0) IN_CONTEXT(engine, CUDA(cuStreamSynchronize, stream));
}

void trt_wait_for_device(const trt_engine *engine) {
  if (engine->gpu < 0 || TRY_CUDA(cuCtxPushCurrent, engine->cuda_context)) return;
  TRY_CUDA(cuCtxSynchronize);
  TRY_CUDA(cuCtxPopCurrent, &(cu_context){0});
}

void trt_record_event(const trt_engine *engine, void *event, void *stream) {
  if (engine->gpu >= 0) IN_CONTEXT(engine, CUDA(cuEventRecord, event, stream));
}

bool trt_is_capturing(const trt_engine *engine, void *stream) {
  int status = 0;
  return engine->gpu >= 0 && stream && !TRY_CUDA(cuStreamIsCapturing, stream, &status) && status;
}

// ---- For plugins ----

static void *allocate_on_gpu(void *user, size_t size, size_t alignment) {
  enum { CUDA_ALIGNMENT = 512 };
  (void)user;
  void *memory;
  return alignment > CUDA_ALIGNMENT || TRY_CUDA(cuMemAlloc, &memory, size) ? NULL : memory;
}

static void free_on_gpu(void *user, void *memory) { (void)user, (void)TRY_CUDA(cuMemFree, memory); }
static void free_on_host(void *user, void *memory) { (void)user, os_free(memory); }
static void *allocate_on_host(void *user, size_t size, size_t alignment) {
  return (void)user, os_allocate(size, MAX(alignment, _Alignof(max_align_t)));
}

const stoker_allocator *trt_default_allocator(stoker_memory memory) {
  static const stoker_allocator host = {allocate_on_host, free_on_host, NULL},
                                gpu = {allocate_on_gpu, free_on_gpu, NULL};
  return memory == STOKER_MEMORY_HOST ? &host : &gpu;
}

bool trt_try_to_copy(stoker_memory memory, void *to, const void *from, size_t size, void *stream) {
  if (size && memory == STOKER_MEMORY_HOST) memmove(to, from, size);
  return !size || memory == STOKER_MEMORY_HOST || !TRY_CUDA(cuMemcpyDtoDAsync, to, from, size, stream);
}

// ---- Conversions ----

static stoker_engine *build_conversion(arena *scratch, const trt_engine *engine, stoker_type from, stoker_type to) {
  stoker_graph *graph;
  stoker_model *model;
  stoker_engine *built;
  const stoker_node cast = {"convert", "Cast", "", (const char *[]){"x"}, 1, (const char *[]){"y"}, 1};
  trt_check(stoker_graph_create(NULL, 23, NULL, &graph));
  trt_adopt_graph(scratch, graph);
  trt_check(stoker_graph_add_input(graph, "x", from, 1, (int64_t[]){-1}, NULL));
  trt_check(stoker_graph_add_node(graph, &cast, &(stoker_attribute){"to", 1, .integers = (int64_t[]){to}}, 1, NULL, 0));
  trt_check(stoker_graph_add_output(graph, "y"));
  trt_check(stoker_model_from_graph(graph, &model));
  stoker_options options = STOKER_OPTIONS_INIT;
  options.device = stoker_engine_device(engine->is.engine);
  options.precision = STOKER_PRECISION_FP32;
  options.allocator = engine->allocator.allocate ? &engine->allocator : NULL;
  options.effort = 0;
  options.threads = 1;
  trt_check(stoker_build_from_model(trt_adopt_model(scratch, model), &options, &built));
  return built;
}

// Each engine has its own, since kernels belong to one CUDA context.
static stoker_engine *find_conversion(trt_engine *engine, stoker_type from, stoker_type to) {
  EACH (known, engine->conversions)
    if (known.from == from && known.to == to) return known.engine;
  stoker_engine *built = NULL;
  IN_SCRATCH(scratch, built = build_conversion(scratch, engine, from, to));
  PUSH(engine->arena, engine->conversions, (conversion){from, to, trt_adopt_engine(engine->arena, built)});
  return built;
}

stoker_engine *trt_conversion(trt_engine *engine, stoker_type from, stoker_type to) {
  stoker_engine *found = NULL;
  if (engine->gpu < 0) WITH_ENGINE(engine, found = find_conversion(engine, from, to));
  if (engine->gpu >= 0) WITH_ENGINE(engine, IN_CONTEXT(engine, found = find_conversion(engine, from, to)));
  return found;
}
