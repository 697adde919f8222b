// Segments at particular sizes: checked, laid out and recorded once, then launched many times.
#include "base/size.h"
#include "plan/executor.h"
#include "plan/schedules.h"
#include "plan/workspace.h"

enum { INSTANCES_KEPT = 256 };  // for each segment

// Segments never overlap in time, so they share the workspace. Recordings hold its address, so when it has to grow,
// the old block stays for as long as any of them does.
typedef struct scratch_block {
  arena *arena;
  char *memory;
  int64_t bytes;
  int references;
} scratch_block;

typedef struct instance {
  arena *arena;
  struct instance *staler;
  int64_t *symbols;  // the values of segment.symbols
  int64_t *made_bytes;
  batch work;
  workspace workspace;
  char *memory;          // of the workspace
  scratch_block *block;  // NULL if that is the user's
  int64_t serial;
  recording *recording;
  bool captured;  // a graph of the user's may refer to it, so it stays for good
} instance;

typedef struct instances {
  arena *blocks;  // made first, so that the blocks outlive the recordings
  scratch_block *largest;
  instance **freshest;  // by segment
  int64_t made_count;
} instances;

instances *instances_create(executor *state) {
  instances *cache = NEW(state->arena, instances);
  cache->blocks = arena_create(state->arena);
  cache->freshest = NEW_ARRAY(state->arena, instance *, state->resident->plan->program->segments.count);
  return cache;
}

static void release_block(scratch_block *held) {
  if (held && !--held->references) arena_destroy(held->arena);
}

static scratch_block *take_block(executor *state, int64_t bytes) {
  scratch_block *old = state->instances->largest;
  if (!old || bytes > old->bytes) {
    refuse_if_capturing(state->queue, "allocate memory");
    // Growing by half at least keeps all the older blocks together within twice the newest.
    if (old) bytes = MAX(bytes, old->bytes + old->bytes / 2);
    arena *arena = arena_create(state->instances->blocks);
    const scratch_block fresh = {arena, queue_allocate_in(arena, state->queue, (size_t)bytes), bytes, 1};
    state->instances->largest = arena_copy(arena, &fresh, sizeof fresh);
    release_block(old);
  }
  state->instances->largest->references++;
  return state->instances->largest;
}

static bool is_left_out(const segment *part, const kernel *chosen, const int64_t *symbols) {
  EACH (shared, part->aliases)
    if (shared.stage == chosen->first_stage && chosen->stage_count == 1 && symbols[shared.in_place->value]) return true;
  return false;
}

static batch choose_kernels(const executor *state, arena *arena, const segment *part) {
  const kernel_list cover = plan_kernels_for(arena, state->resident->plan, part, state->symbols);
  kernel_list kernels = {0};
  EACH (chosen, cover)
    if (!is_left_out(part, chosen, state->symbols)) PUSH(arena, kernels, chosen);
  return (batch){part, kernels.items, kernels.count};
}

// NULL unless the user has lent enough.
static char *lent_memory(const executor *state, const workspace *needed) {
  return (size_t)needed->bytes <= state->queue->lent_bytes ? state->queue->lent_memory : NULL;
}

static instance *lay_out(executor *state, arena *arena, const segment *part) {
  instance *fresh = NEW(arena, instance);
  *fresh = (instance){.arena = arena,
                      .symbols = NEW_ARRAY(arena, int64_t, part->symbols.count),
                      .made_bytes = NEW_ARRAY(arena, int64_t, part->made.count),
                      .work = choose_kernels(state, arena, part),
                      .serial = state->instances->made_count++};
  for (int i = 0; i < part->symbols.count; i++) fresh->symbols[i] = state->symbols[part->symbols.items[i]];
  for (int i = 0; i < part->made.count; i++)
    fresh->made_bytes[i] = dim_evaluate(part->made.items[i]->bytes, state->symbols);
  const scratch_block *held = state->queue->lent_bytes ? NULL : state->instances->largest;
  fresh->workspace = plan_workspace_within(arena, &fresh->work, state->symbols, held ? held->bytes : 0);
  fresh->memory = lent_memory(state, &fresh->workspace);
  if (!fresh->memory) fresh->memory = (fresh->block = take_block(state, fresh->workspace.bytes))->memory;
  return fresh;
}

static instance *add_instance(executor *state, const segment *part) {
  segment_check_sizes(part, state->symbols);
  arena *arena = arena_create(state->arena);
  instance *fresh = NULL;
  stoker_error *error;
  CATCH(error, fresh = lay_out(state, arena, part));
  if (!error) return fresh;
  arena_destroy(arena);
  fail_with(error);
}

