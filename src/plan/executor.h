// Runs a plan. An executor holds all that changes during a run, so each context has one for each plan.
//
// The first time a segment meets a setting of its symbols, it is checked, laid out in the workspace and recorded.
// From then on, to run it is to launch the recording.
#pragma once

#include <stdatomic.h>

#include "plan/backlog.h"
#include "plan/cell.h"
#include "plan/resident.h"

typedef struct executor {
  arena *arena;
  resident *resident;
  queue *queue;
  storage_pool *pool;

  int64_t *symbols;
  cell *slots;        // by buffer
  storage **presets;  // by buffer: the user's memory, for a slot to use if it is large enough
  // By buffer: likewise, but memory that one input lies in too, so it serves only to update that input in place.
  storage **overlays;
  void **addresses;  // by buffer
  struct instances *instances;
  struct block_actions *main;
  table plugin_sites;  // by step
  backlog *backlog;    // NULL unless a plugin can be captured

  // Either may be NULL. The flag is read between steps and between the turns of a loop.
  const atomic_bool *cancelled;
  void (*observer)(void *user, struct executor *, const batch *launched, const binding *bound);
  // Likewise, and heard only beside `observer`. The run then waits before and after each plugin, to time it.
  void (*call_observer)(void *user, const step *call, double seconds);
  void *observer_user;
} executor;

executor *executor_create(arena *arena, resident *resident, queue *on, storage_pool *pool);

// The queue must have been entered. The caller first writes the main block's parameters, and then reads its results,
// which last until the next run. After a failure, the executor can run again.
void executor_run(executor *state);
// Puts a value in a port's slot, and binds the symbols that the port binds.
void port_write(executor *state, const port *to, const cell *value);
// Borrows the value at a port: it is valid until the slot is next written.
cell port_read(executor *state, const port *from);

// The largest workspace among the segments that depend only on the symbols that are `known`, which it may add to.
int64_t executor_workspace_bytes(arena *scratch, executor *state, bool *known);

// ---- For the executor's own files ----

static inline binding executor_binding(const executor *state) {
  return (binding){state->symbols, state->addresses, state->resident->images.items};
}
static inline bool holds_launches_back(const executor *state) {
  return state->backlog && !state->observer && !state->queue->capturing;
}
bool is_capturable_call(const step *current);
struct instances *instances_create(executor *state);
void run_segment(executor *state, const segment *part);
// The result is made in `held`, which is empty before and after.
void run_container(executor *state, const step *current, cell *held);
void run_custom(executor *state, const step *current, cell *held);
