#include "plan/device.h"

kernel *propose_kernel(const site *at, kernel_list *proposals, int routine, const char *name) {
  kernel *fresh = NEW(at->plan->arena, kernel);
  *fresh = (kernel){.first_stage = at->stage, .stage_count = 1, .routine = routine, .name = name};
  PUSH(at->plan->arena, *proposals, fresh);
  return fresh;
}
