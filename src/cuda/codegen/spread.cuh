// A kernel's BOUNDS, and the registers that it claims: see spread.h.
#pragma once

#if MOST_REGISTERS && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1204
#define BOUNDS __maxnreg__(MOST_REGISTERS)

// The assembler gives a kernel all that it may have if the kernel has this instruction, which never runs.
INLINE void claim_registers() {
#if CLAIMS_REGISTERS
  if (blockDim.z > 1) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(MOST_REGISTERS));
#endif
  __builtin_assume(threadIdx.x < THREADS);
}
#else
#define BOUNDS __launch_bounds__(THREADS, BLOCKS_PER_SM)
INLINE void claim_registers() {}
#endif
