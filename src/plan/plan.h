// A plan: a program, and the kernels that run its stages on one target.
#pragma once

#include "base/os.h"
#include "stage/program.h"

typedef struct backend backend;

// What a plan is compiled for. It needs no hardware.
typedef struct target {
  const backend *backend;
  char name[24];       // "cpu" or "sm_90"
  int architecture;    // 90 for sm_90; for the CPU, the instruction set
  int processors;      // multiprocessors, or threads
  int shared_bytes;    // on a GPU, while compiling: the most shared memory that a block may have
  int driver_version;  // the newest CUDA version whose code will load, as 1000 * major + 10 * minor; 0 if not known
} target;

// Machine code. Kernels that come out the same share it.
typedef struct image {
  int id;  // its index in the plan
  span bytes;
  size_t offset;  // in a saved plan, which has no `bytes.data`: where they lie once its code is expanded
} image;

enum { KERNEL_SETTINGS = 16 };

// One way to run a stage, or several consecutive ones at once. To all but its back end, it is plain data.
typedef struct kernel {
  int first_stage, stage_count;  // within the segment
  int routine;                   // which of the back end's implementations
  int settings[KERNEL_SETTINGS];
  bool unrivalled;    // made-up data or sizes would misjudge it, so later proposals count only if it is ruled out
  bool reuses_code;   // all its launches are those of earlier proposals, so trying it takes no compiling
  const char *name;   // for people, such as "wgmma 128x256"
  dim scratch_bytes;  // or NULL

  // Filled in when it is realised:
  VEC(buffer *) buffers;  // all that it touches. Nothing else is kept alive for it, saved, or sent to the device.
  buffer *scratch;        // one of them, if it asked for any
  VEC(dim) dims;          // whatever the back end wants evaluated for a launch
  VEC(image *) images;
  // The work of the busiest multiprocessor, in units of the kernel's own. May be NULL.
  dim load;
  bool realised;

  int64_t picoseconds;  // alone, at its schedule's sizes; 0 if it was not timed
} kernel;
typedef VEC(kernel *) kernel_list;

// The kernels of each segment, as tuned for one setting of the symbols. Any schedule is right for any sizes.
typedef struct schedule {
  int64_t *symbols;
  kernel_list *segments;
  int64_t *work;  // by segment: see segment_work
} schedule;

typedef struct plan {
  arena *arena;
  target target;
  stoker_precision precision;
  int driver_needed;  // as target.driver_version; 0 for none
  bool is_trial;      // of candidates: one that does not compile gets an empty image, and fails nothing
  program *program;
  VEC(schedule) schedules;
  VEC(image *) images;
  image *recipe_code;    // one of those, with which the device runs recipes; or NULL
  span compressed_code;  // in a saved plan: all the images

  table shared;  // while building: what back ends made once for many kernels, under keys of their own
} plan;

// A plan with no kernels that shares the stages and the dimensions, and whose new buffers stay its own.
plan *plan_trial_copy(arena *arena, const plan *original);

// With no bytes yet.
image *plan_add_image(plan *plan);
// Adds a buffer to kernel.buffers unless it is there, and returns its index.
int kernel_use(plan *plan, kernel *user, buffer *used);
// A static view of a constant as plain numbers, with no data. An axis along which it only repeats may have size 1.
strided constant_layout(const view *constant);
// A constant of `count` elements that a packer makes of such views when the plan is loaded. All who ask for the same
// share it.
buffer *plan_pack_all(plan *plan, const view *sources, int source_count, packing how, stoker_type type, int64_t count);
static inline buffer *plan_pack(plan *plan, const view *source, packing how, stoker_type type, int64_t count) {
  return plan_pack_all(plan, source, 1, how, type, count);
}

// Fails unless the segment can run at these sizes.
void segment_check_sizes(const segment *part, const int64_t *symbols);
