#include "format/targets.h"

#include "cpu/cpu.h"
#include "cuda/cuda.h"

bool parse_target(const char *name, int threads, target *out) {
  if (strcmp(name, "cpu")) return cuda_parse_target(name, out);
  *out = cpu_target(threads);
  return true;
}
