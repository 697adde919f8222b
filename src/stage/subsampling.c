#include "stage/subsampling.h"

enum { FARTHEST_MOVE = 4 };

bool subsamples(const stage *map, const view *image) {
  const expression *copy = &map->epilogue;
  if (map->op != OP_MAP || copy->terms.count != 1 || copy->terms.items->kind != TERM_LOAD || copy->stores.count != 1 ||
      image->shape.rank != 4)
    return false;
  view halved = *image;
  for (int axis = 2; axis < 4; axis++) {
    halved.shape.dims[axis] = dim_ceil_over(image->shape.dims[axis], 2);
    halved.strides[axis] = dim_times(image->strides[axis], 2);
  }
  return view_equal(&copy->terms.items->view, &halved) && copy->stores.items->view.buffer->kind == BUFFER_LOCAL;
}

typedef struct hazard {
  const expression *copy;
  bool found;
} hazard;

// Another stage may well write the same buffer: that is another part of a concat.
static void look_for_hazard(const view *used, bool written, void *context) {
  hazard *state = context;
  state->found |= used->buffer == (written ? state->copy->terms.items->view : state->copy->stores.items->view).buffer;
}

void raise_subsamplings(segment *part) {
  stage **stages = part->stages.items;
  for (int from = 0; from < part->stages.count; from++) {
    stage *map = stages[from];
    if (map->op != OP_MAP || !map->epilogue.stores.count) continue;
    hazard passed = {.copy = &map->epilogue};
    for (int to = from; to > 0 && to > from - FARTHEST_MOVE && !passed.found; to--) {
      const stage *before = stages[to - 1];
      if (before->op == OP_CONV && plain_load(before->operands.items) &&
          subsamples(map, plain_load(before->operands.items))) {
        memmove(stages + to + 1, stages + to, (size_t)(from - to) * sizeof(stage *));
        stages[to] = map;
        break;
      }
      stage_for_each_view(before, look_for_hazard, &passed);
    }
  }
}
