// Non-maximum suppression: each box is compared with those kept so far. Boxes are read only until enough are kept.
#include "cpu/routine.h"
#include "graph/rotated_box.h"

enum { PIECE = 256, BLOCK = 1024, CHUNK = 32, MOST_NUMBERS = ROTATED_BOX_NUMBERS };

typedef struct suppression {
  const fibres_kernels *kernels;
  const formula *boxes, *classes, *eligible, *threshold, *enough, *epilogue;
  nms_rule rule;
  int64_t count, numbers;  // of boxes, and in each
  int64_t pitch;           // between the survivors' planes, with room for a last chunk
  partition groups;
  int64_t candidates_at, planes_at, classes_at, kept_at;
} suppression;

// The boxes kept so far, with a plane for each of their numbers.
typedef struct survivors {
  float *planes;
  int64_t *classes;
  int64_t count, enough;
  float threshold;
} survivors;

// An upright box is its two low coordinates, and then its two high ones.
static float area(const float *box, float extra) { return (box[2] - box[0] + extra) * (box[3] - box[1] + extra); }

static float overlap(const float *a, const float *b, nms_rule rule) {
  const float height = MIN(a[2], b[2]) - MAX(a[0], b[0]), width = MIN(a[3], b[3]) - MAX(a[1], b[1]);
  const float extra = rule.pixel_overlap, shared = height < 0 || width < 0 ? extra : (height + extra) * (width + extra);
  return shared > 0 ? shared / (area(a, rule.pixel_areas) + area(b, rule.pixel_areas) - shared) : 0;
}

static bool suppresses(const suppression *work, const survivors *kept, int64_t k, const float *box) {
  float survivor[MOST_NUMBERS] = {0};
  for (int64_t i = 0; i < work->numbers; i++) survivor[i] = kept->planes[i * work->pitch + k];
  const float iou = work->rule.rotated ? rotated_iou(survivor, box) : overlap(survivor, box, work->rule);
  return work->rule.at_threshold_too ? iou >= kept->threshold : iou > kept->threshold;
}

// Most upright boxes are apart from any one, which vectors can see.
static bool survives(const suppression *work, const survivors *kept, const float *box, int64_t class) {
  const bool spares_apart = !work->rule.rotated && !work->rule.pixel_overlap && kept->threshold > 0;
  for (int64_t first = 0; first < kept->count; first += CHUNK) {
    const int64_t count = MIN(kept->count - first, CHUNK);
    uint32_t rivals = spares_apart ? work->kernels->mark_touching(kept->planes + first, work->pitch, count, box)
                                   : UINT32_MAX >> (CHUNK - count);
    for (; rivals; rivals &= rivals - 1) {
      const int64_t k = first + __builtin_ctz(rivals);
      if (kept->classes[k] == class && suppresses(work, kept, k, box)) return false;
    }
  }
  return true;
}

// What the formulas give of some boxes, with a row for each group.
typedef struct candidates {
  float boxes[BLOCK * MOST_NUMBERS];
  int64_t classes[BLOCK];
} candidates;

// `marks` says which of them are eligible, and then which are kept.
static void take_in(const suppression *work, survivors *kept, const float *boxes, const int64_t *classes,
                    uint8_t *marks, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    const float *box = boxes + i * work->numbers;
    marks[i] = marks[i] && kept->count < kept->enough && survives(work, kept, box, classes[i]);
    if (!marks[i]) continue;
    for (int64_t n = 0; n < work->numbers; n++) kept->planes[n * work->pitch + kept->count] = box[n];
    kept->classes[kept->count++] = classes[i];
  }
}

// Groups that are taken together have only one piece.
static void run_nms(const void *state, worker *self, int64_t item) {
  const suppression *work = state;
  const range groups = part_of(&work->groups, item), one = {0, 1};
  survivors kept = {.planes = (float *)(self->memory + work->planes_at),
                    .classes = (int64_t *)(self->memory + work->classes_at)};
  uint8_t *marks = memset(self->memory + work->kept_at, 0, (size_t)(groups.count * work->count));
  candidates *next = (candidates *)(self->memory + work->candidates_at);
  formula_run(work->threshold, self, region_of(one, one), &kept.threshold, 0);
  formula_run(work->enough, self, region_of(one, one), &kept.enough, 0);
  for (int64_t first = 0; first < work->count && kept.count < kept.enough; first += PIECE) {
    const range piece = {first, MIN(PIECE, work->count - first)};
    const int64_t numbers = piece.count * work->numbers;
    formula_run(work->boxes, self, region_of(groups, (range){first * work->numbers, numbers}), next->boxes, numbers);
    formula_run(work->classes, self, region_of(groups, piece), next->classes, piece.count);
    formula_run(work->eligible, self, region_of(groups, piece), marks + first, work->count);
    for (int64_t g = 0; g < groups.count; g++) {
      if (g) kept.count = 0;
      take_in(work, &kept, next->boxes + g * numbers, next->classes + g * piece.count, marks + g * work->count + first,
              piece.count);
    }
  }
  formula_run(work->epilogue, self, region_of(groups, (range){0, work->count}), marks, work->count);
}

static const formula *by_group(recorder *in, const expression *expression, stoker_type data) {
  const axis_set all = axes_between(0, expression->space.rank);
  return formula_compile_as(in, expression, list_axes(all & AXIS(0)), list_axes(all & ~AXIS(0)), data);
}

void record_nms(recorder *in, const kernel *chosen, stage *const *stages) {
  (void)chosen;
  const expression *operands = stages[0]->operands.items, *epilogue = &stages[0]->epilogue;
  const int64_t groups = size_of(in, epilogue->space.dims[0]), count = size_of(in, epilogue->space.dims[1]);
  suppression *work = NEW(in->arena, suppression);
  *work = (suppression){.kernels = in->isa->fibres,
                        .boxes = by_group(in, &operands[0], STOKER_FLOAT32),
                        .classes = by_group(in, &operands[1], STOKER_INT64),
                        .eligible = by_group(in, &operands[2], STOKER_BOOL),
                        .threshold = by_group(in, &operands[3], STOKER_FLOAT32),
                        .enough = by_group(in, &operands[4], STOKER_INT64),
                        .epilogue = by_group(in, epilogue, STOKER_BOOL),
                        .rule = stages[0]->as.nms,
                        .count = count,
                        .numbers = size_of(in, operands->space.dims[2]),
                        .pitch = round_up(count, CHUNK)};
  work->planes_at = reserve(in, work->pitch * work->numbers, sizeof(float));
  work->classes_at = reserve(in, count, sizeof(int64_t));
  work->kept_at = reserve(in, MAX(count, BLOCK), 1);
  work->candidates_at = reserve(in, 1, sizeof(candidates));
  work->groups = partition_for_threads(in, partition_by_length(groups, 1, count > PIECE ? 1 : BLOCK / count), 1, 2);
  add_job(in, run_nms, work, work->groups.parts, (double)groups * (double)count * (20 + (double)count / 4));
}
