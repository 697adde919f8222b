#include "cpu/extremes.h"

#include "cpu/routine.h"

enum { PIECE = 4096, ITEM_ELEMENTS = 16 * PIECE };

typedef struct extremes {
  const fibres_kernels *kernels;
  const formula *operand, *epilogues[2];
  bool largest_first;
  partition elements;
  float *found;  // the smallest and the largest of each part
  int64_t block_at;
} extremes;

// Its operand, if the stage reduces all of that with the combiner.
static const view *reduced_whole(const stage *work, combiner how) {
  if (work->op != OP_REDUCE || work->as.reduce.combiner != how || work->result_type != STOKER_FLOAT32) return NULL;
  const expression *x = work->operands.items;
  return work->as.reduce.axes == axes_between(0, x->space.rank) ? plain_load(x) : NULL;
}

bool extremes_apply(const site *site) {
  if (site->stage + 1 == site->segment->stages.count) return false;
  stage *const *stages = site->segment->stages.items + site->stage;
  for (int first = 0; first < 2; first++) {
    const view *low = reduced_whole(stages[first], COMBINE_MIN), *high = reduced_whole(stages[!first], COMBINE_MAX);
    if (low && high && view_equal(low, high)) return true;
  }
  return false;
}

static void run_part(const void *state, worker *self, int64_t item) {
  const extremes *work = state;
  const range part = part_of(&work->elements, item);
  float both[] = {INFINITY, -INFINITY};
  for (int64_t done = 0; done < part.count; done += PIECE) {
    const region where = region_of((range){0, 1}, (range){part.first + done, MIN(PIECE, part.count - done)});
    const row_set x = formula_read(work->operand, self, where, self->memory + work->block_at);
    work->kernels->widen_range(both, row_of(x, 0), where.columns.count);
  }
  memcpy(work->found + 2 * item, both, sizeof both);
}

static void run_epilogues(const void *state, worker *self, int64_t item) {
  (void)item;
  const extremes *work = state;
  float both[] = {INFINITY, -INFINITY};
  if (work->elements.total) work->kernels->widen_range(both, work->found, 2 * work->elements.parts);
  for (int i = 0; i < 2; i++)
    formula_run(work->epilogues[i], self, region_of((range){0, 1}, (range){0, 1}), &both[i ^ work->largest_first], 0);
}

void record_extremes(recorder *in, const kernel *chosen, stage *const *stages) {
  (void)chosen;
  const expression *x = stages[0]->operands.items;
  const axis_list none = {0}, all = axes_by_stride(in, x, axes_between(0, x->space.rank));
  extremes *work = NEW(in->arena, extremes);
  *work = (extremes){in->isa->fibres, formula_compile(in, x, none, all, LANE_F32),
                     .largest_first = stages[0]->as.reduce.combiner == COMBINE_MAX,
                     .elements = partition_by_length(count_along(in, &x->space, ~0u), PIECE, ITEM_ELEMENTS)};
  for (int i = 0; i < 2; i++) work->epilogues[i] = formula_compile(in, &stages[i]->epilogue, none, all, LANE_F32);
  work->found = NEW_ARRAY(in->arena, float, 2 * work->elements.parts);
  work->block_at = reserve(in, PIECE, sizeof(float));
  add_job(in, run_part, work, work->elements.parts, 0.2 * (double)work->elements.total);
  add_job(in, run_epilogues, work, 1, 0);
}
