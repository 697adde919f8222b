#include "onnx/ops/boxes.h"

value *pad_slots(graph *g, value *x, dim slots) {
  dim before[MAX_RANK], after[MAX_RANK];
  for (int axis = 0; axis < rank_of(x); axis++) before[axis] = after[axis] = ir_dim(g, 0);
  after[1] = dim_sub(slots, dim_of(x, 1));
  return ir_pad(g, x, before, after, number_like(g, x, 0));
}

detections fill_slots(graph *g, value *kept, value *boxes, value *scores, value *class, int64_t slot_count) {
  const dim slots = ir_dim(g, slot_count);
  value *order = ir_sort(g, or_lowest(g, kept, scores), 1, dim_min(slots, dim_of(scores, 1)), true);
  value *filled = in_order(g, kept, 1, order);
  boxes = or_zero(g, ir_unsqueeze(g, filled, 2), in_order(g, boxes, 1, ir_unsqueeze(g, order, 2)));
  return (detections){.count = ir_reduce(g, COMBINE_SUM, ir_cast(g, filled, STOKER_INT32), AXIS(1)),
                      .filled = pad_slots(g, filled, slots),
                      .boxes = pad_slots(g, boxes, slots),
                      .scores = pad_slots(g, or_zero(g, filled, in_order(g, scores, 1, order)), slots),
                      .class = pad_slots(g, or_zero(g, filled, in_order(g, class, 1, order)), slots)};
}
