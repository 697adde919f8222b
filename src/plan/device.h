// The interface between the compiler and a back end. Calls fail as error.h describes, except those that free.
#pragma once

#include "passes/passes.h"
#include "plan/plan.h"

// A processor that is open. Threads share it. Back ends extend these two structs.
typedef struct device {
  const backend *backend;
  target target;
  stoker_memory memory;
  int index;
  char name[16];                  // "cpu" or "cuda:0"
  char description[128];          // the hardware's name, which keys the timing cache
  double peak_flops, peak_bytes;  // per second, for floors in profiles; 0 if not known
  stoker_allocator allocator;     // the user's, or all zeros
  struct device *helper;          // of a CPU that stands in for a GPU: that GPU, for the plugins that run nowhere else
} device;

// An ordered line of work on a device. It belongs to one context.
typedef struct queue {
  device *device;
  bool capturing;     // the user is recording the stream into a graph: nothing may be allocated or awaited
  void *stream;       // on a GPU, while the queue is entered: the stream that plugins launch on
  bool has_new_work;  // set by whoever may leave work running: the queue's later work follows it, on whichever stream
  // NULL where nothing is narrowed. Else the device writes here, as it runs, a stage in which a finite value did not
  // fit FP16. Only the queue's owner clears it.
  const stage *volatile *overflowed;

  stoker_allocator allocator;  // the user's for this context, or all zeros
  char *lent_memory;           // the user's, for workspaces that fit in it; or NULL
  size_t lent_bytes;
} queue;

// A stage that needs a kernel.
typedef struct site {
  plan *plan;
  const segment *segment;
  int stage;
  const int64_t *symbols;  // the sizes to be good at
  int effort;              // 0 to 3: how many proposals are worth timing
} site;

// Sizes and addresses for a launch.
typedef struct binding {
  const int64_t *symbols;
  void *const *addresses;  // by buffer
  void *const *images;     // by image: what `load` returned
} binding;

// Consecutive kernels of one segment.
typedef struct batch {
  const segment *segment;
  kernel *const *kernels;
  int count;
} batch;

// A batch made ready for one setting of the symbols, so that to run it again is only to launch it.
typedef struct recording recording;
// Launches, ours and others', as one that can be repeated.
typedef struct captured_work captured_work;

// What a back end keeps of one loop, from run to run.
typedef struct loop_graphs loop_graphs;

typedef enum copy_direction { COPY_TO_DEVICE, COPY_TO_HOST, COPY_ON_DEVICE } copy_direction;

// A copy on the device between two layouts of one shape. Strides count elements, and both sides are aligned to one.
typedef struct rearrangement {
  void *to;
  const void *from;
  int64_t element_bytes;
  int rank;
  const int64_t *sizes, *to_strides, *from_strides;
} rearrangement;

enum { WEIGHT_ALIGNMENT = 256 };

// Constants to be made. Their places lie in order in one allocation that nothing uses yet, at multiples of
// WEIGHT_ALIGNMENT.
typedef struct constant_order {
  const buffer *const *buffers;
  char *const *places;
  int count;
  const recipe_context *weights;
  void *code;           // the plan's recipe_code, loaded; or NULL
  int64_t spare_bytes;  // how much more of the device's memory the work may take
} constant_order;

struct backend {
  // ---- Compiling ----

  // The precision that will be used, given the user's permission.
  stoker_precision (*resolve_precision)(const target *target, stoker_precision allowed);
  operand_wish (*wish)(const void *target, const node *skeleton, int operand);
  bool (*has_byte_product)(const void *target, const node *layer, stoker_type activations, stoker_type weights);
  // The largest hidden size for which it takes OP_RECURRENT. NULL for none.
  int64_t (*widest_recurrence)(const target *target, stoker_precision precision);
  // Whether it is fast at OP_SCALED_MATMUL. NULL for never.
  bool (*has_scaled_matmul)(const target *target);
  // Whether it takes OP_GROUPED_MATMUL. NULL for never.
  bool (*has_grouped_matmul)(const target *target, stoker_precision precision);
  int row_alignment;
  const char *skipped_passes;  // that would make it slower, with commas between; or NULL
  // Appends the kernels that can start at this stage, the best guess first. The last is the general kernel: this
  // stage alone, with no scratch. It must be cheap, since most proposals are never realised.
  void (*propose)(const site *site, kernel_list *proposals);
  // Compiles kernels, all at once, and gives them their buffers. Each one's `scratch` is already set.
  void (*realise)(plan *plan, const batch *batches, int count, const reporter *reporter);
  // A hash of the code that a proposal would compile. It leaves no trace but new dimensions. May be NULL.
  uint64_t (*hash_code)(arena *scratch, const plan *plan, const segment *part, const kernel *proposal);

  // ---- Running ----

  // The device and the queue last as long as the arena.
  device *(*open)(arena *arena, int index, int threads);
  queue *(*open_queue)(arena *arena, device *on);

  // Every call below comes between these two, on one thread. With `stream` NULL, the queue uses one of its own.
  void (*enter)(queue *on, void *const *stream);
  void (*leave)(queue *on);

  // `free` also works outside enter and leave, and waits for work that uses the memory.
  void *(*allocate)(device *on, size_t bytes);
  void (*free)(device *on, void *memory);
  // Waits for all of the device's work. It works outside them too, never fails, and is NULL on the host.
  void (*finish)(device *on);
  // Makes machine code runnable, for as long as the arena lives.
  void *(*load)(device *on, arena *arena, const image *code);
  // Runs recipes, and waits. Returns how many bytes of long results it left to the host. NULL where the device is that.
  int64_t (*make_constants)(queue *on, const constant_order *order);

  // In queue order. Host memory may be reused as soon as the call returns, so COPY_TO_HOST waits.
  void (*copy)(queue *on, void *to, const void *from, size_t bytes, copy_direction direction);
  // Only where the device has memory of its own.
  void (*rearrange)(queue *on, const rearrangement *copy);
  // Slots may have moved by the time of a launch; all else in the binding stays as it was recorded.
  recording *(*record)(queue *on, arena *arena, const batch *work, const binding *bound);
  void (*launch)(queue *on, recording *recorded, const binding *bound);
  // Both may be NULL. Between them come only launches and copies on the device, which the back end may hold back, to
  // start many at once. `*kept` begins as NULL. After a failure, `leave` ends the loop.
  void (*begin_loop)(queue *on, arena *arena, loop_graphs **kept);
  void (*end_loop)(queue *on);
  // Also fails for an index that was out of range since the last wait. The queue stays usable.
  void (*wait)(queue *on);
  // These two only where the device has streams. The first holds later work back until what is now on `stream` is done.
  void (*follow)(queue *on, void *stream);
  // See stoker_context_mark.
  void (*mark)(queue *on, uint64_t *made, uint64_t *reached);
  // Likewise only with streams. Takes down what `issue(user)` queues, and runs none of it.
  captured_work *(*capture)(queue *on, arena *arena, void (*issue)(void *), void *user);
  void (*replay)(queue *on, const captured_work *work);
  // Seconds for one launch, when `repeats` of them run back to back.
  double (*time)(queue *on, recording *recorded, const binding *bound, int repeats);
};

// A queue on a stream of its own, entered until the arena goes.
queue *enter_new_queue(arena *arena, device *on);

// For `propose`: appends a kernel for the site's stage alone.
kernel *propose_kernel(const site *site, kernel_list *proposals, int routine, const char *name);
static inline const stage *site_stage(const site *site) { return site->segment->stages.items[site->stage]; }
