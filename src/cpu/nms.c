// Non-maximum suppression: each box is compared with those kept so far, which are moved to the front as they are found.
#include "cpu/routine.h"
#include "graph/rotated_box.h"

typedef struct box {
  float low[2], high[2];
} box;

typedef struct suppression {
  const formula *boxes, *classes, *eligible, *threshold, *enough, *epilogue;
  nms_rule rule;
  int64_t count, numbers;  // of boxes, and in each
  int64_t boxes_at, classes_at, kept_at;
} suppression;

static float area(const box *box, float extra) {
  return (box->high[0] - box->low[0] + extra) * (box->high[1] - box->low[1] + extra);
}

static float overlap(const box *a, const box *b, nms_rule rule) {
  const float height = MIN(a->high[0], b->high[0]) - MAX(a->low[0], b->low[0]);
  const float width = MIN(a->high[1], b->high[1]) - MAX(a->low[1], b->low[1]);
  const float extra = rule.pixel_overlap, shared = height < 0 || width < 0 ? extra : (height + extra) * (width + extra);
  return shared > 0 ? shared / (area(a, rule.pixel_areas) + area(b, rule.pixel_areas) - shared) : 0;
}

// Most pairs are, which takes no branch to see.
static bool are_apart(const box *a, const box *b) {
  return (a->high[0] < b->low[0]) | (b->high[0] < a->low[0]) | (a->high[1] < b->low[1]) | (b->high[1] < a->low[1]);
}

static void suppress_rotated(const suppression *suppression, worker *self, float threshold, int64_t enough) {
  float(*boxes)[ROTATED_BOX_NUMBERS] = (void *)(self->memory + suppression->boxes_at);
  int64_t *classes = (int64_t *)(self->memory + suppression->classes_at);
  int32_t *kept = (int32_t *)(self->memory + suppression->kept_at);
  for (int64_t i = 0, survivors = 0; i < suppression->count; i++) {
    kept[i] &= survivors < enough;
    for (int64_t k = 0; kept[i] && k < survivors; k++)
      kept[i] = classes[k] != classes[i] || !(rotated_iou(boxes[k], boxes[i]) > threshold);
    if (!kept[i]) continue;
    memmove(boxes[survivors], boxes[i], sizeof *boxes);
    classes[survivors++] = classes[i];
  }
}

static void run_nms(const void *state, worker *self, int64_t item) {
  const suppression *suppression = state;
  const range group = {item, 1}, all = {0, suppression->count}, one = {0, 1};
  box *boxes = (box *)(self->memory + suppression->boxes_at);
  int64_t *classes = (int64_t *)(self->memory + suppression->classes_at);
  int32_t *kept = (int32_t *)(self->memory + suppression->kept_at);
  float threshold;
  int64_t enough;
  formula_run(suppression->boxes, self, region_of(group, (range){0, suppression->numbers * suppression->count}), boxes,
              0);
  formula_run(suppression->classes, self, region_of(group, all), classes, 0);
  formula_run(suppression->eligible, self, region_of(group, all), kept, 0);
  formula_run(suppression->threshold, self, region_of(one, one), &threshold, 0);
  formula_run(suppression->enough, self, region_of(one, one), &enough, 0);
  const bool spares_apart = !suppression->rule.pixel_overlap && threshold > 0;

  if (suppression->rule.rotated) suppress_rotated(suppression, self, threshold, enough);
  for (int64_t i = 0, survivors = 0; !suppression->rule.rotated && i < suppression->count; i++) {
    kept[i] &= survivors < enough;
    for (int64_t k = 0; kept[i] && k < survivors; k++) {
      if ((classes[k] != classes[i]) | (spares_apart & are_apart(&boxes[k], &boxes[i]))) continue;
      const float iou = overlap(&boxes[k], &boxes[i], suppression->rule);
      kept[i] = !(suppression->rule.at_threshold_too ? iou >= threshold : iou > threshold);
    }
    if (!kept[i]) continue;
    boxes[survivors] = boxes[i];
    classes[survivors++] = classes[i];
  }
  formula_run(suppression->epilogue, self, region_of(group, all), kept, 0);
}

static const formula *by_group(recorder *in, const expression *expression, lane data) {
  const axis_set all = axes_between(0, expression->space.rank);
  return formula_compile(in, expression, list_axes(all & AXIS(0)), list_axes(all & ~AXIS(0)), data);
}

void record_nms(recorder *in, const kernel *chosen, stage *const *stages) {
  (void)chosen;
  const stage *work = stages[0];
  const int64_t groups = size_of(in, work->epilogue.space.dims[0]), count = size_of(in, work->epilogue.space.dims[1]);
  suppression *state = NEW(in->arena, suppression);
  *state = (suppression){.boxes = by_group(in, &work->operands.items[0], LANE_F32),
                         .classes = by_group(in, &work->operands.items[1], LANE_I64),
                         .eligible = by_group(in, &work->operands.items[2], LANE_I32),
                         .threshold = by_group(in, &work->operands.items[3], LANE_F32),
                         .enough = by_group(in, &work->operands.items[4], LANE_I64),
                         .epilogue = by_group(in, &work->epilogue, LANE_I32),
                         .rule = work->as.nms,
                         .count = count,
                         .numbers = size_of(in, work->operands.items->space.dims[2])};
  state->boxes_at = reserve(in, count * state->numbers, sizeof(float));
  state->classes_at = reserve(in, count, sizeof(int64_t));
  state->kept_at = reserve(in, count, sizeof(int32_t));
  add_job(in, run_nms, state, groups, (double)groups * (double)count * (double)count);
}
