// Builders for the ops that become a stage's loop nest.
#include <inttypes.h>

#include "graph/build.h"
#include "graph/rotated_box.h"

static stoker_type combined_type(combiner combiner, const value *x) {
  return combiner == COMBINE_ARGMIN || combiner == COMBINE_ARGMAX ? STOKER_INT64 : element_of(x);
}

static stoker_type product_type(const value *a, const value *b) {
  if (type_bits(element_of(a)) < 16 && type_bits(element_of(b)) < 16 &&
      type_is_float(element_of(a)) == type_is_float(element_of(b)))
    return type_is_float(element_of(a)) ? STOKER_FLOAT32 : STOKER_INT32;
  ir_require_same_type(a, b);
  return element_of(a);
}

static void require_floats(const value *x) {
  if (!type_is_float(element_of(x)))
    fail_invalid_model("the operand must be a float, but is %s", stoker_type_name(element_of(x)));
}

value *ir_reduce(graph *g, combiner combiner, value *x, axis_set axes) {
  shape to = shape_of(x);
  for (int axis = 0; axis < to.rank; axis++)
    if (HAS_AXIS(axes, axis)) to.dims[axis] = ir_dim(g, 1);
  if (combiner <= COMBINE_MAX && shape_equal(&to, &x->type.shape)) return x;
  return ir_emit(g, OP_REDUCE, &(attributes){.reduce = {combiner, axes}}, &x, 1,
                 tensor_type(combined_type(combiner, x), to));
}

value *ir_prefix(graph *g, combiner combiner, value *x, int axis) {
  return ir_emit(g, OP_PREFIX, &(attributes){.reduce = {combiner, AXIS(axis)}}, &x, 1, x->type);
}

static shape windowed_shape(const value *x, dim channels, const window *window, shape space) {
  ir_require_rank(x, window->rank + 2, "the input");
  for (int i = 0; i < window->rank; i++)
    if (window->size[i] < 1 || window->stride[i] < 1 || window->dilation[i] < 1)
      fail_invalid_model("kernel sizes, strides and dilations must be positive");
  return shape_insert(shape_insert(space, 0, channels), 0, dim_of(x, 0));
}

value *ir_pool(graph *g, combiner combiner, value *x, const window *window, shape space) {
  return ir_emit(g, OP_POOL, &(attributes){.pool = {*window, combiner}}, &x, 1,
                 tensor_type(combined_type(combiner, x), windowed_shape(x, dim_of(x, 1), window, space)));
}

value *ir_conv(graph *g, value *x, value *weights, const window *window, shape space, int64_t groups, bool transposed) {
  ir_require_rank(weights, window->rank + 2, "the tensor of weights");
  const shape to = windowed_shape(x, dim_of(weights, 0), window, space);
  if (groups < 1) fail_invalid_model("the number of groups is %" PRId64, groups);
  ir_require_equal(g, dim_of(x, 1), dim_times(dim_of(weights, 1), groups), "the number of input channels");
  ir_require_equal(g, dim_of(weights, 0), dim_times(dim_over(dim_of(weights, 0), groups), groups),
                   "the number of filters, which the groups share,");
  for (int i = 0; i < window->rank; i++)
    ir_require_equal(g, dim_of(weights, 2 + i), ir_dim(g, window->size[i]), "the size of the filters");
  return ir_emit(g, OP_CONV, &(attributes){.conv = {*window, groups, transposed, 0}}, (value *[]){x, weights}, 2,
                 tensor_type(product_type(x, weights), to));
}

static shape matrices(shape batch, dim rows, dim columns) { return shape_append(shape_append(batch, rows), columns); }

