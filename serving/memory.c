#include "memory.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define DRIVER_FUNCTIONS(X)                                                     \
  X(cuInit, "", (unsigned flags))                                               \
  X(cuGetErrorString, "", (int result, const char **text))                      \
  X(cuDevicePrimaryCtxRetain, "", (void **context, int gpu))                    \
  X(cuCtxPushCurrent, "_v2", (void *context))                                   \
  X(cuCtxPopCurrent, "_v2", (void **context))                                   \
  X(cuMemAlloc, "_v2", (char **data, size_t size))                              \
  X(cuMemFree, "_v2", (char *data))                                             \
  X(cuMemcpyHtoDAsync, "_v2", (char *to, char *from, size_t size, void *queue)) \
  X(cuMemcpyDtoHAsync, "_v2", (char *to, char *from, size_t size, void *queue)) \
  X(cuMemcpyDtoDAsync, "_v2", (char *to, char *from, size_t size, void *queue)) \
  X(cuStreamSynchronize, "", (void *queue))

// Each instance has a thread, so their copies do not wait for one another.
#define THREADS_OWN_STREAM ((void *)2)
enum { MOST_GPUS = 64 };

static struct {
#define X(name, suffix, parameters) int(*name) parameters;
  DRIVER_FUNCTIONS(X)
#undef X
  bool is_open;
  void *contexts[MOST_GPUS];  // the primary ones, which Triton and Stoker use too
} driver;

static triton_error *check(int result) {
  if (!result) return NULL;
  const char *meaning = NULL;
  driver.cuGetErrorString(result, &meaning);
  return refuse(TRITON_INTERNAL, "Check the GPU with `stoker doctor`, or send the tensors in host memory.",
                "CUDA error %d on a buffer of the request: %s", result, meaning ? meaning : "unknown error");
}

static triton_error *open_driver(void) {
  const char *chosen = getenv("STOKER_CUDA_DRIVER");
  void *library = dlopen(chosen && *chosen ? chosen : "libcuda.so.1", RTLD_NOW);
  bool complete = library;
#define X(name, suffix, parameters) complete = complete && (*(void **)&driver.name = dlsym(library, #name suffix));
  DRIVER_FUNCTIONS(X)
#undef X
  if (!complete)
    return refuse(TRITON_UNAVAILABLE, "Install an NVIDIA driver of version 525 or later.",
                  "a buffer lies on a GPU, but the driver cannot be used (%s)", dlerror());
  TRY(check(driver.cuInit(0)));
  driver.is_open = true;
  return NULL;
}

static triton_error *enter(int gpu) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  if (gpu >= MOST_GPUS)
    return refuse(TRITON_UNSUPPORTED, "Use one of the first 64 GPUs.", "a buffer is on GPU %d", gpu);
  pthread_mutex_lock(&lock);
  triton_error *error = driver.is_open ? NULL : open_driver();
  if (!error && !driver.contexts[gpu]) error = check(driver.cuDevicePrimaryCtxRetain(&driver.contexts[gpu], gpu));
  pthread_mutex_unlock(&lock);
  return error ? error : check(driver.cuCtxPushCurrent(driver.contexts[gpu]));
}

static triton_error *leave(int result) {
  void *popped;
  driver.cuCtxPopCurrent(&popped);
  return check(result);
}

triton_error *region_copy(region to, region from) {
  if (!from.size) return NULL;
  if (to.gpu == HOST && from.gpu == HOST) {
    memcpy(to.data, from.data, from.size);
    return NULL;
  }
  TRY(enter(to.gpu == HOST ? from.gpu : to.gpu));
  const int result = (to.gpu == HOST     ? driver.cuMemcpyDtoHAsync
                      : from.gpu == HOST ? driver.cuMemcpyHtoDAsync
                                         : driver.cuMemcpyDtoDAsync)(to.data, from.data, from.size, THREADS_OWN_STREAM);
  return leave(result ? result : driver.cuStreamSynchronize(THREADS_OWN_STREAM));
}

triton_error *region_reserve(region *scratch, size_t size, int gpu) {
  if (scratch->size >= size && scratch->gpu == gpu) return NULL;
  region_free(scratch);
  char *data = NULL;
  if (size && gpu == HOST) {
    data = malloc(size);
    if (!data) return out_of_memory();
  } else if (size) {
    TRY(enter(gpu));
    TRY(leave(driver.cuMemAlloc(&data, size)));
  }
  *scratch = (region){data, size, gpu};
  return NULL;
}

void region_free(region *scratch) {
  if (scratch->gpu == HOST) {
    free(scratch->data);
  } else if (scratch->data) {
    triton_error *error = enter(scratch->gpu);
    log_error(error ? error : leave(driver.cuMemFree(scratch->data)));
  }
  *scratch = (region){.gpu = HOST};
}
