// What each GPU can do. No other host code compares architecture numbers.
#pragma once

#include "plan/plan.h"

// Which of a GPU's instructions the kernels use. Each family also has the kernels of those before it.
typedef enum kernel_family {
  FAMILY_PORTABLE,  // mma.sync, fed by the threads that multiply
  FAMILY_TMA,       // mma.sync, fed by the copy engine; clusters
  FAMILY_HOPPER,    // wgmma
} kernel_family;

typedef struct abilities {
  int architecture;
  kernel_family family;
  int processors;
  int shared_bytes;     // the most that a block may have; a multiprocessor has SHARED_RESERVE more
  int flops_per_clock;  // of a multiprocessor, in dense FP16 with FP32 sums
  bool async_copy, bf16_and_tf32, fp8, dependent_launch;
  bool own_instructions;  // some of which later GPUs lack, so that the compiler must be asked for them
} abilities;

enum { OLDEST_ARCHITECTURE = 75, SHARED_RESERVE = 1024 };

// With the sizes of a common card of that kind. One that is not listed counts as the last before it that is.
abilities usual_abilities(int architecture);
// With the target's own sizes, and no later family than $STOKER_CUDA_FAMILY names.
abilities target_abilities(const target *gpu);

// How many multiprocessors clusters of this size can fill. A cluster keeps within one of the GPU's uneven parts.
static inline int processors_for_clusters(const target *gpu, int size) {
  const int share = gpu->processors * (size <= 2 ? 100 : size <= 4 ? 92 : 85) / 100;
  return share < size ? gpu->processors : share;
}
static inline int shared_memory_limit(const target *gpu) { return gpu->shared_bytes; }
static inline bool uses_tma(const target *gpu) { return target_abilities(gpu).family >= FAMILY_TMA; }
static inline bool uses_hopper_family(const target *gpu) { return target_abilities(gpu).family == FAMILY_HOPPER; }
