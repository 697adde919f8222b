// Stands in front of the CUDA driver that it is linked with, and notes what makes the host wait for the device.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

size_t waits, copies, largest_copy;

int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes, void *stream) {
  copies++;
  if (bytes > largest_copy) largest_copy = bytes;
  return REAL(cuMemcpyDtoHAsync_v2)(to, from, bytes, stream);
}

int cuStreamSynchronize(void *stream) {
  waits++;
  return REAL(cuStreamSynchronize)(stream);
}