value *ir_matmul(graph *g, value *a, value *b) {
  if (rank_of(a) < 2 || rank_of(b) < 2) fail_invalid_model("a matrix must have rank 2 or more");
  shape left = shape_of(a), right = shape_of(b);
  left.rank -= 2;
  right.rank -= 2;
  const dim rows = dim_of(a, left.rank), columns = dim_of(b, right.rank + 1);
  const dim a_depth = dim_of(a, left.rank + 1), b_depth = dim_of(b, right.rank);
  ir_require_equal(g, a_depth, b_depth, "the inner size of a matrix product");

  const shape batch = ir_broadcast_shapes(left, right);
  value *inputs[2];
  inputs[0] = ir_broadcast(g, a, matrices(batch, rows, a_depth));
  inputs[1] = ir_broadcast(g, b, matrices(batch, b_depth, columns));
  return ir_emit(g, OP_MATMUL, NULL, inputs, 2, tensor_type(product_type(a, b), matrices(batch, rows, columns)));
}

value *ir_attention(graph *g, attention_inputs given) {
  value *q = given.q, *inputs[3 + ATTENTION_EXTRAS] = {q, given.k, given.v};
  require_floats(q);
  for (int i = 0; i < 3; i++) {
    ir_require_rank(inputs[i], 4, "an operand of attention");
    ir_require_same_type(q, inputs[i]);
  }
  const dim batch = dim_of(q, 0), heads = dim_of(q, 1), one = ir_dim(g, 1);
  const dim key_heads = dim_broadcast(dim_of(given.k, 1), dim_of(given.v, 1));
  ir_require_equal(g, heads, dim_mul(dim_div(heads, key_heads), key_heads),
                   "the number of query heads, which groups share,");
  for (int i = 1; i < 3; i++)
    inputs[i] = ir_broadcast(g, inputs[i], SHAPE(batch, key_heads, dim_of(inputs[i], 2), dim_of(inputs[i], 3)));
  ir_require_equal(g, dim_of(given.k, 3), dim_of(q, 3), "the size of a key");
  ir_require_equal(g, dim_of(given.v, 2), dim_of(given.k, 2), "the number of values");

  int count = 3;
  given.rule.extras = 0;
  for (int i = 0; i < ATTENTION_EXTRAS; i++) {
    if (!given.extras[i]) continue;
    const shape to = i == ATTENTION_MASK ? shape_with(shape_of(q), 3, dim_of(given.k, 2))
                                         : SHAPE(batch, i == ATTENTION_SINKS ? heads : one, one, one);
    value *extra = ir_cast(g, given.extras[i], i < ATTENTION_LENGTHS ? element_of(q) : STOKER_INT32);
    inputs[count++] = ir_broadcast(g, extra, to);
    given.rule.extras |= 1 << i;
  }
  return ir_emit(g, OP_ATTENTION, &(attributes){.attention = given.rule}, inputs, count,
                 tensor_type(element_of(q), shape_with(shape_of(q), 3, dim_of(given.v, 3))));
}

attention_inputs attention_inputs_of(const node *attention) {
  attention_inputs found = {input_of(attention, 0), input_of(attention, 1), input_of(attention, 2),
                            .rule = attention->as.attention};
  for (int i = 0; i < ATTENTION_EXTRAS; i++) {
    const int operand = attention_operand(&found.rule, (attention_extra)i);
    if (operand) found.extras[i] = input_of(attention, operand);
  }
  return found;
}

value *ir_softmax(graph *g, value *x, int axis, bool logarithm) {
  require_floats(x);
  return ir_emit(g, OP_SOFTMAX, &(attributes){.softmax = {axis, logarithm}}, &x, 1, x->type);
}

value *ir_norm(graph *g, value *x, axis_set axes, double epsilon, bool centred) {
  require_floats(x);
  return ir_emit(g, OP_NORM, &(attributes){.norm = {axes, centred, epsilon}}, &x, 1, x->type);
}

value *ir_fft(graph *g, value *x, dim bins) {
  require_floats(x);
  return ir_emit(g, OP_FFT, NULL, &x, 1, tensor_type(element_of(x), SHAPE(dim_of(x, 0), ir_dim(g, 2), bins)));
}

