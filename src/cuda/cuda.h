// The CUDA back end. Nothing here touches the driver until it is called.
#pragma once

#include "plan/device.h"

extern const backend cuda_backend;

// Reads a name such as "sm_90". False unless it is an architecture from sm_75 on.
bool cuda_parse_target(const char *name, target *out);
// At least one, or an error that says why there is none.
stoker_error *cuda_count_devices(int *count);
// Whether the plan's machine code runs on this GPU and driver.
bool cuda_plan_fits(const plan *compiled, const device *on);

typedef struct cuda_gpu {
  const char *name;
  int architecture, multiprocessors;
  int64_t memory_bytes;
  bool supported;
} cuda_gpu;

// Versions are 1000 * major + 10 * minor. A problem and its remedy are NULL where there is none.
typedef struct cuda_diagnosis {
  int driver_version;  // 0 if there is no driver
  const char *driver_problem, *driver_remedy;
  VEC(cuda_gpu) gpus;
  int nvrtc_version;  // 0 if there is none that the driver accepts
  const char *nvrtc_path, *nvrtc_problem, *nvrtc_remedy;
} cuda_diagnosis;

void cuda_diagnose(arena *arena, cuda_diagnosis *out);