static bool matches(const instance *candidate, const segment *part, const executor *state) {
  for (int i = 0; i < part->symbols.count; i++)
    if (candidate->symbols[i] != state->symbols[part->symbols.items[i]]) return false;
  return lent_memory(state, &candidate->workspace) == (candidate->block ? NULL : candidate->memory);
}

// Takes the instance for the present sizes out of the segment's list. If there is none, makes room for one.
static instance *take_instance(executor *state, const segment *part) {
  instance **stalest = NULL;
  int count = 0;
  for (instance **link = &state->instances->freshest[part->id], *next; (next = *link); link = &next->staler) {
    if (matches(next, part, state)) {
      *link = next->staler;
      return next;
    }
    if (!next->captured && ++count > 1) stalest = link;
  }
  if (count >= INSTANCES_KEPT && !state->queue->capturing) {
    instance *evicted = *stalest;
    scratch_block *block = evicted->block;
    *stalest = evicted->staler;
    arena_destroy(evicted->arena);
    release_block(block);
  }
  return NULL;
}

// Each local buffer belongs to one segment, so its address stays that of the segment's freshest instance.
static instance *find_instance(executor *state, const segment *part) {
  instance **freshest = &state->instances->freshest[part->id];
  if (*freshest && matches(*freshest, part, state)) return *freshest;
  instance *found = take_instance(state, part);
  if (!found) found = add_instance(state, part);
  EACH (local, found->workspace.placements) state->addresses[local.buffer->id] = found->memory + local.offset;
  found->staler = *freshest;
  return *freshest = found;
}

static void make_slot(executor *state, const buffer *made, int64_t bytes) {
  cell *slot = &state->slots[made->id];
  storage *preset = state->presets[made->id];
  if (!slot->storage && preset && preset->capacity >= (size_t)bytes) {
    preset->references++;
    slot->storage = preset;
  }
  if (!slot->storage) slot->storage = storage_take(state->pool, bytes);
  state->addresses[made->id] = slot->storage->data;
}

// The memory in which the alias's source can become its result, or NULL. The main block's parameters are their
// writer's, so only an overlay gives them up.
static storage *shared_storage(const executor *state, const segment *part, const alias *shared) {
  const buffer *result = alias_result(part, shared);
  storage *source = state->slots[alias_source(part, shared)->id].storage, *overlay = state->overlays[result->id];
  if (!source || source->references > 1 || state->presets[result->id]) return NULL;
  storage *found = overlay && overlay->data == source->data ? overlay
                   : source->pool && !shared->from_input    ? source
                                                            : NULL;
  return found && dim_evaluate(shared->fits, state->symbols) &&
                 found->capacity >= (size_t)dim_evaluate(result->bytes, state->symbols)
             ? found
             : NULL;
}

static void share_slots(executor *state, const segment *part) {
  EACH (shared, part->aliases) {
    cell *slot = &state->slots[alias_result(part, &shared)->id];
    slot->storage = shared_storage(state, part, &shared);
    if (slot->storage) slot->storage->references++;
    state->symbols[shared.in_place->value] = slot->storage != NULL;
  }
}

void run_segment(executor *state, const segment *part) {
  const backend *backend = state->queue->device->backend;
  EACH (made, part->made) cell_clear(&state->slots[made->id]);
  share_slots(state, part);
  instance *sized = find_instance(state, part);
  for (int i = 0; i < part->made.count; i++) make_slot(state, part->made.items[i], sized->made_bytes[i]);
  if (!sized->work.count) return;

  const binding bound = executor_binding(state);
  if (!sized->recording) {
    resident_load_code(state->resident, &sized->work);
    sized->recording = backend->record(state->queue, sized->arena, &sized->work, &bound);
  }
  sized->captured |= state->queue->capturing;
  if (holds_launches_back(state))
    backlog_add_segment(state->backlog, &sized->work, sized->recording, sized->serial);
  else
    backend->launch(state->queue, sized->recording, &bound);
  if (state->observer) state->observer(state->observer_user, state, &sized->work, &bound);
}

int64_t executor_workspace_bytes(arena *scratch, executor *state, bool *known) {
  int64_t largest = 0;
  EACH (part, state->resident->plan->program->segments) {
    EACH (shared, part->aliases) known[shared.in_place->value] = true, state->symbols[shared.in_place->value] = 0;
    bool is_sized = true;
    EACH (symbol, part->symbols) is_sized &= known[symbol];
    if (!is_sized) continue;
    const batch work = choose_kernels(state, scratch, part);
    const int64_t bytes = plan_workspace(scratch, &work, state->symbols).bytes;
    largest = MAX(largest, bytes);
  }
  return largest;
}
