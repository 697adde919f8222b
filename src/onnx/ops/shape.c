// Operators that read a shape, or rearrange whole tensors.
#include "base/size.h"
#include "graph/assume.h"
#include "onnx/formula.h"

static value *size(call *c) { return ir_dim_value(c->g, ir_count(c->g, input(c, 0))); }

static int clamp_axis(int64_t axis, int rank) { return (int)(axis < 0 ? MAX(axis + rank, 0) : MIN(axis, rank)); }

static value *read_shape(call *c) {
  const shape whole = shape_of(input(c, 0));
  const int start = clamp_axis(integer_attribute(c, "start", 0), whole.rank);
  const int end = clamp_axis(integer_attribute(c, "end", whole.rank), whole.rank);
  return ir_dims(c->g, STOKER_INT64, SHAPE(ir_dim(c->g, MAX(end - start, 0))), whole.dims + start);
}

// Whether sizes that are computed from shapes provably make up x just as they are, so that only an empty x has a 0.
static bool fits_as_it_is(graph *g, const value *x, dim_list asked, bool copies) {
  dim product = ir_dim(g, 1);
  bool infers = false;
  for (int i = 0; i < asked.count; i++) {
    const dim length = copies && dim_is(asked.items[i], 0) && i < rank_of(x) ? dim_of(x, i) : asked.items[i];
    infers |= dim_is(length, -1);
    if (dim_is(length, -1)) continue;
    if (length->low < 0) return false;
    product = dim_mul(product, length);
  }
  return (infers ? dim_mul(product, dim_div(ir_count(g, x), product)) : product) == ir_count(g, x);
}

// The condition, or 0 if it may be assumed not to hold.
static dim unless_assumed_false(graph *g, dim condition) {
  return ir_assume(g, dim_sub(ir_dim(g, 1), condition)) ? ir_dim(g, 0) : condition;
}

// Whether ONNX's reading of a new shape can hold an empty x, with the size at `copying` not 0. Where it cannot, ONNX
// Runtime fails, and a computed 0 is taken as the exporter's framework meant it.
static dim leaves_room_for_nothing(graph *g, const value *x, dim_list asked, int copying) {
  const dim zero = ir_dim(g, 0);
  dim found = zero;
  for (int i = 0; i < asked.count; i++) {
    const dim length = asked.items[i], stays = i < rank_of(x) ? dim_equal(dim_of(x, i), zero) : ir_dim(g, 1);
    if (i != copying) found = dim_max(found, dim_max(dim_less(length, zero), dim_min(dim_equal(length, zero), stays)));
  }
  return found;
}

// 0 copies the input's size and -1 takes what is left.
static value *reshape(call *c) {
  graph *g = c->g;
  value *x = input(c, 0), *given = attribute(c, "shape") ? tensor_operand(c, "shape", 1) : input(c, 1);
  const bool from_shapes = made_by(given, OP_DIMS), copies = !integer_attribute(c, "allowzero", 0);
  const dim_list asked = dims_operand(c, "shape", 1, -1, DIM_LARGEST_SIZE);
  const bool fits = from_shapes && fits_as_it_is(g, x, asked, copies);
  const dim zero = ir_dim(g, 0), one = ir_dim(g, 1);
  int inferences = 0;
  for (int i = 0; i < asked.count; i++) inferences += dim_is(asked.items[i], -1);
  if (inferences > 1) fail_invalid_model("the new shape holds -1 more than once");

  shape to = SCALAR_SHAPE, inferred = SCALAR_SHAPE;
  bool chooses = false;
  for (int i = 0; i < asked.count; i++) {
    const dim length = asked.items[i], copied = copies && i < rank_of(x) ? dim_of(x, i) : length;
    dim infers = dim_less(length, zero), is_copy = copied == length ? zero : dim_equal(length, zero);
    if (from_shapes && !dim_is_constant(length)) {
      const dim may_copy =
          dim_max(leaves_room_for_nothing(g, x, asked, i), fits ? zero : dim_less(zero, ir_count(g, x)));
      is_copy = unless_assumed_false(g, dim_min(dim_min(is_copy, dim_less(zero, copied)), may_copy));
      infers = inferences ? zero : unless_assumed_false(g, infers);
    }
    chooses |= !dim_is_constant(infers);
    inferred = shape_append(inferred, infers);
    to = shape_append(to, dim_select(infers, one, dim_select(is_copy, copied, length)));
  }
  dim rest = dim_div(ir_count(g, x), shape_count(g->module->dims, &to));
  // With a bound, each choice below is one term, and their product has a short formula.
  if (chooses) rest = dim_max(rest, zero);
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
  for (int axis = 0; axis < rank_of(x); axis++)
    if (decide(c, dim_equal(dim_of(x, axis), ir_dim(g, 1)))) axes |= AXIS(axis);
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
  // Each axis that repeats gets one more before it, for as many at a time as the rank allows.
  for (int axis = repeats.rank - 1; axis >= 0;) {
    shape apart = shape_of(x), repeated = apart, to = apart;
    do {
      if (dim_is(repeats.dims[axis], 1)) continue;
      apart = shape_insert(apart, axis, ir_dim(g, 1)), repeated = shape_insert(repeated, axis, repeats.dims[axis]);
      to.dims[axis] = dim_mul(to.dims[axis], repeats.dims[axis]);
    } while (--axis >= 0 && apart.rank < MAX_RANK);
    x = ir_reshape(g, ir_broadcast(g, ir_reshape(g, x, apart), repeated), to);
  }
  return x;
}

