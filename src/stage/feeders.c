#include "stage/feeders.h"

enum { FARTHEST_MOVE = 24 };

bool appends_to(const stage *scatter, const expression *operand) {
  return scatter->op == OP_SCATTER && scatter->as.scatter.axis == 2 && scatter->as.scatter.distinct &&
         scatter->as.scatter.combiner == COMBINE_REPLACE && plain_load(operand) &&
         view_equal(&scatter->epilogue.stores.items->view, plain_load(operand));
}

bool computes(const stage *map, const expression *operand) {
  const view *loaded = operand->stores.count ? NULL : plain_load(operand);
  if (map->op != OP_MAP || !loaded || map->epilogue.stores.count != 1 || map->epilogue.space.rank < 4) return false;
  view stored = map->epilogue.stores.items->view;
  return !memcmp(stored.shape.dims, loaded->shape.dims, 3 * sizeof(dim)) && view_reshape(&stored, loaded->shape) &&
         view_equal(&stored, loaded);
}

typedef struct clash {
  const stage *other;
  const buffer *memory;
  bool written, found;
} clash;

static void compare_views(const view *used, bool written, void *context) {
  clash *state = context;
  state->found |= used->buffer && used->buffer == state->memory && (written || state->written);
}

static void compare_with_other(const view *used, bool written, void *context) {
  clash *state = context;
  state->memory = used->buffer, state->written = written;
  stage_for_each_view(state->other, compare_views, state);
}

static bool commute(const stage *a, const stage *b) {
  clash state = {.other = b};
  stage_for_each_view(a, compare_with_other, &state);
  return !state.found;
}

// Moves the last stage before `*end` that feeds the operand so to just before there, and counts it out. NULL if none
// can.
static const stage *sink(stage **stages, int *end, bool (*feeds)(const stage *, const expression *),
                         const expression *operand) {
  int from = *end - 1;
  while (from >= 0 && from >= *end - FARTHEST_MOVE && !feeds(stages[from], operand)) from--;
  if (from < 0 || from < *end - FARTHEST_MOVE) return NULL;
  stage *feeder = stages[from];
  for (int i = from + 1; i < *end; i++)
    if (!commute(feeder, stages[i])) return NULL;
  memmove(stages + from, stages + from + 1, (size_t)(*end - 1 - from) * sizeof(stage *));
  return stages[--*end] = feeder;
}

void gather_feeders(segment *part) {
  stage **stages = part->stages.items;
  for (int position = 0; position < part->stages.count; position++) {
    if (stages[position]->op != OP_ATTENTION) continue;
    const expression *operands = stages[position]->operands.items;
    const stage *scatters[2];
    int end = position;
    for (int i = 0; i < 2; i++) scatters[i] = sink(stages, &end, appends_to, &operands[1 + i]);
    for (int i = 0; i < 2; i++)
      if (scatters[i]) sink(stages, &end, computes, &scatters[i]->operands.items[1]);
    if (end < position) sink(stages, &end, computes, &operands[0]);
  }
}
