#include "engine/in_place.h"

// Each side announces itself before it looks for the other, so at least one of them sees the other.
void begin_queueing(stoker_engine *engine, variant *used) {
  for (used->runs_starting++; used->is_being_updated; used->runs_starting++) {
    end_queueing(used);
    os_lock(&engine->lock);
    os_unlock(&engine->lock);
  }
}

static void count_down(void *counter) { --*(atomic_int *)counter; }

static void count_while_alive(arena *arena, atomic_int *counter) {
  ++*counter;
  arena_defer(arena, count_down, counter);
}

void note_capture(arena *lane, stoker_engine *engine, variant *used) {
  count_while_alive(lane, &engine->captured_lanes);
  count_while_alive(lane, &used->captured_lanes);
}

static void copy_when_idle(update_list updates, queue *on) {
  EACH (next, updates)
    while (next.variant->runs_starting) os_yield();
  on->device->backend->finish(on->device);
  EACH (next, updates) resident_commit(&next.constants, on);
  on->device->backend->wait(on);
}

void commit_updates(update_list updates, queue *on) {
  if (!updates.count) return;
  EACH (next, updates) next.variant->is_being_updated = true;
  stoker_error *error;
  CATCH(error, copy_when_idle(updates, on));
  EACH (next, updates) next.variant->is_being_updated = false;
  if (error) fail_with(error);
}
