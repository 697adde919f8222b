// Over the simulator: two GPUs, contexts that differ, and notes of the last launch and the last event.
// Context number n lies on GPU n % 2, and 100 and 101 are the primary ones.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>

#define SIMULATED(name, ...) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))(__VA_ARGS__)

static _Thread_local intptr_t stack[64], depth;
intptr_t launch_context, recorded_event;

int cuDeviceGetCount(int *count) { return *count = 2, 0; }
int cuDeviceGetName(char *name, int size, int gpu) { return SIMULATED(cuDeviceGetName, name, size, gpu / 2); }
int cuDeviceGetAttribute(int *value, int which, int gpu) {
  return SIMULATED(cuDeviceGetAttribute, value, which, gpu / 2);
}
int cuDevicePrimaryCtxRetain(intptr_t *context, int gpu) { return *context = 100 + gpu, 0; }
int cuCtxGetCurrent(intptr_t *context) { return *context = stack[depth], 0; }
int cuCtxGetDevice(int *gpu) { return *gpu = (int)(stack[depth] % 2), 0; }
int cuCtxPushCurrent_v2(intptr_t context) { return stack[++depth] = context, SIMULATED(cuCtxPushCurrent_v2, context); }
int cuCtxPopCurrent_v2(intptr_t *context) { return depth--, SIMULATED(cuCtxPopCurrent_v2, context); }
int cuEventRecord(intptr_t event, void *stream) {
  return recorded_event = event, SIMULATED(cuEventRecord, event, stream);
}

int cuLaunchKernelEx(const void *config, void *function, void *parameters, void *extra) {
  launch_context = stack[depth];
  return SIMULATED(cuLaunchKernelEx, config, function, parameters, extra);
}
