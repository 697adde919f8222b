// Segments at particular sizes: checked, laid out and recorded once, then launched many times.
#include <inttypes.h>

#include "base/size.h"
#include "plan/executor.h"
#include "plan/workspace.h"

enum { INSTANCES_KEPT = 64 };  // for each segment

typedef struct instance {
  arena *arena;
  struct instance *staler;
  int64_t *symbols;  // the values of segment.symbols
  int64_t *made_bytes;
  workspace workspace;
  recording *recording;
} instance;

// Segments never overlap in time, so all share one workspace. Recordings hold its address, and go when it moves.
typedef struct instances {
  arena *arena;
  char *workspace;
  int64_t workspace_bytes;
  instance **freshest;  // by segment
} instances;

instances *instances_create(executor *state) {
  instances *cache = NEW(state->arena, instances);
  cache->freshest = NEW_ARRAY(state->arena, instance *, state->resident->plan->program->segments.count);
  return cache;
}

static void check_sizes(const segment *part, const int64_t *symbols) {
  EACH (required, part->checks) {
    const int64_t found = dim_evaluate(required.found, symbols), expected = dim_evaluate(required.expected, symbols);
    if (found != expected)
      fail(STOKER_INVALID_ARGUMENT, "The inputs' shapes do not fit the model or each other: check them.",
           "node '%s' (%s): %s is %" PRId64 ", but must be %" PRId64, required.origin->name, required.origin->op_type,
           required.subject, found, expected);
  }
  int64_t sizes[MAX_RANK];
  EACH (current, part->stages) {
    shape_evaluate(&current->epilogue.space, symbols, sizes);
    EACH (operand, current->operands) shape_evaluate(&operand.space, symbols, sizes);
  }
}

static void grow_workspace(executor *state, int64_t bytes) {
  instances *cache = state->instances;
  if (cache->arena && bytes <= cache->workspace_bytes) return;
  if (cache->arena) state->queue->device->backend->wait(state->queue);
  arena_destroy(cache->arena);
  *cache = (instances){.freshest = cache->freshest};
  memset(cache->freshest, 0, (size_t)state->resident->plan->program->segments.count * sizeof(instance *));
  cache->arena = arena_create(state->arena);
  cache->workspace = device_allocate_in(cache->arena, state->queue->device, (size_t)bytes);
  cache->workspace_bytes = bytes;
}

static batch batch_of(const executor *state, const segment *part) {
  const kernel_list *kernels = &plan_nearest_schedule(state->resident->plan, part, state->symbols)->segments[part->id];
  return (batch){part, kernels->items, kernels->count};
}

static instance *add_instance(executor *state, const segment *part) {
  check_sizes(part, state->symbols);
  const batch work = batch_of(state, part);
  arena *trial = arena_create(state->arena);
  const int64_t needed = plan_workspace(trial, &work, state->symbols).bytes;
  arena_destroy(trial);
  grow_workspace(state, needed);

  arena *arena = arena_create(state->instances->arena);
  instance *fresh = NEW(arena, instance);
  *fresh = (instance){.arena = arena,
                      .symbols = NEW_ARRAY(arena, int64_t, part->symbols.count),
                      .made_bytes = NEW_ARRAY(arena, int64_t, part->made.count),
                      .workspace = plan_workspace(arena, &work, state->symbols)};
  for (int i = 0; i < part->symbols.count; i++) fresh->symbols[i] = state->symbols[part->symbols.items[i]];
  for (int i = 0; i < part->made.count; i++)
    fresh->made_bytes[i] = dim_evaluate(part->made.items[i]->bytes, state->symbols);
  return fresh;
}

static bool matches(const instance *candidate, const segment *part, const int64_t *symbols) {
  for (int i = 0; i < part->symbols.count; i++)
    if (candidate->symbols[i] != symbols[part->symbols.items[i]]) return false;
  return true;
}

static instance *find_instance(executor *state, const segment *part) {
  instance **freshest = &state->instances->freshest[part->id], **link = freshest;
  int age = 0;
  for (; *link && !matches(*link, part, state->symbols) && age < INSTANCES_KEPT - 1; age++) link = &(*link)->staler;
  instance *found = *link;
  if (found) *link = found->staler;
  if (!found || !matches(found, part, state->symbols)) {
    if (found) arena_destroy(found->arena);
    found = add_instance(state, part);
  }
  found->staler = *freshest;
  return *freshest = found;
}

static void make_slot(executor *state, const buffer *made, int64_t bytes) {
  cell *slot = &state->slots[made->id];
  storage *preset = state->presets[made->id];
  cell_clear(slot);
  if (preset && preset->capacity >= (size_t)bytes) {
    preset->references++;
    slot->storage = preset;
  } else {
    slot->storage = storage_take(state->pool, bytes);
  }
  state->addresses[made->id] = slot->storage->data;
}

void run_segment(executor *state, const segment *part) {
  const backend *backend = state->queue->device->backend;
  instance *sized = find_instance(state, part);
  for (int i = 0; i < part->made.count; i++) make_slot(state, part->made.items[i], sized->made_bytes[i]);
  EACH (local, sized->workspace.placements)
    state->addresses[local.buffer->id] = state->instances->workspace + local.offset;

  const binding bound = {state->symbols, state->addresses, state->resident->images.items};
  if (!sized->recording) {
    const batch work = batch_of(state, part);
    sized->recording = backend->record(state->queue, sized->arena, &work, &bound);
  }
  backend->launch(state->queue, sized->recording, &bound);
}
