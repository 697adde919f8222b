// The part of the CUDA driver's interface that Stoker uses. The driver is opened on first use, so there is no
// toolkit to build against and nothing to link.
#pragma once

#include "base/error.h"
#include "base/os.h"

typedef int cu_result;
typedef struct cu_context *cu_context;
typedef struct cu_module *cu_module;
typedef struct cu_function *cu_function;
typedef struct cu_stream *cu_stream;
typedef struct cu_event *cu_event;
typedef struct cu_graph *cu_graph;
typedef struct cu_graph_node *cu_graph_node;
typedef struct cu_graph_exec *cu_graph_exec;

enum {
  CU_OUT_OF_MEMORY = 2,
  CU_NOT_INITIALIZED = 3,
  CU_NO_DEVICE = 100,

  CU_DEVICE_CLOCK_KHZ = 13,
  CU_DEVICE_MULTIPROCESSORS = 16,
  CU_DEVICE_MEMORY_CLOCK_KHZ = 36,
  CU_DEVICE_MEMORY_BUS_BITS = 37,
  CU_DEVICE_MAJOR = 75,
  CU_DEVICE_MINOR = 76,
  CU_DEVICE_SHARED_PER_BLOCK = 97,

  CU_FUNCTION_MAX_DYNAMIC_SHARED = 8,
  CU_FUNCTION_SHARED_CARVEOUT = 9,
  CU_CARVEOUT_DEFAULT = -1,
  CU_CARVEOUT_ALL_SHARED = 100,

  CU_HOST_ALLOC_MAPPED = 2,
  CU_LAUNCH_PROGRAMMATIC = 6,
  CU_CAPTURE_RELAXED = 2,
};

typedef struct cu_geometry {
  unsigned grid[3], block[3], shared_bytes;
} cu_geometry;

typedef struct cu_launch_attribute {
  int id;
  _Alignas(8) int value[16];
} cu_launch_attribute;

typedef struct cu_launch_config {
  cu_geometry geometry;
  cu_stream stream;
  const cu_launch_attribute *attributes;
  unsigned attribute_count;
} cu_launch_config;

typedef struct cu_kernel_node {
  cu_function function;
  cu_geometry geometry;
  void **parameters, **extra;
  void *kernel;
  cu_context context;
} cu_kernel_node;

typedef struct cu_edge {
  unsigned char from_port, to_port, type, reserved[5];
} cu_edge;

