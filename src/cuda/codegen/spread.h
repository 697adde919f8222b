// Keeping a small kernel's blocks on multiprocessors of their own.
//
// A kernel can start early, and fetch its weights, only if its blocks fit beside those of the kernel before. But then
// two of its own fit too, and the GPU fills whichever multiprocessor is free first: 128 blocks end up on about 70. So a
// block takes just over half of the registers or of the shared memory, and under half of the other. Kernels that follow
// each other should differ in which.
#pragma once

#include "cuda/codegen/routine.h"

typedef enum spread { SPREAD_ANYHOW, SPREAD_BY_REGISTERS, SPREAD_BY_SHARED } spread;

// Layers that widen their rows and layers that narrow them again usually take turns.
static inline spread spread_for(const target *gpu, int64_t depth, int64_t columns) {
  return !uses_hopper_family(gpu) ? SPREAD_ANYHOW : columns > depth ? SPREAD_BY_REGISTERS : SPREAD_BY_SHARED;
}

// The most shared memory that leaves room for a block of either kind.
int64_t half_of_shared(const target *gpu);
// Defines what spread.cuh needs, for blocks of which two fit a multiprocessor or, with
// SPREAD_ANYHOW, BLOCKS_PER_SM. Returns the shared memory to launch them with.
int64_t define_spread(writer *w, spread way, int threads, int64_t shared_bytes);
// For a kernel that need not be spread itself, but is to fit beside one of as many threads that is.
void define_modest_registers(writer *w, int threads);