value *ir_roi_pool(graph *g, value *x, value *boxes, value *images, shape bins, roi_rule rule) {
  ir_require_rank(x, 4, "the input");
  ir_require_equal(g, dim_of(images, 0), dim_of(boxes, 0), "the number of the boxes' images");
  const shape to = SHAPE(dim_of(boxes, 0), dim_of(x, 1), bins.dims[0], bins.dims[1]);
  return ir_emit(g, OP_ROI_POOL, &(attributes){.roi = rule}, (value *[]){x, boxes, images}, 3,
                 tensor_type(STOKER_FLOAT32, to));
}

value *ir_scatter(graph *g, combiner combiner, value *x, int axis, value *indices, value *updates) {
  ir_require_same_type(x, updates);
  ir_require_rank(updates, rank_of(x), "the tensor of updates");
  if (!type_is_integer(element_of(indices))) fail_invalid_model("indices must be integers");
  for (int i = 0; i < rank_of(x); i++)
    if (i != axis)
      ir_require_equal(g, dim_of(updates, i), dim_min(dim_of(updates, i), dim_of(x, i)), "a size of the updates");
  value *inputs[] = {x, ir_broadcast(g, indices, shape_of(updates)), updates};
  return ir_emit(g, OP_SCATTER, &(attributes){.scatter = {axis, combiner, false}}, inputs, 3, x->type);
}

value *ir_overwrite(graph *g, value *x, int axis, value *start, value *updates) {
  ir_require_same_type(x, updates);
  ir_require_rank(updates, rank_of(x), "the tensor of updates");
  for (int i = 0; i < rank_of(x); i++)
    if (i != axis) ir_require_equal(g, dim_of(x, i), dim_of(updates, i), "a size of the cache");
  value *places = ir_along(g, ir_iota(g, dim_of(updates, axis)), axis, rank_of(x));
  places = ir_binary(g, FN_ADD, places, ir_cast(g, start, STOKER_INT64));
  value *inputs[] = {x, ir_broadcast(g, places, shape_of(updates)), updates};
  return ir_emit(g, OP_SCATTER, &(attributes){.scatter = {axis, COMBINE_REPLACE, true}}, inputs, 3, x->type);
}

value *ir_permute(graph *g, value *elements, value *places) {
  ASSERT(rank_of(elements) == 1 && shape_equal(&elements->type.shape, &places->type.shape));
  value *inputs[] = {ir_full(g, element_of(elements), shape_of(elements), 0), places, elements};
  return ir_emit(g, OP_SCATTER, &(attributes){.scatter = {0, COMBINE_REPLACE, true}}, inputs, 3, elements->type);
}

value *ir_sort(graph *g, value *x, int axis, dim count, bool descending) {
  ir_require_equal(g, count, dim_min(count, dim_of(x, axis)), "the number of elements to take");
  return ir_emit(g, OP_SORT, &(attributes){.sort = {axis, descending}}, &x, 1,
                 tensor_type(STOKER_INT64, shape_with(shape_of(x), axis, count)));
}

value *ir_distinct(graph *g, value *list) {
  ASSERT(rank_of(list) == 1);
  return ir_emit(g, OP_DISTINCT, NULL, &list, 1, tensor_type(STOKER_INT64, shape_of(list)));
}

value *ir_nms(graph *g, value *boxes, value *classes, value *eligible, value *threshold, value *enough, nms_rule rule) {
  require_floats(boxes);
  ir_require_rank(boxes, 3, "the tensor of boxes");
  ir_require_equal(g, dim_of(boxes, 2), ir_dim(g, rule.rotated ? ROTATED_BOX_NUMBERS : 4),
                   "the number of coordinates of a box");
  const shape to = shape_remove(shape_of(boxes), 2);
  value *inputs[5] = {boxes};
  inputs[1] = ir_broadcast(g, classes, to);
  inputs[2] = ir_broadcast(g, eligible, to);
  inputs[3] = ir_reshape(g, threshold, SCALAR_SHAPE);
  inputs[4] =
      enough ? ir_reshape(g, ir_cast(g, enough, STOKER_INT64), SCALAR_SHAPE) : ir_integer(g, STOKER_INT64, INT64_MAX);
  return ir_emit(g, OP_NMS, &(attributes){.nms = rule}, inputs, 5, tensor_type(STOKER_BOOL, to));
}
