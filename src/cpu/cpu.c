// The CPU as a device. Work is done by the time that `launch` returns.
#include "cpu/cpu.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/heap.h"
#include "cpu/choose.h"
#include "cpu/pool.h"
#include "cpu/routine.h"

typedef struct cpu_device {
  device base;
  thread_pool *pool;
} cpu_device;

typedef struct cpu_queue {
  queue base;
  worker *workers;  // one for each of the pool's threads
  char *memory;     // theirs, in one piece
  int64_t register_bytes, memory_bytes;
  uint64_t jobs_run;
  fault fault;
} cpu_queue;

struct recording {
  const job *jobs;
  int count;
};

target cpu_target(int threads) {
  return (target){.backend = &cpu_backend,
                  .name = "cpu",
                  .architecture = isa_choose(),
                  .processors = threads ? threads : os_processor_count()};
}

static stoker_precision resolve_precision(const target *target, stoker_precision allowed) {
  return allowed == STOKER_PRECISION_BF16 && isa_get(target->architecture)->brgemm ? allowed : STOKER_PRECISION_FP32;
}

static device *open_device(arena *arena, int index, int threads) {
  cpu_device *fresh = NEW(arena, cpu_device);
  device *base = &fresh->base;
  *base = (device){.backend = &cpu_backend, .target = cpu_target(threads), .index = index, .name = "cpu"};
  snprintf(base->description, sizeof base->description, "%s (%s, %d thread%s)", isa_processor_name(arena),
           isa_get(base->target.architecture)->name, base->target.processors, base->target.processors > 1 ? "s" : "");
  fresh->pool = pool_create(arena, base->target.processors);
  return base;
}

static void free_worker_memory(void *resource) { heap_free(((cpu_queue *)resource)->memory); }

static queue *open_queue(arena *arena, device *on) {
  cpu_queue *fresh = NEW(arena, cpu_queue);
  const size_t bytes = (size_t)on->target.processors * sizeof(worker);
  fresh->base.device = on;
  fresh->workers = memset(arena_bytes(arena, bytes), 0, bytes);
  arena_defer(arena, free_worker_memory, fresh);
  return &fresh->base;
}

static void enter(queue *on, void *const *stream) { (void)on, (void)stream; }
static void leave(queue *on) { (void)on; }

static void *allocate(device *on, size_t bytes) {
  (void)on;
  void *memory = heap_allocate(bytes);
  if (!memory) fail_out_of_memory();
  return memory;
}

static void free_memory(device *on, void *memory) {
  (void)on;
  heap_free(memory);
}

static void copy(queue *on, void *to, const void *from, size_t bytes, copy_direction direction) {
  (void)on, (void)direction;
  if (bytes) memmove(to, from, bytes);
}

// ---- Recording ----

static void equip_workers(cpu_queue *on, int64_t register_bytes, int64_t memory_bytes) {
  if (on->memory && register_bytes <= on->register_bytes && memory_bytes <= on->memory_bytes) return;
  register_bytes = MAX(register_bytes, on->register_bytes);
  memory_bytes = MAX(memory_bytes, on->memory_bytes);
  const int threads = on->base.device->target.processors;
  const int64_t share = size_add(register_bytes, memory_bytes);
  char *memory = allocate(on->base.device, (size_t)size_mul(share, threads));
  heap_free(on->memory);
  on->memory = memory, on->register_bytes = register_bytes, on->memory_bytes = memory_bytes;
  for (int i = 0; i < threads; i++, memory += share)
    on->workers[i] = (worker){.registers = memory, .memory = memory + register_bytes, .fault = &on->fault};
}

static recording *record(queue *on, arena *arena, const batch *work, const binding *bound) {
  static routine_recorder *const recorders[] = {
#define X(id, name) record_##name,
      ROUTINES(X)
#undef X
  };
  recorder state = {.arena = arena, .symbols = bound->symbols, .threads = on->device->target.processors};
  for (int k = 0; k < work->count; k++) {
    const kernel *current = work->kernels[k];
    stage *const *stages = work->segment->stages.items + current->first_stage;
    ASSERT(current->routine >= 0 && current->routine < COUNT_OF(recorders));
    state.isa = isa_get(current->settings[SETTING_ARCHITECTURE]);
    if (current->stage_count > 1 || stages[0]->op == OP_SCATTER || count_along(&state, &stages[0]->epilogue.space, ~0u))
      recorders[current->routine](&state, current, stages);
  }
  equip_workers((cpu_queue *)on, state.register_bytes, state.memory_bytes);
  return arena_copy(arena, &(recording){state.jobs.items, state.jobs.count}, sizeof(recording));
}

// ---- Running ----

typedef struct turn {
  const job *job, *upcoming;
  worker *workers;
  void *const *addresses;
  uint64_t serial;
} turn;

static void run_item(void *context, int thread, int64_t item) {
  const turn *current = context;
  worker *self = &current->workers[thread];
  if (self->serial != current->serial) {
    self->serial = current->serial, self->addresses = current->addresses, self->held = -1;
    self->upcoming = current->upcoming;
  }
  current->job->run(current->job->state, self, item);
}

static const job *find_upcoming(const recording *recorded, int after) {
  enum { FARTHEST = 3 };
  for (int i = after + 1; i < MIN(recorded->count, after + 1 + FARTHEST); i++)
    if (recorded->jobs[i].shared && recorded->jobs[i].first_weights) return &recorded->jobs[i];
  return NULL;
}

static void launch(queue *on, recording *recorded, const binding *bound) {
  cpu_queue *own = (cpu_queue *)on;
  for (int i = 0; i < recorded->count; i++) {
    const job *next = &recorded->jobs[i];
    turn current = {next, find_upcoming(recorded, i), own->workers, bound->addresses, ++own->jobs_run};
    if (next->shared)
      pool_run(((cpu_device *)on->device)->pool, next->items, run_item, &current);
    else
      for (int64_t item = 0; item < next->items; item++) run_item(&current, 0, item);
  }
}

static void wait(queue *on) {
  fault *found = &((cpu_queue *)on)->fault;
  if (atomic_load(&found->raised) && atomic_exchange(&found->raised, false))
    fail(STOKER_INVALID_ARGUMENT, "Check the inputs that hold indices, such as token ids.",
         "index %" PRId64 " is out of range for an axis of size %" PRId64, found->index, found->limit);
}

static double time_launch(queue *on, recording *recorded, const binding *bound, int repeats) {
  const double start = os_seconds();
  for (int i = 0; i < repeats; i++) launch(on, recorded, bound);
  return (os_seconds() - start) / repeats;
}

const backend cpu_backend = {
    .resolve_precision = resolve_precision,
    .wish = cpu_wish,
    .skipped_passes = "upsampling, permutations, shortcuts",
    .has_byte_product = cpu_has_byte_product,
    .widest_recurrence = cpu_widest_recurrence,
    .propose = cpu_propose,
    .realise = cpu_realise,
    .open = open_device,
    .open_queue = open_queue,
    .enter = enter,
    .leave = leave,
    .allocate = allocate,
    .free = free_memory,
    .copy = copy,
    .record = record,
    .launch = launch,
    .wait = wait,
    .time = time_launch,
};