// Whether it may be assumed that parts whose other sizes differ are not empty, and so are an error.
static bool assume_no_odd_empty_part(graph *g, value_list parts, int axis) {
  for (int i = 1; i < parts.count; i++) {
    const value *a = parts.items[i - 1], *b = parts.items[i];
    dim fine = ir_dim(g, 1);
    for (int other = 0; other < rank_of(a); other++)
      if (other != axis) fine = dim_min(fine, dim_equal(dim_of(a, other), dim_of(b, other)));
    if (!ir_assume(g, dim_max(fine, dim_less(ir_dim(g, 0), dim_min(dim_of(a, axis), dim_of(b, axis)))))) return false;
  }
  return true;
}

// The size along `other` of the parts that are not empty. A constant that no part contradicts stays one.
static dim size_across(graph *g, value_list parts, int axis, int other) {
  dim chosen = dim_of(LAST(parts), other), constant = NULL;
  bool contradicted = false;
  for (int i = parts.count - 1; i >= 0; i--) {
    const dim size = dim_of(parts.items[i], other);
    if (size != chosen) chosen = dim_select(dim_less(ir_dim(g, 0), dim_of(parts.items[i], axis)), size, chosen);
    if (!dim_is_constant(size)) continue;
    contradicted |= constant && constant != size;
    constant = size;
  }
  return constant && !contradicted ? constant : chosen;
}

// A part that is empty along the axis may have any other sizes, as in ONNX Runtime.
static void conform_empty_parts(graph *g, value_list parts, int axis) {
  shape common = shape_of(parts.items[0]);
  for (int other = 0; other < common.rank; other++)
    if (other != axis) common.dims[other] = size_across(g, parts, axis, other);
  for (int i = 0; i < parts.count; i++) {
    value *part = parts.items[i];
    const dim filled = dim_less(ir_dim(g, 0), dim_of(part, axis));
    for (int other = 0; other < common.rank; other++)
      if (other != axis)
        ir_require_equal(g, dim_select(filled, dim_of(part, other), common.dims[other]), common.dims[other],
                         "a size across a concatenation");
    parts.items[i] = ir_reshape(g, part, shape_with(common, axis, dim_of(part, axis)));
  }
}

// PyTorch lets an empty list be joined to a tensor of any rank.
static value *concat(call *c) {
  graph *g = c->g;
  int rank = rank_of(input(c, 0));
  for (int i = c->inputs.count - 1; i >= 0; i--)
    if (!dim_is(ir_count(g, input(c, i)), 0)) rank = rank_of(input(c, i));
  const int axis = axis_attribute(c, 1, rank);
  value_list parts = {0};
  for (int i = 0; i < c->inputs.count; i++) {
    value *part = input(c, i);
    if (rank_of(part) == rank ? dim_is(dim_of(part, axis), 0) : dim_is(ir_count(g, part), 0)) continue;
    ir_require_rank(part, rank, "a part of a concatenation");
    PUSH(g->module->arena, parts, part);
  }
  for (int i = 0; !parts.count; i++)
    if (rank_of(input(c, i)) == rank) return input(c, i);
  if (!assume_no_odd_empty_part(g, parts, axis)) conform_empty_parts(g, parts, axis);
  return ir_concat(g, parts.items, parts.count, axis);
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
