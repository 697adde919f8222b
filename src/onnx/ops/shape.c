// Operators that read a shape, or rearrange whole tensors.
#include "base/size.h"
#include "onnx/formula.h"

static value *size(call *c) { return ir_dim_value(c->g, ir_count(c->g, input(c, 0))); }

static int clamp_axis(int64_t axis, int rank) { return (int)(axis < 0 ? MAX(axis + rank, 0) : MIN(axis, rank)); }

static value *read_shape(call *c) {
  const shape whole = shape_of(input(c, 0));
  const int start = clamp_axis(integer_attribute(c, "start", 0), whole.rank);
  const int end = clamp_axis(integer_attribute(c, "end", whole.rank), whole.rank);
  return ir_dims(c->g, STOKER_INT64, SHAPE(ir_dim(c->g, MAX(end - start, 0))), whole.dims + start);
}

// 0 copies the input's size and -1 takes what is left. A size that is computed from shapes is taken to mean itself:
// that keeps it provably equal to its source, and is what exporters intend when a tensor is empty.
static value *reshape(call *c) {
  graph *g = c->g;
  value *x = input(c, 0), *given = attribute(c, "shape") ? tensor_operand(c, "shape", 1) : input(c, 1);
  const bool from_shapes = made_by(given, OP_DIMS), copies = !integer_attribute(c, "allowzero", 0);
  const dim_list asked = dims_operand(c, "shape", 1, -1, DIM_LARGEST_SIZE);
  const dim zero = ir_dim(g, 0), one = ir_dim(g, 1);
  shape to = SCALAR_SHAPE, inferred = SCALAR_SHAPE;
  int inferences = 0;
  for (int i = 0; i < asked.count; i++) {
    dim length = asked.items[i];
    const bool literal = from_shapes && !dim_is_constant(length);
    inferences += dim_is(length, -1);
    inferred = shape_append(inferred, literal ? zero : dim_less(length, zero));
    if (!literal && copies && i < rank_of(x)) length = dim_select(dim_equal(length, zero), dim_of(x, i), length);
    to = shape_append(to, dim_select(inferred.dims[i], one, length));
  }
  if (inferences > 1) fail_invalid_model("the new shape holds -1 more than once");
  dim rest = dim_div(ir_count(g, x), shape_count(g->module->dims, &to));
  // With a bound, each choice below is one term, and their product has a short formula.
  if (!from_shapes && !given->is_constant) rest = dim_max(rest, zero);
  for (int i = 0; i < to.rank; i++) to.dims[i] = dim_select(inferred.dims[i], rest, to.dims[i]);
  return ir_reshape(g, x, to);
}

static value *flatten(call *c) {
  value *x = input(c, 0);
  const int rank = rank_of(x), axis = integer_attribute(c, "axis", 1) == rank ? rank : axis_attribute(c, 1, rank);
  return merge_axes(c->g, merge_axes(c->g, x, axis, rank), 0, axis);
}

static value *squeeze(call *c) {
  graph *g = c->g;
  value *x = input(c, 0);
  axis_set axes = normalise_axes(integers_operand(c, "axes", 1), rank_of(x));
  if (axes) return squeeze_axes(g, x, axes);
  for (int axis = 0; axis < rank_of(x); axis++) {
    const dim unit = dim_equal(dim_of(x, axis), ir_dim(g, 1));
    if (require_size(c, unit)) axes |= AXIS(axis);
  }
  return squeeze_axes(g, x, axes);
}

static value *unsqueeze(call *c) {
  value *x = input(c, 0);
  const integer_list listed = integers_operand(c, "axes", 1);
  shape_check_rank((int64_t)rank_of(x) + listed.count);
  const int rank = rank_of(x) + listed.count;
  const axis_set axes = normalise_axes(listed, rank);
  for (int axis = 0; axis < rank; axis++)
    if (HAS_AXIS(axes, axis)) x = ir_unsqueeze(c->g, x, axis);
  return x;
}

