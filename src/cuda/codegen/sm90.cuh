// Hopper's barriers, bulk copies, clusters and warpgroup products. Shared memory goes by 32-bit address.
#pragma once

// ---- Barriers ----

INLINE void init_barrier(u32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}
// Arrives, and has the phase also wait for `bytes` to be delivered.
INLINE void expect_bytes(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}
INLINE void arrive(u32 barrier) { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory"); }
// Waits for the end of the phase with this parity.
INLINE void await(u32 barrier, u32 parity) {
  asm volatile(
      "{.reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra AGAIN;}" ::"r"(barrier),
      "r"(parity)
      : "memory");
}
// Lets bulk copies and warpgroup products see this thread's writes to shared memory.
INLINE void publish_shared() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}
// A meeting of `count` warpgroups, under a number below 15.
INLINE void sync_warpgroups(int meeting, int count) {
  asm volatile("bar.sync %0, %1;" ::"r"(meeting + 1), "r"(128 * count) : "memory");
}

// A place in a ring of buffers, and the parity of its barriers' phase.
template <int SIZE> struct Ring {
  int slot = 0, phase = 0;
  INLINE void advance(int steps = 1) {
    slot += steps % SIZE;
    phase ^= (steps / SIZE + (slot >= SIZE)) & 1;
    if (slot >= SIZE) slot -= SIZE;
  }
};

// ---- Clusters ----

INLINE u32 address_in(int block, u32 address) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(block));
  return address;
}
INLINE void arrive_in(int block, u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_in(block, barrier)) : "memory");
}
// Orders nothing but the initialisation of barriers.
INLINE void sync_cluster() {
  asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::
                   : "memory");
}
INLINE void send_to(int block, u32 address, float a, float b, float c, float d, u32 barrier) {
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(
                   address_in(block, address)),
               "f"(a), "f"(b), "f"(c), "f"(d), "r"(address_in(block, barrier))
               : "memory");
}

// ---- Bulk copies to shared memory ----

// The compiler can tell that a whole warp has this one value.
INLINE int warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }
// True in one thread of a warp, all of which asks. Under any other condition the assembler cannot tell that only one
// copies, and wraps each copy in a loop over the threads.
INLINE bool is_elected() {
  u32 elected;
  asm volatile("{.reg .pred p; elect.sync _|p, -1; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected;
}

INLINE void prefetch_map(const TensorMap *map) { asm volatile("prefetch.tensormap [%0];" ::"l"(map)); }
INLINE void prefetch_bytes(const void *from, u32 bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}
INLINE void load_bytes(u32 to, const void *from, u32 bytes, u32 barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
               "l"(from), "r"(bytes), "r"(barrier)
               : "memory");
}
// To the same address, and barrier, in both blocks of a cluster of two.
INLINE void load_bytes_for_pair(u32 to, const void *from, u32 bytes, u32 barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1], %2, [%3], %4;" ::"r"(to),
      "l"(from), "r"(bytes), "r"(barrier), "h"((u16)3)
      : "memory");
}
INLINE void load_box(u32 to, const TensorMap *map, int column, int row, u32 barrier, bool spent) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
      "l"(map), "r"(column), "r"(row), "r"(barrier), "l"(cache_policy(spent))
      : "memory");
}
INLINE void load_box(u32 to, const TensorMap *map, int channel, int x, int y, int image, u32 barrier, bool spent) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(to),
      "l"(map), "r"(channel), "r"(x), "r"(y), "r"(image), "r"(barrier), "l"(cache_policy(spent))
      : "memory");
}
INLINE void load_slab(u32 to, const TensorMap *map, int channel, int x, int y, int z, int image, u32 barrier) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5, %6}], [%7];" ::"r"(to),
      "l"(map), "r"(channel), "r"(x), "r"(y), "r"(z), "r"(image), "r"(barrier)
      : "memory");
}
// The pixels that one tap meets, for consecutive windows from the one at (x, y) on.
INLINE void load_tap(u32 to, const TensorMap *map, int channel, int x, int y, int image, u16 dx, u16 dy, u32 barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(to),
      "l"(map), "r"(channel), "r"(x), "r"(y), "r"(image), "r"(barrier), "h"(dx), "h"(dy)
      : "memory");
}
INLINE void load_tap(u32 to, const TensorMap *map, int channel, int x, int y, int z, int image, u16 dx, u16 dy, u16 dz,
                     u32 barrier) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5, %6}], [%7], {%8, %9, %10};" ::"r"(to),
      "l"(map), "r"(channel), "r"(x), "r"(y), "r"(z), "r"(image), "r"(barrier), "h"(dx), "h"(dy), "h"(dz)
      : "memory");
}

// ---- Warpgroup products ----

// A swizzled operand with rows of BYTES along the depth, in groups of eight that lie `group_stride` apart.
template <int BYTES> INLINE u64 describe_operand(u32 address, u32 group_stride = 8 * BYTES) {
  constexpr u64 SWIZZLE = BYTES == 128 ? 1 : BYTES == 64 ? 2 : 3;
  return (address & 0x3FFFF) >> 4 | 1ull << 16 | (u64)(group_stride >> 4) << 32 | SWIZZLE << 62;
}
// A right operand with its columns innermost, in chunks of 64 that lie `chunk_bytes` apart.
INLINE u64 describe_transposed(u32 address, u32 chunk_bytes) {
  return describe_operand<128>(address) + ((u64)(chunk_bytes / 16 - 1) << 16);
}
// An operand in blocks of eight rows of 16 bytes, which may overlap.
INLINE u64 describe_blocks(u32 address, u32 depth_stride, u32 group_stride) {
  return (address & 0x3FFFF) >> 4 | (u64)(depth_stride >> 4) << 16 | (u64)(group_stride >> 4) << 32;
}
template <int BYTES> INLINE u32 swizzled(u32 offset) { return offset ^ (offset >> 7 & (BYTES / 16 - 1)) << 4; }

INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> INLINE void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}
// Keeps the compiler from reading a register before the products that write it have been awaited.
INLINE void pin(float &x) { asm volatile("" : "+f"(x)::"memory"); }
INLINE void pin(i32 &x) { asm volatile("" : "+r"(x)::"memory"); }
INLINE void pin(u32 &x) { asm volatile("" : "+r"(x)::"memory"); }

// A thread's sums are of columns 2t and 2t + 1 in each of four eights. The four threads of a row trade pairs, so that
// each has eight consecutive ones.
template <class T> INLINE void trade_pairs(T (&x)[8]) {
  UNROLLED (int bit = 1; bit <= 2; bit++)
    UNROLLED (int i = 0; i < 8; i++) {
      if (i & 2 * bit) continue;
      const bool upper = threadIdx.x & bit;
      const T low = x[i], high = x[i + 2 * bit], received = shuffle_xor(upper ? low : high, bit);
      x[i] = upper ? received : low;
      x[i + 2 * bit] = upper ? high : received;
    }
}

// Half of a strip (strip.cuh) of 16 bytes a thread, in two rows, as a left factor. Its depth is then in another order:
// of each 64 bytes, word j of thread t comes at 4 j + t.
template <class Lanes> INLINE void as_left_factor(u32 (&a)[4], const Lanes &upper, const Lanes &lower, int half) {
  UNROLLED (int i = 0; i < 4; i++) pin(a[i] = (i % 2 ? lower : upper).words[2 * half + i / 2]);
}
// The same order, for eight rows in shared memory. Lane 8 j + r gives the address for the words j of row r.
INLINE void store_matrices(u32 address, const u32 (&words)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(words[0]),
               "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

template <int COUNT> INLINE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}
template <int COUNT> INLINE void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT)); }
