// Warp-level tensor-core instructions, for every GPU from sm_75 on.
#pragma once

// Hopper has it in name only, and compilers before 12.4 not at all.
#define HAS_FP8_MMA (__CUDA_ARCH__ != 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1204)

// Four E4M3s as four F16s.
INLINE uint2 as_halves(u32 bytes) {
  uint2 pairs;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pairs.x) : "h"((u16)bytes));
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pairs.y) : "h"((u16)(bytes >> 16)));
  return pairs;
}

// d += a b, for a 16 x 8 tile of d and 32 bytes of depth: 32 E4M3s, 16 halves, or 8 floats taken as TF32.
template <class T> INLINE void mma(float (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#define MMA(shape_and_types)                                                                                 \
  asm("mma.sync.aligned." shape_and_types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                                       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
#if __CUDA_ARCH__ >= 800
#if HAS_FP8_MMA
  if constexpr (sizeof(T) == 1) MMA("m16n8k32.row.col.f32.e4m3.e4m3.f32");
#else
  // Both factors take the depth in the same order, so any order will do.
  if constexpr (sizeof(T) == 1)
    UNROLLED (int half = 0; half < 2; half++) {
      const uint2 upper = as_halves(a[2 * half]), lower = as_halves(a[2 * half + 1]), b = as_halves(half ? b1 : b0);
      mma<F16>(d, {upper.x, lower.x, upper.y, lower.y}, b.x, b.y);
    }
#endif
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

// The same for 16 integers of depth: `a` holds T, which is i8 or u8, and `b` holds i8.
template <class T> INLINE void mma(i32 (&d)[4], const u32 (&a)[2], u32 b) {
#if __CUDA_ARCH__ >= 800
#define MMA(type)                                                                                                 \
  asm("mma.sync.aligned.m16n8k16.row.col.s32." type ".s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};" \
      : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])                                                            \
      : "r"(a[0]), "r"(a[1]), "r"(b))
#else
#define MMA(type)                                                                            \
  UNROLLED (int i = 0; i < 2; i++)                                                           \
  asm("mma.sync.aligned.m8n8k16.row.col.s32." type ".s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};" \
      : "+r"(d[2 * i]), "+r"(d[2 * i + 1])                                                   \
      : "r"(a[i]), "r"(b))
#endif
  if constexpr (same<T, i8>) MMA("s8");
  if constexpr (same<T, u8>) MMA("u8");
#undef MMA
}

// And for 32.
template <class T> INLINE void mma(i32 (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#if __CUDA_ARCH__ >= 800
#define MMA(type)                                                               \
  asm("mma.sync.aligned.m16n8k32.row.col.s32." type                             \
      ".s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])                          \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (same<T, i8>) MMA("s8");
  if constexpr (same<T, u8>) MMA("u8");
#undef MMA
#else
  mma<T>(d, {a[0], a[1]}, b0);
  mma<T>(d, {a[2], a[3]}, b1);
#endif
}

// A left factor, from 8 bytes of each of a thread's two rows. Left to itself, the assembler interleaves them again for
// every product, so they pass through the addition of a zero that it does not know.
INLINE void interleave_rows(u32 (&a)[4], uint2 upper, uint2 lower) {
  a[0] = upper.x + blockIdx.z, a[1] = lower.x + blockIdx.z, a[2] = upper.y + blockIdx.z, a[3] = lower.y + blockIdx.z;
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

// Two of them, for which only the first 16 lanes' addresses count.
INLINE void load_matrices(u32 (&to)[2], u32 address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
               : "=r"(to[0]), "=r"(to[1])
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

// Has the whole block copy COUNT of those.
template <int COUNT> INLINE void copy_together(void *to, const void *from) {
  UNROLLED (int first = 0; first < COUNT; first += THREADS)
    if (first + threadIdx.x < COUNT)
      copy_async((uint4 *)to + threadIdx.x + first, (const uint4 *)from + threadIdx.x + first);
}

// Copies the first `bytes` of 16, and fills the rest with zeros.
template <bool REREAD> INLINE void copy_chunk(u32 to, const void *from, int bytes) {
  if constexpr (REREAD)
    asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
  else
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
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
