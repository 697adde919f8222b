#include "plan/backlog.h"

typedef struct entry {
  const void *identity;  // the same in every run
  recording *recorded;   // or else a call
  void (*call)(void *);
  void *site;
} entry;

// All that the launches depend on.
typedef VEC(int64_t) fingerprint;

// The launches that last started with one entry.
typedef struct stretch {
  fingerprint latest;
  arena *holder;  // of the graph, if there is one
  captured_work *graph;
} stretch;

struct backlog {
  arena *arena;
  queue *queue;
  binding bound;
  VEC(entry) entries;
  fingerprint current;
  bool has_call;
  table stretches;  // by their first entries
};

backlog *backlog_create(arena *arena, queue *on, binding bound) {
  return arena_copy(arena, &(backlog){arena, on, bound, .stretches.arena = arena}, sizeof(backlog));
}

void backlog_add_segment(backlog *to, const batch *work, recording *recorded, int64_t serial) {
  PUSH(to->arena, to->entries, (entry){.identity = work->segment, recorded});
  PUSH(to->arena, to->current, serial);
  for (int i = 0; i < work->count; i++)
    EACH (used, work->kernels[i]->buffers)
      if (used->kind == BUFFER_SLOT) PUSH(to->arena, to->current, (intptr_t)to->bound.addresses[used->id]);
}

void backlog_add_call(backlog *to, void (*call)(void *), void *site, int64_t revision) {
  PUSH(to->arena, to->entries, (entry){site, .call = call, site});
  PUSH(to->arena, to->current, revision);
  to->has_call = true;
}

static void launch_each(void *argument) {
  const backlog *held = argument;
  EACH (next, held->entries) {
    if (next.recorded)
      held->queue->device->backend->launch(held->queue, next.recorded, &held->bound);
    else
      next.call(next.site);
  }
}

// The stretch, if it is as it was last time.
static stretch *find_repeated(backlog *held) {
  stretch **known = (stretch **)table_at(&held->stretches, &held->entries.items->identity, sizeof(void *));
  stretch *found = *known = *known ? *known : NEW(held->arena, stretch);
  const fingerprint before = found->latest;
  if (before.count == held->current.count &&
      !memcmp(before.items, held->current.items, (size_t)before.count * sizeof *before.items))
    return found;
  arena_destroy(found->holder);
  *found = (stretch){.latest = held->current};
  held->current = before;
  return NULL;
}

void backlog_launch(backlog *held) {
  if (!held) return;
  const backend *backend = held->queue->device->backend;
  stretch *repeated = held->has_call ? find_repeated(held) : NULL;
  if (repeated && !repeated->graph) {
    if (!repeated->holder) repeated->holder = arena_create(held->arena);
    repeated->graph = backend->capture(held->queue, repeated->holder, launch_each, held);
  }
  if (repeated)
    backend->replay(held->queue, repeated->graph);
  else
    launch_each(held);
  backlog_discard(held);
}

void backlog_discard(backlog *held) {
  if (!held) return;
  held->entries.count = held->current.count = 0;
  held->has_call = false;
}
