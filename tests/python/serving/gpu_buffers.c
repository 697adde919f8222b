// Preloaded into a Triton server, this moves the buffers of every request and response to the simulated GPU, which
// Triton itself cannot use. What it allocates is never freed.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "triton.h"

#define EXPORTED __attribute__((visibility("default")))
#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))
#define CUDA(function, ...) \
  if (((int (*)())dlsym(dlopen(getenv("STOKER_CUDA_DRIVER"), RTLD_NOW), #function))(__VA_ARGS__)) abort()

typedef struct twin {
  void *host, *gpu;
  size_t bytes;
} twin;

static _Thread_local twin outputs[16];
static _Thread_local int output_count;

static void enter(void) {
  void *context;
  CUDA(cuInit, 0);
  CUDA(cuDevicePrimaryCtxRetain, &context, 0);
  CUDA(cuCtxPushCurrent_v2, context);
}

static void leave(void) { CUDA(cuCtxPopCurrent_v2, NULL); }

static void *copy_to_gpu(const void *host, size_t bytes) {
  void *gpu = NULL;
  enter();
  if (bytes) CUDA(cuMemAlloc_v2, &gpu, bytes);
  if (host) CUDA(cuMemcpyHtoDAsync_v2, gpu, host, bytes, NULL);
  leave();
  fprintf(stderr, "moved a buffer to the GPU\n");
  return gpu;
}

EXPORTED triton_error *TRITONBACKEND_InputBuffer(triton_input *input, uint32_t piece, const void **data,
                                                 uint64_t *bytes, triton_memory *memory, int64_t *gpu) {
  triton_error *error = REAL(TRITONBACKEND_InputBuffer)(input, piece, data, bytes, memory, gpu);
  if (error) return error;
  *data = copy_to_gpu(*data, *bytes);
  *memory = TRITON_GPU;
  *gpu = 0;
  return NULL;
}

EXPORTED triton_error *TRITONBACKEND_OutputBuffer(triton_output *output, void **data, uint64_t bytes,
                                                  triton_memory *memory, int64_t *gpu) {
  *memory = TRITON_HOST;
  triton_error *error = REAL(TRITONBACKEND_OutputBuffer)(output, data, bytes, memory, gpu);
  if (error) return error;
  outputs[output_count] = (twin){*data, copy_to_gpu(NULL, bytes), bytes};
  *data = outputs[output_count++].gpu;
  *memory = TRITON_GPU;
  *gpu = 0;
  return NULL;
}

EXPORTED triton_error *TRITONBACKEND_ResponseSend(triton_response *response, uint32_t flags, triton_error *error) {
  enter();
  for (const twin *t = outputs; t < outputs + output_count; t++)
    CUDA(cuMemcpyDtoHAsync_v2, t->host, t->gpu, t->bytes, NULL);
  leave();
  output_count = 0;
  return REAL(TRITONBACKEND_ResponseSend)(response, flags, error);
}
