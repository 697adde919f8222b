// Builders for the ops that only move elements.
#include "base/size.h"
#include "graph/build.h"

static value *move(graph *g, op op, const attributes *as, value *x, shape to) {
  return ir_emit(g, op, as, &x, 1, tensor_type(element_of(x), to));
}

value *ir_reshape(graph *g, value *x, shape to) {
  ir_require_equal(g, shape_count(g->module->dims, &to), ir_count(g, x), "the number of elements after reshaping");
  if (shape_equal(&x->type.shape, &to)) return x;  // which keeps its name
  if (made_by(x, OP_RESHAPE)) x = input_of(x->producer, 0);
  return shape_equal(&x->type.shape, &to) ? x : move(g, OP_RESHAPE, NULL, x, to);
}

value *ir_transpose(graph *g, value *x, const int *permutation) {
  const node *earlier = made_by(x, OP_TRANSPOSE);
  attributes as = {0};
  shape to = shape_of(x);
  axis_set seen = 0;
  bool moves = false;
  for (int i = 0; i < to.rank; i++) {
    const int from = permutation[i];
    if (from < 0 || from >= to.rank || HAS_AXIS(seen, from)) fail_invalid_model("the axes are not a permutation");
    seen |= AXIS(from);
    to.dims[i] = dim_of(x, from);
    as.transpose.permutation[i] = earlier ? earlier->as.transpose.permutation[from] : from;
    moves |= as.transpose.permutation[i] != i;
  }
  if (earlier) x = input_of(earlier, 0);
  return moves ? move(g, OP_TRANSPOSE, &as, x, to) : x;
}

value *ir_unsqueeze(graph *g, value *x, int axis) {
  return ir_reshape(g, x, shape_insert(shape_of(x), axis, ir_dim(g, 1)));
}

value *ir_squeeze(graph *g, value *x, int axis) {
  ir_require_equal(g, dim_of(x, axis), ir_dim(g, 1), "the size of an axis that is squeezed");
  const shape to = shape_remove(shape_of(x), axis);
  return dim_is(dim_of(x, axis), 1) ? ir_reshape(g, x, to) : move(g, OP_RESHAPE, NULL, x, to);
}

value *ir_along(graph *g, value *x, int axis, int rank) {
  shape to = SCALAR_SHAPE;
  while (to.rank < rank) to = shape_append(to, to.rank == axis ? ir_count(g, x) : ir_dim(g, 1));
  return ir_reshape(g, x, to);
}

value *ir_move_axis(graph *g, value *x, int from, int to) {
  int permutation[MAX_RANK];
  for (int i = 0, next = 0; i < rank_of(x); i++) {
    next += next == from;
    permutation[i] = i == to ? from : next++;
  }
  return ir_transpose(g, x, permutation);
}

shape ir_broadcast_shapes(shape a, shape b) {
  if (a.rank < b.rank) return ir_broadcast_shapes(b, a);
  for (int i = 0, position = a.rank - b.rank; i < b.rank; i++, position++)
    a.dims[position] = dim_broadcast(a.dims[position], b.dims[i]);
  return a;
}

value *ir_broadcast(graph *g, value *x, shape to) {
  shape from = shape_of(x);
  while (from.rank < to.rank) from = shape_insert(from, 0, ir_dim(g, 1));
  bool possible = from.rank == to.rank;
  for (int i = 0; possible && i < to.rank; i++) {
    const dim size = from.dims[i], wanted = to.dims[i];
    if (size == wanted || dim_is(size, 1)) continue;
    possible = !dim_is_constant(size) || !dim_is_constant(wanted);
    if (possible)
      ir_require_equal(g, dim_select(dim_equal(size, ir_dim(g, 1)), wanted, size), wanted, "a size that is broadcast");
  }
  if (!possible)
    fail_invalid_model("shape %s cannot be broadcast to %s", shape_format(g->module->arena, &x->type.shape),
                       shape_format(g->module->arena, &to));

  x = ir_reshape(g, x, from);
  if (shape_equal(&from, &to)) return x;
  return move(g, OP_BROADCAST, NULL, made_by(x, OP_BROADCAST) ? input_of(x->producer, 0) : x, to);
}

value *ir_slice(graph *g, value *x, const dim *start, const dim *step, shape sizes) {
  attributes as = {0};
  bool whole = shape_equal(&x->type.shape, &sizes);
  for (int i = 0; i < sizes.rank; i++) {
    as.slice.start[i] = start[i];
    as.slice.step[i] = dim_is(sizes.dims[i], 1) ? ir_dim(g, 1) : step[i];
    whole &= dim_is(start[i], 0) && dim_is(as.slice.step[i], 1);
  }
  return whole ? x : move(g, OP_SLICE, &as, x, sizes);
}

value *ir_slice_axis(graph *g, value *x, int axis, dim start, dim size) {
  dim starts[MAX_RANK], steps[MAX_RANK];
  for (int i = 0; i < MAX_RANK; i++) {
    starts[i] = i == axis ? start : ir_dim(g, 0);
    steps[i] = ir_dim(g, 1);
  }
  return ir_slice(g, x, starts, steps, shape_with(shape_of(x), axis, size));
}

value *ir_reverse(graph *g, value *x, int axis) {
  dim starts[MAX_RANK], steps[MAX_RANK];
  for (int i = 0; i < MAX_RANK; i++) {
    starts[i] = i == axis ? dim_plus(dim_of(x, axis), -1) : ir_dim(g, 0);
    steps[i] = ir_dim(g, i == axis ? -1 : 1);
  }
  return ir_slice(g, x, starts, steps, shape_of(x));
}

value *ir_pad(graph *g, value *x, const dim *before, const dim *after, value *filler) {
  ir_require_same_type(x, filler);
  attributes as = {0};
  shape to = shape_of(x);
  for (int i = 0; i < to.rank; i++) {
    as.pad.before[i] = before[i];
    to.dims[i] = dim_add(to.dims[i], dim_add(before[i], after[i]));
  }
  if (shape_equal(&x->type.shape, &to)) return x;
  value *inputs[] = {x, ir_reshape(g, filler, SCALAR_SHAPE)};
  return ir_emit(g, OP_PAD, &as, inputs, 2, tensor_type(element_of(x), to));
}

value *ir_concat(graph *g, value *const *parts, int count, int axis) {
  shape to = shape_with(shape_of(parts[0]), axis, ir_dim(g, 0));
  value_list kept = {0};
  for (int i = 0; i < count; i++) {
    ir_require_same_type(parts[0], parts[i]);
    ir_require_rank(parts[i], to.rank, "a part of a concatenation");
    if (dim_is(dim_of(parts[i], axis), 0)) continue;
    for (int other = 0; other < to.rank; other++) {
      const dim size = dim_of(parts[i], other);
      to.dims[other] = other == axis ? dim_add(to.dims[axis], size)
                       : kept.count  ? ir_require_equal(g, size, to.dims[other], "a size across a concatenation")
                                     : size;
    }
    PUSH(g->module->arena, kept, parts[i]);
  }
  if (kept.count < 2) return kept.count ? kept.items[0] : parts[0];
  return ir_emit(g, OP_CONCAT, &(attributes){.concat = {axis}}, kept.items, kept.count,
                 tensor_type(element_of(parts[0]), to));
}
