// Instruction sets: which there are, and the kernels of each.
#pragma once

#include "base/arena.h"
#include "cpu/kernels/kernels.h"

typedef struct instruction_set {
  const char *name;
#define X(family) const family##_kernels *family;
  KERNEL_FAMILIES(X)
#undef X
  const brgemm_kernels *brgemm;  // or NULL
} instruction_set;

// The fastest that this processor has, or the one that STOKER_CPU_ISA names, as a target's `architecture`.
int isa_choose(void);
// -1 if this build has none of that name.
int isa_find(const char *name);
bool isa_is_available(int set);
// Its kernels may only be run where it is available.
const instruction_set *isa_get(int architecture);

// What the processor calls itself.
const char *isa_processor_name(arena *arena);
