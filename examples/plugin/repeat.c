// A complete plugin. Repeat(x) stacks `times` copies of x along its first axis, on the CPU and on a GPU.
//
//   cc -shared -fPIC repeat.c $(pkg-config --cflags stoker) -ldl -o librepeat.so
//   stoker build model.onnx -o model.engine --plugin ./librepeat.so
#include <dlfcn.h>
#include <stdlib.h>
#include <stoker.h>
#include <string.h>

static int64_t times_of(const stoker_plugin_call *call) {
  for (size_t i = 0; i < call->attribute_count; i++) {
    const stoker_attribute *given = &call->attributes[i];
    if (!strcmp(given->name, "times") && given->integers) return given->integers[0];
  }
  return 2;
}

static size_t bytes_of(const stoker_tensor *tensor) {
  size_t bytes = sizeof(float);
  for (int axis = 0; axis < tensor->rank; axis++) bytes *= (size_t)tensor->shape[axis];
  return bytes;
}

static const char *infer(const stoker_plugin_call *call, size_t output, stoker_type *type, int *rank, int64_t *shape) {
  if (call->input_count != 1 || output != 0) return "Repeat has one input and one output";
  const stoker_tensor *x = &call->inputs[0];
  if (x->type != STOKER_FLOAT32 || x->rank < 1) return "the input must be float32, with at least one dimension";
  if (times_of(call) < 1 || times_of(call) > 1024) return "`times` must be from 1 to 1024";

  *type = x->type;
  *rank = x->rank;
  for (int axis = 0; axis < x->rank; axis++) shape[axis] = x->shape[axis];  // dynamic ones too
  shape[0] = x->shape[0] < 0 ? -1 : x->shape[0] * times_of(call);
  return NULL;
}

static const char *run_cpu(const stoker_plugin_call *call) {
  const size_t bytes = bytes_of(&call->inputs[0]);
  for (int64_t i = 0; i < times_of(call); i++)
    memcpy((char *)call->outputs[0].data + (size_t)i * bytes, call->inputs[0].data, bytes);
  return NULL;
}

// The GPU's context is current. Queue the work on `stream` and return without waiting: a plugin built with nvcc
// launches its kernels here. This one only copies, so it asks the driver and needs no CUDA toolkit.
static const char *run_cuda(const stoker_plugin_call *call, void *stream) {
  const char *path = getenv("STOKER_CUDA_DRIVER");
  void *driver = dlopen(path ? path : "libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (!driver) return "the CUDA driver is not loaded";
  int (*copy)(void *to, const void *from, size_t bytes, void *stream);
  *(void **)&copy = dlsym(driver, "cuMemcpyDtoDAsync_v2");

  const size_t bytes = bytes_of(&call->inputs[0]);
  int status = !copy;
  for (int64_t i = 0; !status && bytes && i < times_of(call); i++)
    status = copy((char *)call->outputs[0].data + (size_t)i * bytes, call->inputs[0].data, bytes, stream);
  dlclose(driver);
  return status ? "a copy on the GPU failed" : NULL;
}

static const stoker_plugin repeat = {.size = sizeof(stoker_plugin),
                                     .name = "Repeat",
                                     .domain = "example",
                                     .version = "1",
                                     .infer = infer,
                                     .run_cpu = run_cpu,
                                     .run_cuda = run_cuda,
                                     .can_be_captured = true};

STOKER_PLUGIN_LIBRARY {
  static const stoker_plugin *const plugins[] = {&repeat, NULL};
  return plugins;
}
