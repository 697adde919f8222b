// Inclusive scan: a block for each row, which it takes in pieces of RUN elements a thread.
#include "combine.cuh"

KERNEL(THREADS) {
  begin_kernel();
  typedef X::Value T;
  __shared__ T partial[THREADS];
  T carry = IDENTITY;
  for (Index piece = 0; piece < LENGTH; piece += THREADS * RUN) {
    const Index first = piece + threadIdx.x * RUN;
    T own[RUN], running = IDENTITY;
    UNROLLED (int i = 0; i < RUN; i++)
      own[i] = running = first + i < LENGTH ? combine<COMBINER>(running, X::run(p, blockIdx.x, first + i)[0]) : running;

    partial[threadIdx.x] = running;
    __syncthreads();
    for (int reach = 1; reach < THREADS; reach *= 2) {
      if (threadIdx.x >= reach) running = combine<COMBINER>(partial[threadIdx.x - reach], running);
      __syncthreads();
      partial[threadIdx.x] = running;
      __syncthreads();
    }
    const T before = threadIdx.x ? combine<COMBINER>(carry, partial[threadIdx.x - 1]) : carry;
    carry = combine<COMBINER>(carry, partial[THREADS - 1]);
    __syncthreads();

    UNROLLED (int i = 0; i < RUN; i++)
      if (first + i < LENGTH) Epilogue::run(p, blockIdx.x, first + i, {combine<COMBINER>(before, own[i])});
  }
}
