// Launches of the kernel that runs recipes, and the memory that they borrow.
#pragma once

#include "cuda/recipes/recipe_job.cuh"
#include "cuda/runtime/runtime.h"

// Elements, on either side of the bus.
typedef struct located {
  strided view;
  bool on_host;
} located;

// Device memory for what only passes, taken from its start. Work is in stream order, so it can be reused at once.
typedef struct workshop {
  queue *queue;
  const loaded_image *code;
  char *next, *end;
  bool is_full;  // something did not fit. Nothing is launched from then on, and the host must take over.
} workshop;

char *workshop_take(workshop *shop, int64_t bytes);
// On the device, to stay there.
strided workshop_bring(workshop *shop, located x);

// Whether the kernel can compute with a type, and whether it can make one of another.
bool jobs_compute_with(stoker_type type);
bool jobs_convert(stoker_type from, stoker_type to);

// Operands have the sizes of `to`. The first may be of any size, since it crosses the bus in parts if it must.
void launch_map(workshop *shop, job_task task, const strided *to, const located *operands, int count);
void launch_matmul(workshop *shop, const strided *to, const located *operands);
// `to` is aligned to 256 bytes, and may be written up to the next multiple.
void launch_arrangement(workshop *shop, const arrangement *layout, const tensor *to, located from);
// One of the packers that compute. `job` has its task, threads, sizes and settings.
void launch_packer(workshop *shop, recipe_job job, void *to, const strided *operands, int count);
