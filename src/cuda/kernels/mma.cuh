// Warp-level tensor-core instructions, for every GPU from sm_75 on.
#pragma once

// d += a b, for a 16 x 8 tile of d and 32 bytes of depth: 16 halves, or 8 floats taken as TF32.
template <class T> INLINE void mma(float (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#define MMA(shape_and_types)                                                                                 \
  asm("mma.sync.aligned." shape_and_types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                                       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
#if __CUDA_ARCH__ >= 800
  if constexpr (same<T, F16>) MMA("m16n8k16.row.col.f32.f16.f16.f32");
  if constexpr (same<T, BF16>) MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
  if constexpr (same<T, float>) MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
#else
  UNROLLED (int half = 0; half < 2; half++)
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half ? b1 : b0));
#endif
#undef MMA
}

// Tensor cores ignore a float's low 13 bits; this rounds it first.
INLINE u32 round_to_tf32(u32 bits) { return bits + 0x1000; }

// Four 8 x 16-byte matrices from shared memory. Lane 8 m + r gives the address of row r of matrix m.
template <bool TRANSPOSED = false> INLINE void load_matrices(u32 (&to)[4], u32 address) {
  if constexpr (TRANSPOSED)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address)
                 : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address)
                 : "memory");
}

// Starts to copy 16 bytes to shared memory; zeros unless `valid`.
INLINE void copy_async(void *to, const void *from, bool valid = true) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(valid ? 16 : 0)
               : "memory");
#else
  *(uint4 *)to = valid ? *(const uint4 *)from : uint4{};
#endif
}

INLINE void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits until at most PENDING of this thread's committed groups are unfinished.
template <int PENDING> INLINE void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}