static value *transpose(call *c) {
  value *x = input(c, 0);
  const integer_list order = integers_attribute(c, "perm");
  const int rank = rank_of(x);
  if (order.count && order.count != rank)
    fail_invalid_model("'perm' lists %d axes, but the rank is %d", order.count, rank);
  int permutation[MAX_RANK];
  for (int i = 0; i < rank; i++) permutation[i] = order.count ? normalise_axis(order.items[i], rank) : rank - 1 - i;
  return ir_transpose(c->g, x, permutation);
}

static value *expand(call *c) {
  value *x = input(c, 0);
  const shape asked = shape_operand(c, "shape", 1), to = ir_broadcast_shapes(shape_of(x), asked);
  ir_broadcast(c->g, ir_full(c->g, STOKER_BOOL, asked, 0), to);  // only to check that the two fit
  return ir_broadcast(c->g, x, to);
}

static value *tile(call *c) {
  graph *g = c->g;
  value *x = input(c, 0);
  const shape repeats = shape_operand(c, "repeats", 1);
  ir_require_rank(x, repeats.rank, "the input");
  for (int axis = 0; axis < repeats.rank; axis++) {
    if (dim_is(repeats.dims[axis], 1)) continue;
    value *copies = ir_broadcast(g, ir_unsqueeze(g, x, axis), shape_insert(shape_of(x), axis, repeats.dims[axis]));
    x = merge_axes(g, copies, axis, axis + 2);
  }
  return x;
}

static value *concat(call *c) {
  for (int i = 0; i < c->inputs.count; i++) input(c, i);
  return ir_concat(c->g, c->inputs.items, c->inputs.count, axis_attribute(c, 1, rank_of(input(c, 0))));
}

static value *depth_to_space(call *c) {
  graph *g = c->g;
  value *x = input(c, 0);
  ir_require_rank(x, 4, "the input");
  const dim block = ir_dim(g, positive_attribute(c, "blocksize", 0));
  const dim batch = dim_of(x, 0), depth = dim_div(dim_of(x, 1), dim_mul(block, block)), rows = dim_of(x, 2),
            columns = dim_of(x, 3);
  ir_require_equal(g, dim_of(x, 1), dim_mul(depth, dim_mul(block, block)),
                   "the number of channels, which fill blocks,");
  if (CHOICE(c, "mode", "DCR", "CRD"))
    x = ir_transpose(g, ir_reshape(g, x, SHAPE(batch, depth, block, block, rows, columns)), (int[]){0, 1, 4, 2, 5, 3});
  else
    x = ir_transpose(g, ir_reshape(g, x, SHAPE(batch, block, block, depth, rows, columns)), (int[]){0, 3, 4, 1, 5, 2});
  return merge_axes(g, merge_axes(g, x, 4, 6), 2, 4);
}

static value *space_to_depth(call *c) {
  graph *g = c->g;
  value *x = input(c, 0);
  ir_require_rank(x, 4, "the input");
  const dim block = ir_dim(g, positive_attribute(c, "blocksize", 0));
  const dim rows = dim_div(dim_of(x, 2), block), columns = dim_div(dim_of(x, 3), block);
  ir_require_equal(g, dim_of(x, 2), dim_mul(rows, block), "the height, which is cut into blocks,");
  ir_require_equal(g, dim_of(x, 3), dim_mul(columns, block), "the width, which is cut into blocks,");
  x = ir_reshape(g, x, SHAPE(dim_of(x, 0), dim_of(x, 1), rows, block, columns, block));
  return merge_axes(g, ir_transpose(g, x, (int[]){0, 3, 5, 1, 2, 4}), 1, 4);
}

static const operator_entry entries[] = {
    {"Concat", concat, 0},       {"DepthToSpace", depth_to_space, 0},
    {"Expand", expand, 0},       {"Flatten", flatten, 0},
    {"Reshape", reshape, 0},     {"Shape", read_shape, 0},
    {"Size", size, 0},           {"SpaceToDepth", space_to_depth, 0},
    {"Squeeze", squeeze, 0},     {"Tile", tile, 0},
    {"Transpose", transpose, 0}, {"Unsqueeze", unsqueeze, 0},
};
OPERATOR_FAMILY(shape, "", entries);