// X(name, suffix of the ABI version that the prototype matches, parameters). Device addresses are `void *`.
#define CUDA_FUNCTIONS(X)                                                                                             \
  X(cuInit, "", (unsigned))                                                                                           \
  X(cuDriverGetVersion, "", (int *))                                                                                  \
  X(cuGetErrorString, "", (cu_result, const char **))                                                                 \
  X(cuDeviceGetCount, "", (int *))                                                                                    \
  X(cuDeviceGetName, "", (char *, int, int))                                                                          \
  X(cuDeviceGetAttribute, "", (int *, int, int))                                                                      \
  X(cuDeviceTotalMem, "_v2", (size_t *, int))                                                                         \
  X(cuDevicePrimaryCtxRetain, "", (cu_context *, int))                                                                \
  X(cuCtxGetCurrent, "", (cu_context *))                                                                              \
  X(cuCtxGetDevice, "", (int *))                                                                                      \
  X(cuCtxSynchronize, "", (void))                                                                                     \
  X(cuCtxPushCurrent, "_v2", (cu_context))                                                                            \
  X(cuCtxPopCurrent, "_v2", (cu_context *))                                                                           \
  X(cuModuleLoadData, "", (cu_module *, const void *))                                                                \
  X(cuModuleUnload, "", (cu_module))                                                                                  \
  X(cuModuleGetFunction, "", (cu_function *, cu_module, const char *))                                                \
  X(cuFuncSetAttribute, "", (cu_function, int, int))                                                                  \
  X(cuMemAlloc, "_v2", (void **, size_t))                                                                             \
  X(cuMemFree, "_v2", (void *))                                                                                       \
  X(cuMemHostAlloc, "", (void **, size_t, unsigned))                                                                  \
  X(cuMemFreeHost, "", (void *))                                                                                      \
  X(cuMemcpyHtoDAsync, "_v2", (void *, const void *, size_t, cu_stream))                                              \
  X(cuMemcpyDtoHAsync, "_v2", (void *, const void *, size_t, cu_stream))                                              \
  X(cuMemcpyDtoDAsync, "_v2", (void *, const void *, size_t, cu_stream))                                              \
  X(cuStreamCreate, "", (cu_stream *, unsigned))                                                                      \
  X(cuStreamDestroy, "_v2", (cu_stream))                                                                              \
  X(cuStreamSynchronize, "", (cu_stream))                                                                             \
  X(cuStreamIsCapturing, "", (cu_stream, int *))                                                                      \
  X(cuStreamBeginCapture, "_v2", (cu_stream, int))                                                                    \
  X(cuStreamEndCapture, "", (cu_stream, cu_graph *))                                                                  \
  X(cuStreamWaitEvent, "", (cu_stream, cu_event, unsigned))                                                           \
  X(cuThreadExchangeStreamCaptureMode, "", (int *))                                                                   \
  X(cuEventCreate, "", (cu_event *, unsigned))                                                                        \
  X(cuEventDestroy, "_v2", (cu_event))                                                                                \
  X(cuEventRecord, "", (cu_event, cu_stream))                                                                         \
  X(cuEventQuery, "", (cu_event))                                                                                     \
  X(cuEventSynchronize, "", (cu_event))                                                                               \
  X(cuEventElapsedTime, "", (float *, cu_event, cu_event))                                                            \
  X(cuLaunchKernelEx, "", (const cu_launch_config *, cu_function, void **, void **))                                  \
  X(cuGraphCreate, "", (cu_graph *, unsigned))                                                                        \
  X(cuGraphDestroy, "", (cu_graph))                                                                                   \
  X(cuGraphAddKernelNode, "_v2", (cu_graph_node *, cu_graph, const cu_graph_node *, size_t, const cu_kernel_node *))  \
  X(cuGraphInstantiateWithFlags, "", (cu_graph_exec *, cu_graph, unsigned long long))                                 \
  X(cuGraphExecDestroy, "", (cu_graph_exec))                                                                          \
  X(cuGraphExecKernelNodeSetParams, "_v2", (cu_graph_exec, cu_graph_node, const cu_kernel_node *))                    \
  X(cuGraphLaunch, "", (cu_graph_exec, cu_stream))                                                                    \
  X(cuTensorMapEncodeTiled, "",                                                                                       \
    (void *, int, unsigned, void *, const uint64_t *, const uint64_t *, const unsigned *, const unsigned *, int, int, \
     int, int))                                                                                                       \
  X(cuTensorMapEncodeIm2col, "",                                                                                      \
    (void *, int, unsigned, void *, const uint64_t *, const uint64_t *, const int *, const int *, unsigned, unsigned, \
     const unsigned *, int, int, int, int))

typedef struct cuda_driver {
  int version;  // 1000 * major + 10 * minor
  int forks;    // os_fork_count() when it started
#define X(name, suffix, parameters) cu_result(*name) parameters;
  CUDA_FUNCTIONS(X)
#undef X
  // NULL before CUDA 12.3.
  cu_result (*cuGraphAddDependencies_v2)(cu_graph, const cu_graph_node *, const cu_graph_node *, const cu_edge *,
                                         size_t);
} cuda_driver;

// Filled in by cuda_start.
extern cuda_driver cuda;

// Opens and initialises the driver ($STOKER_CUDA_DRIVER, or the system's), once. Fails with the reason.
void cuda_start(void);

_Noreturn void cuda_fail(cu_result result, const char *call);
// Calls the driver, but not in the child of a fork, where some of its functions crash.
#define TRY_CUDA(name, ...) (cuda.forks == os_fork_count() ? cuda.name(__VA_ARGS__) : CU_NOT_INITIALIZED)
// Likewise, and fails if it does.
#define CUDA(name, ...)                                    \
  do {                                                     \
    const cu_result result_ = TRY_CUDA(name, __VA_ARGS__); \
    if (result_) cuda_fail(result_, #name);                \
  } while (0)
