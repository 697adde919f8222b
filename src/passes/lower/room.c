// Caches that grow. The past and the present may be cut from one larger array, so their views leave room after the
// last token, of a size that each run gives. Where both then have the same strides, the copy of the past is an alias.
#include "passes/lower/layout.h"
#include "passes/match.h"

// The concat that makes `x` of one of the graph's inputs and some more, before any updates; or NULL.
static const node *growing_concat(const value *x) {
  while (made_by(x, OP_SCATTER) || (made_by(x, OP_RESHAPE) && x->use_count == 1)) x = input_of(x->producer, 0);
  const node *concat = made_by(x, OP_CONCAT);
  const value *past = concat ? input_of(concat, 0) : NULL;
  return past && !past->producer && past->use_count == 1 && concat->as.concat.axis &&
                 !dim_is_constant(dim_of(past, concat->as.concat.axis))
             ? concat
             : NULL;
}

void leave_room(layout *layout, const graph *main) {
  dim before = NULL, after = NULL;
  EACH (present, main->results) {
    const node *concat = made_by(present, OP_RESHAPE) ? NULL : growing_concat(present);
    if (!concat || rank_of(present) != rank_of(result_of(concat))) continue;
    if (!before) before = dim_symbol(layout->program->dims, "room after the past", 0, DIM_LARGEST_SIZE);
    if (!after) after = dim_symbol(layout->program->dims, "room after the present", 0, DIM_LARGEST_SIZE);
    layout->rooms[input_of(concat, 0)->id] = (room){before, concat->as.concat.axis};
    layout->rooms[present->id] = (room){after, concat->as.concat.axis};
  }
}

shape shape_with_room(const layout *layout, const value *x) {
  const room spare = layout->rooms[x->id];
  return spare.size ? shape_with(shape_of(x), spare.axis, dim_add(dim_of(x, spare.axis), spare.size)) : shape_of(x);
}

view without_room(const layout *layout, const value *x, view whole) {
  const room spare = layout->rooms[x->id];
  if (spare.size) view_slice_axis(&whole, spare.axis, dim_constant(layout->program->dims, 0), dim_of(x, spare.axis));
  return whole;
}
