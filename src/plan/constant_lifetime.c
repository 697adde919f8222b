#include "plan/constant_lifetime.h"

static span constant_bytes(const buffer *of) {
  return of && of->kind == BUFFER_CONSTANT ? (span){of->data, (size_t)of->bytes->value} : (span){0};
}

static void hold_buffer(const buffer *used, void *weights) { hoard_hold(weights, constant_bytes(used)); }

static void hold_view(const view *used, bool written, void *weights) {
  if (!written) hold_buffer(used->buffer, weights);
}

static void drop_view(const view *used, bool written, void *weights) {
  if (!written) hoard_drop(weights, constant_bytes(used->buffer));
}

static void visit_stages(const plan *of, const segment *part, const kernel *covering,
                         void (*visit)(const view *, bool, void *)) {
  for (int i = 0; i < covering->stage_count; i++)
    stage_for_each_view(part->stages.items[covering->first_stage + i], visit, of->program->weights);
}

void hold_constants(const plan *of) {
  block_for_each_read(of->program->main, hold_buffer, of->program->weights);
  EACH (tuned, of->schedules)
    EACH (part, of->program->segments)
      EACH (chosen, tuned.segments[part->id]) visit_stages(of, part, chosen, hold_view);
}

void finish_kernel(const plan *of, const segment *part, kernel *realised) {
  realised->realised = true;
  if (of->is_trial) return;
  EACH (used, realised->buffers) hold_buffer(used, of->program->weights);
  visit_stages(of, part, realised, drop_view);
}
