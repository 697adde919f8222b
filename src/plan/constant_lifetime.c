#include "plan/constant_lifetime.h"

static span constant_bytes(const buffer *buffer) {
  return buffer && buffer->kind == BUFFER_CONSTANT ? (span){buffer->data, (size_t)buffer->bytes->value} : (span){0};
}

static void hold_buffer(const buffer *used, void *weights) { weight_heap_hold(weights, constant_bytes(used)); }

static void hold_view(const view *used, bool written, void *weights) {
  if (!written) hold_buffer(used->buffer, weights);
}

static void drop_view(const view *used, bool written, void *weights) {
  if (!written) weight_heap_drop(weights, constant_bytes(used->buffer));
}

static void visit_stages(const plan *plan, const segment *part, const kernel *covering,
                         void (*visit)(const view *, bool, void *)) {
  for (int i = 0; i < covering->stage_count; i++)
    stage_for_each_view(part->stages.items[covering->first_stage + i], visit, plan->program->weights);
}

void hold_constants(const plan *plan) {
  block_for_each_read(plan->program->main, hold_buffer, plan->program->weights);
  EACH (tuned, plan->schedules)
    EACH (part, plan->program->segments)
      EACH (chosen, tuned.segments[part->id]) visit_stages(plan, part, chosen, hold_view);
}

void finish_kernel(const plan *plan, const segment *part, kernel *realised) {
  realised->realised = true;
  if (plan->is_trial) return;
  EACH (used, realised->buffers) hold_buffer(used, plan->program->weights);
  visit_stages(plan, part, realised, drop_view);
}
