#include "plan/device.h"

kernel *propose_kernel(const site *site, kernel_list *proposals, int routine, const char *name) {
  kernel *fresh = NEW(site->plan->arena, kernel);
  *fresh = (kernel){.first_stage = site->stage, .stage_count = 1, .routine = routine, .name = name};
  PUSH(site->plan->arena, *proposals, fresh);
  return fresh;
}

static void leave(void *entered) { ((queue *)entered)->device->backend->leave(entered); }

queue *enter_new_queue(arena *arena, device *on) {
  queue *fresh = on->backend->open_queue(arena, on);
  on->backend->enter(fresh, NULL);
  arena_defer(arena, leave, fresh);
  return fresh;
}
