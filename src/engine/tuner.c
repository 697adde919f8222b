#include "engine/tuner.h"

static kernel *first_that_fits(const site *at, int64_t workspace_limit) {
  kernel_list proposals = {0};
  at->plan->target.backend->propose(at, &proposals);
  EACH (candidate, proposals)
    if (!candidate->scratch_bytes || workspace_limit < 0 ||
        dim_evaluate(candidate->scratch_bytes, at->symbols) <= workspace_limit)
      return candidate;
  UNREACHABLE();
}

void add_schedule(plan *to, const int64_t *symbols, const tuning *how) {
  program *code = to->program;
  const schedule fresh = {arena_copy(to->arena, symbols, (size_t)code->dims->symbols.count * sizeof *symbols),
                          NEW_ARRAY(to->arena, kernel_list, code->segments.count)};
  batch *batches = NEW_ARRAY(to->arena, batch, code->segments.count);
  EACH (part, code->segments) {
    kernel_list *chosen = &fresh.segments[part->id];
    for (site at = {to, part, 0, symbols, 0}; at.stage < part->stages.count; at.stage += LAST(*chosen)->stage_count) {
      kernel *next = first_that_fits(&at, how->workspace_limit);
      if (next->scratch_bytes) {
        next->scratch = program_add_buffer(code, BUFFER_LOCAL, next->scratch_bytes);
        kernel_use(to, next, next->scratch);
      }
      PUSH(to->arena, *chosen, next);
    }
    batches[part->id] = (batch){part, chosen->items, chosen->count};
  }
  to->target.backend->realise(to, batches, code->segments.count, how->reporter);
  PUSH(to->arena, to->schedules, fresh);
}
