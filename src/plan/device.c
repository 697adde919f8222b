#include "plan/device.h"

kernel *propose_kernel(const site *site, kernel_list *proposals, int routine, const char *name) {
  kernel *fresh = NEW(site->plan->arena, kernel);
  *fresh = (kernel){.first_stage = site->stage, .stage_count = 1, .routine = routine, .name = name};
  PUSH(site->plan->arena, *proposals, fresh);
  return fresh;
}
