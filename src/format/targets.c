#include "format/targets.h"

#include "cpu/targets.h"
#include "cuda/cuda.h"

bool parse_target(const char *name, int threads, target *out) {
  return cpu_parse_target(name, threads, out) || cuda_parse_target(name, out);
}
