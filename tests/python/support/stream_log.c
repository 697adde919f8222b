// Stands in front of the simulated driver, notes in which order streams are made to go, and can hold events back.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

char calls[1 << 16];
int is_busy;  // no event has been reached

static void note(const char *call, const void *stream) {
  snprintf(calls + strlen(calls), sizeof calls - strlen(calls), "%s:%zx ", call, (size_t)(uintptr_t)stream);
}

int cuEventRecord(void *event, void *stream) { return note("record", stream), REAL(cuEventRecord)(event, stream); }
int cuEventQuery(void *event) { return (void)event, is_busy ? 600 : 0; }
int cuStreamWaitEvent(void *stream, void *event, unsigned flags) {
  return (void)event, (void)flags, note("hold", stream), 0;
}
int cuStreamSynchronize(void *stream) { return note("wait", stream), 0; }
int cuCtxSynchronize(void) { return note("drain", NULL), 0; }

int graphs_launched, kernels_launched;  // the second, outside a graph

int cuGraphLaunch(void *graph, void *stream) { return graphs_launched++, REAL(cuGraphLaunch)(graph, stream); }
int cuLaunchKernelEx(const void *config, void *function, void **parameters, void **extra) {
  return kernels_launched++, REAL(cuLaunchKernelEx)(config, function, parameters, extra);
}
