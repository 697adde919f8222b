// A context: what the user has bound, and an executor for each plan that has been run lately.
#pragma once

#include "base/boundary.h"
#include "context/overflow.h"
#include "context/transfer.h"
#include "engine/engine.h"
#include "plan/executor.h"

// The user's tensor. A plan sees it through `storage` where it can take it as it is.
typedef struct bound_tensor {
  placed place;
  bool direct;
  bool has_room;  // in this run: it is not dense, but the plan takes its strides
  storage storage;
} bound_tensor;

// Whether a plan on that device could read the memory, whatever its strides.
bool is_within_reach(const placed *tensor, const device *on);
static inline bool is_taken_as_it_is(const bound_tensor *tensor) { return tensor->direct || tensor->has_room; }

typedef struct input_binding {
  bool is_set;
  bound_tensor tensor;
  VEC(bound_tensor) items;  // of a sequence
  span contents;            // a dense copy on the host, if this run has needed one
} input_binding;

typedef struct output_binding {
  bool is_set;
  bound_tensor tensor;
  storage lent;  // by stoker_context_lend_output
  bool may_use_lent;
  cell result;    // of the last run
  placed landed;  // where that is, if it is a tensor
  int64_t predicted[MAX_RANK];
} output_binding;

// One variant, as this context runs it.
typedef struct lane {
  arena *arena;
  variant *variant;
  storage_pool pool;
  executor *executor;
  axis_set *found_by_running;  // by output: the dimensions that depend on data
  cell held[2];                // a value and an item of it, on their way in or out
  bool captured;               // a graph of the user's may refer to its memory
} lane;

enum { LANES_KEPT = 4 };
enum { HELD_BY_NOBODY, HELD_BY_CALL, HELD_BY_POLL };

struct stoker_context {
  atomic_int references;
  atomic_int holder;
  atomic_bool cancelled;
  arena *arena;
  stoker_engine *engine;
  queue *queue;
  void *stream;
  bool on_users_stream;  // the last run was
  VEC(void *) streams_to_follow;
  bool has_queued;  // a run that nothing has waited for

  bool watches_overflow;    // the last run's results were for the user, and no experiment
  bool has_changed_inputs;  // the last run wrote over an input, so it cannot be repeated
  overflow *overflow;       // that no call has reported yet, or NULL

  input_binding *inputs;
  sizes *input_shapes;
  output_binding *outputs;
  bool shapes_checked;  // no binding has changed its shape since the last run
  bool has_results;
  arena *copies;  // of input_binding.contents

  lane *lanes[LANES_KEPT];  // the most recently used first
  const lane *lane_with_results;
};

// The body of a public function on a context.
#define RETURN_CAUGHT_ALONE(context, call)                                           \
  do {                                                                               \
    if (!hold_for_call(&(context)->holder)) return context_is_busy();                \
    stoker_error *refusal_;                                                          \
    CATCH(refusal_, call);                                                           \
    atomic_store_explicit(&(context)->holder, HELD_BY_NOBODY, memory_order_release); \
    return refusal_ ? logged(refusal_) : NULL;                                       \
  } while (0)
// False if another call holds it. A poll is over in a moment, so it waits for one.
bool hold_for_call(atomic_int *holder);
stoker_error *context_is_busy(void);

// Runs `call` with the queue entered, on the stream of the last run.
#define ON_QUEUE(context, call)                                                                \
  do {                                                                                         \
    const backend *backend_ = (context)->queue->device->backend;                               \
    backend_->enter((context)->queue, (context)->on_users_stream ? &(context)->stream : NULL); \
    stoker_error *failure_;                                                                    \
    CATCH(failure_, call);                                                                     \
    backend_->leave((context)->queue);                                                         \
    if (failure_) fail_with(failure_);                                                         \
  } while (0)

// ---- binding.c ----

int find_output(const stoker_engine *engine, const char *name);
// That every input is bound.
void check_inputs(const stoker_context *context);
PRINTF_LIKE(4, 5)
_Noreturn void fail_shape(const char *hint, const sizes *found, const sizes *wanted, const char *format, ...);

// ---- run.c. The queue has been entered. ----

// Holds the queue back for the streams that the user has named since the last run.
void follow_streams(stoker_context *context);
// The lane for the inputs now bound.
lane *choose_lane(stoker_context *context);
// With -1 for what depends on data.
sizes predict_output(const stoker_context *context, const lane *chosen, int output);
// Queues a run, and returns the lane that it is in. It is an experiment, in which an overflow is no failure.
lane *start_run(stoker_context *context);
// Queues a run for the user. If it `waits` and overflows, it writes no output over an input.
void start_run_watched(stoker_context *context, bool waits);
void wait_for_run(stoker_context *context);
// Waits, and fails if a run has overflowed.
void finish_queued_runs(stoker_context *context);
// Runs and waits, with an observer on the lane's executor.
void run_observed(stoker_context *context, void (*observer)(void *, executor *, const batch *, const binding *),
                  void *user);
void forget_results(stoker_context *context);

static inline const block *main_block(const lane *lane) { return lane->variant->plan->program->main; }
// Sets has_room for each binding, and the symbols that stand for the room.
void bind_room(stoker_context *context, const lane *chosen);
