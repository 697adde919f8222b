// The simulated device while it runs a kernel.
#pragma once

#include <string.h>

#include "ptx.h"

typedef struct {
  int sm, multiprocessors;
  int shared_per_block, shared_per_multiprocessor, threads_per_multiprocessor;
} device;
const device *simulated_device(void);

typedef struct {
  const kernel *kernel;
  unsigned grid[3], block[3], cluster[3];
  unsigned dynamic_shared_bytes;
  bool dependent;  // may start while earlier kernels still run
  uint8_t *parameters;
} launch;

// launch.c
void launch_check(const launch *l);
void launch_run(const launch *l);
int blocks_per_multiprocessor(const kernel *k, int threads, int dynamic_shared_bytes);
extern uint64_t instructions_run;  // by warps; the device's clock
extern warp *running_warp;

typedef uint64_t lanes[32];
typedef struct block block;
typedef struct cluster cluster;
typedef struct transfer transfer;
typedef struct small_copy small_copy;
typedef struct matrix_read matrix_read;

typedef struct {
  small_copy *copies;
  transfer *stores;
  int copy_count, store_count;
  int copy_groups, store_groups;  // committed so far
  bool carry;
} thread;

struct warp {
  lanes *registers;
  uint32_t live, active;
  int pc[32];
  const instruction *current;
  int index;
  block *block;
  uint8_t *local;
  thread threads[32];

  bool at_barrier;
  unsigned barrier_generation;
  uint32_t cluster_arrived, cluster_released;
  int register_budget;

  matrix_read *matrix_reads;  // of the wgmma operations in flight
  int matrix_read_count, matrix_groups, matrix_groups_done;
  bool matrix_fenced;
};

typedef struct {
  int arrived, votes, voters;
  int result_votes, result_voters;
  unsigned generation;
} named_barrier;

struct block {
  const launch *launch;
  cluster *cluster;
  int rank, warp_count, live_warps;
  unsigned id[3];
  warp *warps;
  uint8_t *shared;
  uint32_t shared_end;
  uint32_t *shared_written;  // per 16 bytes: `proxy_epoch` at the last ordinary write
  uint32_t proxy_epoch;      // counts proxy fences
  named_barrier barriers[16];
  int free_registers;
  bool awaited_dependencies;
  transfer *loads;  // on their way to this block, oldest first
  int load_count;
};

struct cluster {
  block blocks[16];
  int size;
  bool busy;
};

#define OPERAND(i) (w->registers[in->first[i]])
#define ELEMENT(i, j) (w->registers[in->operands[i].registers[j]])
#define EACH_LANE(l, mask) for (uint32_t rest_ = (mask), l; rest_ && (l = __builtin_ctz(rest_), 1); rest_ &= rest_ - 1)

// Sets operand 0 of the active lanes to `value`, an expression in a, b, c, e (operands 1 to 4) and the lane `l`.
#define COMPUTE(value)                                                                     \
  do {                                                                                     \
    const uint64_t *a_ = OPERAND(1), *b_ = OPERAND(2), *c_ = OPERAND(3), *e_ = OPERAND(4); \
    lanes result_;                                                                         \
    for (int l = 0; l < 32; l++) {                                                         \
      const uint64_t a = a_[l], b = b_[l], c = c_[l], e = e_[l];                           \
      (void)a, (void)b, (void)c, (void)e;                                                  \
      result_[l] = (value);                                                                \
    }                                                                                      \
    set_active(w, OPERAND(0), result_);                                                    \
  } while (0)

static inline void set_active(const warp *w, uint64_t *to, const uint64_t *from) {
  if (w->active == UINT32_MAX)
    memcpy(to, from, sizeof(lanes));
  else
    EACH_LANE(l, w->active) to[l] = from[l];
}

static inline int first_lane(const warp *w) { return __builtin_ctz(w->active); }
// Whether every lane of `members` that has not exited is at this instruction.
static inline bool converged(const warp *w, uint32_t members) { return !(members & w->live & ~w->active); }
static inline uint64_t low_bits(int count) { return count >= 64 ? UINT64_MAX : (1ull << count) - 1; }
static inline uint64_t sign_of(ptx_type t) { return t.kind == SIGNED ? 1ull << (t.bits - 1) : 0; }
static inline uint64_t extend(uint64_t value, ptx_type t) {
  return ((value & low_bits(t.bits)) ^ sign_of(t)) - sign_of(t);
}
static inline bool is_float(ptx_type t) { return t.kind >= HALF; }
static inline int type_bytes(ptx_type t) { return t.bits / 8 << t.packed; }
static inline bool predicate(const warp *w, const instruction *in, int i, int l) {
  return (OPERAND(i)[l] & 1) != in->operands[i].negated;
}
static inline uint64_t address_of(const warp *w, const instruction *in, int i, int l) {
  return OPERAND(i)[l] + in->operands[i].offset;
}

// number.c
static inline float as_float(uint64_t bits) {
  return (union {
           uint32_t u;
           float f;
         }){(uint32_t)bits}
      .f;
}
static inline uint32_t float_bits(float value) {
  return (union {
           float f;
           uint32_t u;
         }){value}
      .u;
}
double widen(uint64_t bits, number_kind kind);
uint64_t narrow(double value, number_kind kind, rounding mode, bool finite);
const float *half_table(void);

// memory.c. Device addresses fault when the host dereferences them; pinned memory has one address for both.
enum { POISON = 0xFF };  // a NaN in every floating-point type
typedef enum { READ, WRITE } access_kind;
typedef struct {
  uint64_t address;
  size_t size;
  uint8_t *host;
  uint32_t *writer;  // per 16 bytes: the last launch to write them
  bool pinned;
} allocation;
uint64_t memory_allocate(size_t size, bool pinned);
void memory_free(uint64_t address);
const allocation *memory_find(uint64_t address);  // or NULL
size_t memory_in_use(void);
void memory_begin_launch(bool dependent);
// These check bounds and give the bytes' place on the host. `by` is NULL for the driver's own copies.
uint8_t *global_bytes(const block *by, uint64_t address, size_t size, access_kind access);
uint8_t *shared_bytes(block *b, uint32_t offset, size_t size);
uint8_t *locate(warp *w, int lane, state_space space, uint64_t address, int size, access_kind access);
// The block that a shared address belongs to; reduces the address to an offset there.
block *shared_owner(block *from, state_space space, uint64_t *address);
// Shared memory as the asynchronous proxy reads it: ordinary writes must have been fenced.
const uint8_t *fenced_shared_bytes(block *b, uint32_t offset, size_t size);
static inline uint32_t swizzle(uint32_t offset, int span) { return offset ^ (offset >> 3 & (span - 1) & ~15); }

// access.c
uint64_t combine(int operation, ptx_type type, uint64_t old, uint64_t value);
#define REDUCTIONS "add min max and or xor inc dec exch cas"

// async.c
void async_thread_exit(warp *w, int lane);
void async_block_exit(block *b);
void async_release(block *b);
// If the instruction waits on an mbarrier, that barrier's state in words; else "".
const char *async_describe_wait(warp *w, const instruction *in, int lane);

// matrix.c. Faults if the instruction reads an accumulator that a wgmma in flight is writing.
void matrix_check_operands(warp *w, const instruction *in);
