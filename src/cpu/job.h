// Jobs: what kernels become once their sizes are known. To launch a recording is to run its jobs, one after another.
//
// A job is a number of items that any threads may do in any order, so an item's results depend on nothing but the
// item. Items neither fail nor allocate: the memory that each thread needs is reserved while recording.
#pragma once

#include <stdatomic.h>

#include "base/size.h"
#include "cpu/lane.h"
#include "plan/device.h"

// The first index that was found out of range.
typedef struct fault {
  atomic_bool raised;
  int64_t index, limit;
} fault;

// One thread's share of a queue.
typedef struct worker {
  _Alignas(64) void *const *addresses;  // by buffer
  char *registers;                      // for formulas
  char *memory;                         // for the job: see reserve
  int64_t held;     // -1 when a job starts. Its items may note here what they have left in `memory` for the next.
  uint64_t serial;  // of the job that it last worked on
  fault *fault;
  const struct job *upcoming;  // the next long job that announces its weights, or NULL
} worker;

typedef void item_runner(const void *state, worker *self, int64_t item);
// The weights that an item reads first.
typedef span weights_finder(const void *state, const worker *self, int64_t item);

typedef struct job {
  item_runner *run;
  weights_finder *first_weights;  // or NULL
  const void *state;
  int64_t items;
  bool shared;  // it is long enough to be worth other threads' time
} job;

typedef struct recorder {
  arena *arena;
  const instruction_set *isa;
  const int64_t *symbols;
  int threads;
  VEC(job) jobs;
  int64_t reserved;                      // by the job being recorded
  int64_t register_bytes, memory_bytes;  // the most that any job needs of each worker
} recorder;

static inline int64_t size_of(const recorder *in, dim size) { return dim_evaluate(size, in->symbols); }
// The product of the sizes of some axes.
int64_t count_along(const recorder *in, const shape *space, axis_set axes);

// Sets aside `count` elements of each worker's memory for the next job, and returns their offset in bytes.
int64_t reserve(recorder *in, int64_t count, int64_t element_size);
// `cycles` is a rough cost of the whole job on one thread.
void add_job(recorder *in, item_runner *run, const void *state, int64_t items, double cycles);
// For the job that was just added, so that the one before it can prefetch them.
void announce_weights(recorder *in, weights_finder *find);

// Whether the item after this one starts out as another thread's: see pool.h.
static inline bool ends_a_share(int64_t item, int64_t items, int threads) {
  return item * threads / items != (item + 1) * threads / items;
}
// What the thread of such an item will read first in the upcoming job. It may be empty.
span upcoming_weights(const worker *self, int64_t item, int64_t items, int threads);

// Some consecutive indices.
typedef struct range {
  int64_t first, count;
} range;

// `total` indices, cut into nearly equal `parts` at multiples of `grain`.
typedef struct partition {
  int64_t total, grain, parts;
} partition;

// The fewest parts that have at most `longest` indices each, or else one grain. There is always one part.
partition partition_by_length(int64_t total, int64_t grain, int64_t longest);
// Cuts it finer, as far as it can, until it and `other_parts` make a number of items that the threads share well.
partition partition_for_threads(const recorder *in, partition subject, int64_t other_parts, int items_per_thread);

static inline int64_t longest_part(const partition *partition) {
  return MIN(ceil_div(ceil_div(partition->total, partition->grain), partition->parts) * partition->grain,
             partition->total);
}

static inline range part_of(const partition *partition, int64_t part) {
  // These two are common, and need no division.
  if (partition->parts == 1) return (range){0, partition->total};
  if (partition->parts == partition->total) return (range){part, 1};
  const int64_t grains = ceil_div(partition->total, partition->grain),
                first = grains * part / partition->parts * partition->grain;
  return (range){first, MIN(grains * (part + 1) / partition->parts * partition->grain, partition->total) - first};
}

// Makes an index count from the start. If it is out of range, notes the fault and returns false.
static inline bool resolve_index(const worker *self, int64_t *index, int64_t limit) {
  if (__builtin_expect(*index >= -limit && *index < limit, 1)) {
    *index += *index < 0 ? limit : 0;
    return true;
  }
  if (!atomic_exchange(&self->fault->raised, true)) self->fault->index = *index, self->fault->limit = limit;
  return false;
}
